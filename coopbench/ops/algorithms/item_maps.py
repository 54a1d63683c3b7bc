"""A function that is applied to each item as it is read. It is in the tile language, so it computes as NumPy does."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.functions import OwnFunction
from coopbench.primitives.build.calls import CppCall, Parameter
from coopbench.primitives.items.dtypes import BOOL, INT64, ItemType, parse_dtype
from coopbench.primitives.runtime.plan import Argument, Members
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile import language as tile
from coopbench.primitives.tile.graph import evaluation, nodes
from coopbench.primitives.tile.graph.nodes import ItemFunction
from coopbench.primitives.tile.lowering import cpp
from coopbench.primitives.tile.lowering.source import define
from coopbench.primitives.tile.lowering.step_wrapper import StepPrimitive, StepWrapper
from coopbench.primitives.tile.reading.item_functions import as_callable
from coopbench.primitives.tile.reading.kernel import read_item_function
from coopbench.results.policy import Policy

from .shares import Share

_KEPT_FUNCTIONS = 256
# Only a function that Numba itself inlines may return a view of an array.
_inlined = cuda.jit(device=True, inline="always")


class ItemMap(NamedTuple):
    """
    Attributes:
        function: The user's own, or the name of a ufunc.
        dtypes: Those of the arrays, of each of which it takes an item.
        takes_place: Whether it also takes the items' index in their row.
    """

    function: OwnFunction | str
    dtypes: tuple[ItemType, ...]
    takes_place: bool = False

    @property
    def result(self) -> ItemType:
        """What NumPy would give. A kernel hands the function half types as float32, and rounds only its result."""
        return parse_dtype(_read(self, None).result.dtype)

    def giving(self, work: ItemType) -> ItemFunction:
        return _read(self, work)


@functools.lru_cache(_KEPT_FUNCTIONS)
def _read(item_map: ItemMap, result: ItemType | None) -> ItemFunction:
    function, items, takes_place = item_map
    dtypes = [item.numpy for item in (*items, *[INT64] * takes_place)]
    callee = getattr(np, function) if isinstance(function, str) else function.function
    return read_item_function(callee, dtypes, result.numpy if result else None, widens_halves=result is not None)


def mapped_type(dtype: ItemType, item_map: ItemMap | None, work: ItemType) -> ItemType:
    """That of the items before they become `work`."""
    return dtype if item_map is None else work if work.is_struct else item_map.result


def row_reader(share: Share, item_map: ItemMap | None, work: ItemType) -> Any:
    """A function for a tile kernel, from `sizes`, `x` and `links` to the program's place and its tiles of `work`.

    With an item map, `x` is a tuple of arrays.
    """
    dtype = work.numpy
    function: Any = item_map and as_callable(item_map.giving(work))

    def read(sizes: Any, x: Any, links: Any) -> Any:
        place = share.locate(sizes, x, links)
        return place, [t.astype(dtype) for t in share.load(place, x)]

    def read_mapped(sizes: Any, x: Any, links: Any) -> Any:
        place = share.locate(sizes, x[0], links)
        of_arrays = [share.load(place, each, number) for number, each in enumerate(x)]
        if item_map and item_map.takes_place:
            indices = tile.arange(len(of_arrays[0][0])) + (0 if place.part.start is None else place.part.start)
            return place, [function(*tiles, indices) for tiles in zip(*of_arrays, strict=True)]
        return place, [function(*tiles) for tiles in zip(*of_arrays, strict=True)]

    return read_mapped if item_map else read


def passed(source: Any) -> Argument:
    """An array or a tuple of them, for a kernel over the wrappers."""
    return source if isinstance(source, View) else Members(tuple, source)


class Loader(NamedTuple):
    """The device functions with which a kernel over the wrappers reads its parameter `x`, which may be a tuple.

    Attributes:
        lead: Takes `x`, and gives its first array.
        pick: Takes `x` and an index or a slice, and applies that to each array.
        load: Is called as a load is, and then takes the index of the first item in its row.
    """

    lead: Any
    pick: Any
    load: Any


class Arrangement(NamedTuple):
    """Which items a thread gets from a load.

    Attributes:
        threads: Those that share the tile.
    """

    threads: int
    is_striped: bool = False


def plain_loader(load: Any, fill: Any = None) -> Loader:
    loads = (lambda x, items, first: load(x, items), lambda x, items, first: load(x, items, fill))
    return Loader(_inlined(lambda x: x), _inlined(lambda x, index: x[index]), _inlined(loads[fill is not None]))


def mapping_loader(
    item_map: ItemMap, work: ItemType, make_load: Callable[[ItemType], Any], arrangement: Arrangement, fill: Any = None
) -> Loader:
    """`make_load` gives the wrapper that loads an array of that type as it is. Spare slots get `fill`, or zeros."""
    kinds = item_map.dtypes
    loads = list(map(make_load, kinds))
    count, numbers = loads[0].items_per_thread, range(len(kinds))
    scope = {
        "cuda": cuda,
        "np": np,
        "apply": _applier(item_map, work, loads[0].policy, count, arrangement, fill),
        **{f"load_{number}": loads[number] for number in numbers},
        **{f"kind_{number}": kinds[number].numpy for number in numbers},
    }
    own_first = f"np.int64(np.uint32(cuda.threadIdx.x) % {arrangement.threads})"
    lines = [
        "def load_mapped(x, items, first):",
        *(f"raw_{number} = cuda.local.array({count}, kind_{number})" for number in numbers),
        *(f"valid = load_{number}(x[{number}], raw_{number})" for number in numbers),
        f"own = {own_first} * {1 if arrangement.is_striped else count}",
        f"apply({''.join(f'raw_{number}, ' for number in numbers)}items, valid - own, first + own)",
        "return valid",
    ]
    picks = "".join(f"x[{number}][index], " for number in numbers)
    pick = define(f"def pick(x, index):\n    return ({picks})\n", {})
    return Loader(_inlined(lambda x: x[0]), _inlined(pick), _inlined(define("\n    ".join(lines) + "\n", scope)))


def _applier(
    item_map: ItemMap,
    work: ItemType,
    policy: Policy,
    count: int,
    arrangement: Arrangement,
    fill: Any,
) -> StepWrapper:
    """A wrapper for each thread by itself. `left` and `first` count from the thread's own first item."""
    function, dtypes = item_map.giving(work), item_map.dtypes
    spacing = arrangement.threads if arrangement.is_striped else 1
    filler = np.zeros((), work.numpy)[()] if fill is None else np.array(fill).astype(work.numpy)[()]
    parameters = (
        *(Parameter(f"raw{number}", "items", kind, kind.cpp, count) for number, kind in enumerate(dtypes)),
        Parameter("out", "items", work, work.cpp, count, writes=True),
        *(Parameter(name, "scalar", INT64, INT64.cpp) for name in ("left", "first")),
    )
    definitions: dict[str, str] = {}
    name = cpp.define_function(function, definitions)
    operands = [f"tile::item(raw{number}, i)" for number in range(len(dtypes))]
    operands += ["first[0] + offset"] * item_map.takes_place
    body = f"""
        #pragma unroll
        for (int i = 0; i < {count}; ++i) {{
            const int offset = i * {spacing};
            out[i] = {cpp.literal(nodes.Constant(filler, dtype=work.numpy))};
            if (offset < int(left[0])) out[i] = {name}({", ".join(operands)});
        }}
    """

    def in_numpy(arguments: Mapping[str, Any]) -> None:
        left, first = (int(arguments[each][0, 0]) for each in ("left", "first"))
        for slot in range(count):
            offset = slot * spacing
            items = [arguments[f"raw{number}"][0].view(item.numpy)[slot] for number, item in enumerate(dtypes)]
            items += [np.int64(first + offset)] * item_map.takes_place
            arguments["out"][0, slot] = evaluation.call(function, *items) if offset < left else filler

    call = CppCall(parameters, "\n".join([cpp.NAMESPACE, *definitions.values()]), body, storage="cub::NullType")
    return StepWrapper(StepPrimitive(BOOL, call, in_numpy, lanes=1), policy, bounds_given=False)
