"""What an operation declares, and the way from one of its calls to a plan."""

import functools
import importlib
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from coopbench.primitives.build.signatures import ScalarType
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.plan import Plan, Scalar
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import Shape, View
from coopbench.tuning.space import policy_choice
from coopbench.tuning.workload.workload import Workload

from . import functions
from .planner import Planner
from .results import ValuesAndIndices

#: What an operation makes of its public arguments: its inputs by name, its counts, its options, `out` and `stream`.
#: The counts and the options are in the order of their parameters. Every call makes one, so it is a plain tuple.
Parsed = tuple[dict[str, Any], tuple[Any, ...], tuple[Hashable, ...], Any, Any]
#: The names of a call's inputs, its options, and its overlaps.
CallKind = tuple[tuple[str, ...], tuple[Hashable, ...], tuple[Overlap, ...]]
#: Adds the launches that fill a call's results.
AddLaunches = Callable[[Planner, Call, Sequence[View]], None]

#: If `x` is a tuple of arrays, the first is the input "x", and the others have these names.
FURTHER_ARRAYS = tuple(f"x{number}" for number in range(1, 8))


def with_arrays_apart(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Public arguments, with a name for each array of a tuple `x`."""
    if type(x := arguments["x"]) is not tuple:
        return dict(arguments)
    if not 0 < len(x) <= len(FURTHER_ARRAYS) + 1:
        raise ValueError(f"x is a tuple of {len(x)} arrays. Pass from 1 to {len(FURTHER_ARRAYS) + 1}.")
    others = {name: value for name, value in arguments.items() if name != "x"}
    return {**dict(zip(("x", *FURTHER_ARRAYS), x, strict=False)), **others}


def with_arrays_joined(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `with_arrays_apart`."""
    further = [arguments[name] for name in FURTHER_ARRAYS if arguments.get(name) is not None]
    joined = {name: value for name, value in arguments.items() if name not in FURTHER_ARRAYS}
    return joined | {"x": (arguments["x"], *further)} if further else joined


class Output(NamedTuple):
    item: ItemType
    shape: Shape


@dataclass(frozen=True, eq=False)
class Operation:
    """Each folder's `api` module has one, as `OPERATION`.

    Attributes:
        parse: It has the public function's name, parameters and docstring, and checks its arguments.
        outputs: Gives the results' types and shapes. It refuses a call that cannot work.
        input_names: The parameters that take arrays, or numbers that change from call to call with no new plan.
        count_names: The integers that change from call to call, and that a plan may depend on. All other
            parameters are options, which the kernels are compiled for.
        stated_options: Gives those options of a call that a user would state otherwise than `parse` has them.
        plan_to_check: For a call whose results come in an unspecified order, it gives a `plan` that also puts them
            into a fixed one. A study compares those.
        pair: The named tuple of a call that has two results.
        lookup_for: Gives each kernel's lookup. Whoever plans many calls keeps those.
        choose_policy: Stands in for the tables, as a study's candidate does.
    """

    parse: Callable[..., Any]
    outputs: Callable[[Call], Sequence[Output]]
    plan: AddLaunches
    workloads: tuple[Workload, ...] = ()
    input_names: tuple[str, ...] = ("x",)
    count_names: tuple[str, ...] = ()
    stated_options: Callable[[Call], Mapping[str, Any]] = lambda call: {}
    plan_to_check: Callable[[Call], AddLaunches | None] = lambda call: None
    pair: type = ValuesAndIndices
    lookup_for: policy_choice.LookupFor = policy_choice.lookup_for
    choose_policy: policy_choice.ChoosePolicy | None = None

    @property
    def name(self) -> str:
        return self.parse.__name__

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.parse).parameters

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (self.parse.__module__,)

    def describe(
        self, arguments: Mapping[str, Any], out: Sequence[View] = (), overlaps: tuple[Overlap, ...] = ()
    ) -> Call:
        """The call with these public arguments, among which a `View` may stand for an array."""
        inputs, counts, options, _, _ = self.parse(**with_arrays_joined(arguments))
        return self.describe_values((tuple(inputs), options, overlaps), counts, [*inputs.values(), *out])

    def describe_values(self, kind: CallKind, counts: Sequence[Size], values: Sequence[Any]) -> Call:
        """`values` has each input, and then each array in `out`. A `View` may stand for an array."""
        return self.describe_parsed(kind, counts, [_described(value, slot) for slot, value in enumerate(values)])

    def describe_parsed(self, kind: CallKind, counts: Sequence[Size], values: list[Any]) -> Call:
        """`values` has a description of each input, and then of each array in `out`."""
        names, options, overlaps = kind
        others = *self.input_names, *self.count_names, "out", "stream"
        option_names = [name for name in self.parameters if name not in others]
        arguments: dict[str, Any] = dict.fromkeys(self.input_names)
        arguments.update(zip(names, values, strict=False))
        arguments.update(zip([*self.count_names, *option_names], [*counts, *options], strict=True))
        return Call(self, arguments, len(values), tuple(values[len(names) :]), overlaps)

    def as_stated(self, call: Call) -> Call:
        """With only the arguments that a user would give for it, for a recording or a message."""
        arguments = {**call.arguments, **self.stated_options(call)}
        defaults = {name: parameter.default for name, parameter in self.parameters.items()}
        stated = {name: functions.as_stated(each) for name, each in arguments.items() if each != defaults.get(name)}
        return replace(call, arguments=stated)

    def _plan(self, call: Call, target: Target | None) -> Plan:
        for value in (*call.arguments.values(), *call.out):
            if isinstance(value, View):
                parse_dtype(value.item.numpy)  # A kernel can hold more dtypes than the wrappers take.
                self._refuse_fp8(value.item)
        plan = Plan(target, call.word_count)
        outputs = self.outputs(call)
        for output in outputs:
            self._refuse_fp8(output.item)
        if call.out:
            _check_given_results(call.out, outputs)
        plan.written = [result.slot for result in call.out]
        results = call.out or [plan.new_result(*output) for output in outputs]
        overlaps = dict(zip(plan.written, call.overlaps, strict=False))
        planner = Planner(plan, call["x"], overlaps, self.lookup_for, self.choose_policy)
        self.plan(planner, call, results)
        planner.finish()
        return plan

    def _refuse_fp8(self, item: ItemType) -> None:
        if item.is_fp8:
            raise ValueError(
                f"cb.ops.{self.name} cannot work in {item}, which is only a type for memory. Convert to float16, "
                "bfloat16 or float32, which hold all its values."
            )


def _described(value: Any, slot: int) -> View | Scalar:
    if isinstance(value, View):
        return value._replace(slot=slot)
    if hasattr(value, "shape"):
        return View.dense(parse_dtype(value.dtype), tuple(value.shape), slot)
    # The plan decides the type of such a value.
    return Scalar(ScalarType(None), slot)


def _check_given_results(results: Sequence[View], outputs: Sequence[Output]) -> None:
    if len(results) != len(outputs):
        raise ValueError(f"out has {len(results)} arrays, and the call has {len(outputs)} results.")
    for result, (item, shape) in zip(results, outputs, strict=True):
        if result.item != item or len(result.shape) != len(shape) or result.shape != shape:
            raise ValueError(
                f"out has shape {result.shape} and dtype {result.item}; the result has {shape} and {item}."
            )
        if not result.is_writable:
            raise ValueError("out is read-only. Pass a writable array, or leave out= out to get a new one.")


def _registered(module: str) -> Operation:
    operation: Operation = importlib.import_module(module).OPERATION
    return operation
