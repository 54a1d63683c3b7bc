"""The arguments that `reduce` and `scan` share: the operator, the axis or offsets, the dtype and the initial value."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.shares import Combiner
from coopbench.ops.core.functions import OwnFunction, as_stated, parse_item_function
from coopbench.ops.core.offsets import check_offsets, offsets_input
from coopbench.ops.core.operation import FURTHER_ARRAYS, Operation, with_arrays_apart
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import widened
from coopbench.primitives.build.calls import Argument as KernelValue
from coopbench.primitives.items.dtypes import BOOL, ItemType, parse_dtype
from coopbench.primitives.runtime.arrays.library import device_of, view_of
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Argument
from coopbench.primitives.runtime.runtime import default_runtime
from coopbench.primitives.runtime.scalars import Untyped, converted
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.operators import canonical_operator, parse_operator

from .promotion import Promotion, promotion_of, widens

_ON_HOST = int, float, complex, tuple, np.generic, np.ndarray


def fold_arguments(
    x: Any, op: Any, offsets: Any, initial: Any, dtype: Any, item_function: Any
) -> tuple[dict[str, Any], str | OwnFunction, ItemType | Promotion, str | OwnFunction | None]:
    """A call's inputs, its operator, the result's dtype or what decides it, and its `map`."""
    if type(op) is not str:
        op = canonical_operator(op)
        op = op if isinstance(op, str) else OwnFunction(op)
    if dtype is not None:
        dtype = parse_dtype(dtype)

    inputs = {"x": x}
    if item_function is not None:
        item_function = parse_item_function("map", item_function)
        inputs = with_arrays_apart(inputs)
        x = inputs["x"]
    elif type(x) is tuple:
        raise TypeError(
            "x is a tuple, which needs map= to make one item of its arrays' items. Pass that, or one array."
        )
    if initial is not None:
        inputs["initial"] = _initial_input(x, initial, dtype, is_mapped=item_function is not None)
    if offsets is not None:
        inputs["offsets"] = offsets_input(x, offsets)
    return inputs, op, promotion_of(type(x)) if dtype is None else dtype, item_function


def _initial_input(x: Any, initial: Any, dtype: ItemType | None, *, is_mapped: bool) -> Any:
    """`initial` as one of a call's inputs. One that lies on `x`'s GPU is read there, so the call need not wait."""
    if isinstance(initial, View):
        return initial
    if isinstance(initial, _ON_HOST):
        return Untyped(initial)
    layout, layout_of_x = _layout_of(initial), _layout_of(x)
    if layout and layout_of_x and device_of(layout) == device_of(layout_of_x) and math.prod(initial.shape) == 1:
        result = dtype or view_of(layout_of_x).item
        # What a map returns is not known yet, so the plan checks that.
        if (is_mapped and dtype is None) or _converts(view_of(layout).item, result):
            return initial
    return Untyped(initial.tolist() if hasattr(initial, "tolist") else initial)


def _converts(initial: ItemType, result: ItemType) -> bool:
    return KernelValue("initial", initial).converts_to(result.numpy)


def _layout_of(array: Any) -> Any:
    try:
        _, layout, _ = default_runtime().arrays.by_class[type(array)](array)
    except (TypeError, ValueError):
        return None  # A tensor on the host, for one.
    return layout


def operator_of(call: Call) -> Any:
    """A canonical name, or the user's own function or `RawOp`."""
    return canonical_operator(as_stated(call["op"]))


def arrays_of(call: Call) -> list[View]:
    """Those of `x`, which may be a tuple."""
    return [call[name] for name in ("x", *FURTHER_ARRAYS) if call[name]]


def item_map_of(call: Call) -> ItemMap | None:
    return call["map"] and ItemMap(call["map"], tuple(view.item for view in arrays_of(call)))


def folded_type(call: Call) -> ItemType:
    """That of the items that the operator takes, before any is widened."""
    item_map, result = item_map_of(call), call["dtype"]
    if item_map and isinstance(result, ItemType) and result.is_struct:
        item_map.giving(result)
        return result
    item: ItemType = item_map.result if item_map else call["x"].item
    return item


def result_type(call: Call) -> ItemType:
    """This refuses a fold that cannot work."""
    check_offsets(call)
    x, *others = arrays_of(call)
    for other in others:
        if len(other.shape) != len(x.shape) or other.shape != x.shape:
            raise ValueError(f"x has arrays of the shapes {x.shape} and {other.shape}. Broadcast them to one.")
    item, op = folded_type(call), operator_of(call)
    result: ItemType | Promotion = call["dtype"]
    if isinstance(result, Promotion):
        result = result.result(op, item, call.out[0].item if call.out else None)
    if item != result and not ((item.is_real or item == BOOL) and result.is_real):
        raise ValueError(f"{item} does not convert to dtype={result.name!r}. That is for integers and floats.")
    parse_operator(op, _work_type(op, result))
    return result


def _work_type(op: Any, result: ItemType) -> ItemType:
    return widened(result) if isinstance(op, str) else result


def _stated_options(call: Call) -> Mapping[str, Any]:
    """A record has to state a dtype that the arrays' library decided."""
    op = operator_of(call)
    has_dtype = isinstance(call["dtype"], ItemType) or widens(op, folded_type(call))
    return {"op": op, "dtype": result_type(call) if has_dtype else None}


_INPUT_NAMES = "x", *FURTHER_ARRAYS, "initial", "offsets"
fold_operation = functools.partial(Operation, input_names=_INPUT_NAMES, stated_options=_stated_options)


class Fold(NamedTuple):
    """What a kernel computes.

    Attributes:
        initial: The kernel's argument of that name: a number, a struct's fields, a vector of one item, or None.
        item_map: Makes the items to fold from those of the arrays.
        place_of: If set, the results are indices, which it gives for totals.
    """

    combiner: Combiner
    initial: Argument | None = None
    item_map: ItemMap | None = None
    place_of: Callable[[Any], Any] | None = None

    @property
    def work(self) -> ItemType:
        return self.combiner.work

    @property
    def commutes(self) -> bool:
        """Only a named operator is known to."""
        return isinstance(self.combiner.op, str)

    def source(self, arrays: Sequence[View]) -> Any:
        """A kernel's parameter `x`."""
        return tuple(arrays) if self.item_map else arrays[0]

    def of_parts(self) -> "Fold":
        """For the parts of a row, whose totals are folded again."""
        return Fold(self.combiner._replace(is_exclusive=False), item_map=self.item_map)

    def of_totals(self) -> "Fold":
        """For those totals."""
        return self._replace(combiner=self.combiner._replace(is_exclusive=False), item_map=None)


def plan_fold(planner: Planner, call: Call, result: ItemType, *, is_exclusive: bool = False) -> Fold:
    op, initial = operator_of(call), call["initial"]
    work = _work_type(op, result)
    if isinstance(initial, View):
        if not _converts(initial.item, result):
            raise ValueError(
                f"initial has dtype {initial.item}, and the result has {result}. Convert it, or pass dtype=."
            )
        initial = planner.input_vector(initial)
    elif initial is not None:
        initial = converted(planner.plan, initial.slot, work, "initial")
    return Fold(Combiner(op, work, is_exclusive), initial, item_map_of(call))


def read_initial(initial: Any, work: ItemType) -> Any:
    """In a tile kernel, from its parameter `initial` to a scalar or None. A struct is the tuple of its fields."""
    if np.ndim(initial) == 1:
        return initial[0].astype(work.numpy)
    return initial if initial is None or work.is_struct else np.copy(initial).astype(work.numpy)
