"""What every operation is, and the path of its calls: from the caller's arrays to a program and its results."""

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.lookup import pass_over_winner
from coopbench.primitives.runtime.arrays.library import LIBRARY, NEEDS_LOAN, view_of
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding, Dispatcher, Request
from coopbench.primitives.runtime.exchange import Exchange
from coopbench.primitives.runtime.overlaps import Overlap, OverlapCheck
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.runtime import Runtime, default_runtime
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import Shape, View
from coopbench.results import paths, tables
from coopbench.tuning.space import policy_choice
from coopbench.tuning.workload.workload import Workload

from .planner import KernelStore, Planner, WinnerBuildError
from .public_function import public_function

if TYPE_CHECKING:
    from coopbench.recording.hooks import OperationHooks

_KEPT_POLICIES = 4096
_SEQUENCES = tuple, list


class Call(NamedTuple):
    """A call's arguments, as an operation plans it.

    Attributes:
        inputs: A `View` for each array. Any other value that changes from call to call has its layout here.
        counts: Integers that change from call to call, and that the plan may depend on.
        options: What the kernels are compiled for.
        out: The arrays that the caller gave for the results, if any.
    """

    inputs: Sequence[Any]
    counts: Sequence[Size]
    options: Any
    out: Sequence[View] = ()


class Output(NamedTuple):
    item: ItemType
    shape: Shape


class _PlanKey(NamedTuple):
    options: Hashable
    input_count: int
    #: For each array in `out`. None if they all lie apart from the inputs.
    overlaps: tuple[Overlap, ...] | None


class _Parsed(Exception):
    """Stops an operation's method once it has parsed its arguments."""

    def __init__(self, call: Call) -> None:
        self.call = call


class Operation(ABC):
    """A subclass has a method of the operation's name, which takes the public arguments and goes on to `_call`.

    Args:
        runtime: By default the process's own.
        choose_policy: Gives each kernel its knobs. By default they are from the tables.

    Attributes:
        input_names: The method's parameters that become a call's inputs, in the order of those.
        method: That method. It runs the kernels, and knows nothing of PyTorch's gradients or compiler.
        function: What `cb.ops` exports: the method, but for the calls that PyTorch has to see.
    """

    name: ClassVar[str]
    workloads: ClassVar[tuple[Workload, ...]]
    input_names: ClassVar[tuple[str, ...]] = ("x",)

    def __init__(
        self, runtime: Runtime | None = None, choose_policy: policy_choice.ChoosePolicy = policy_choice.choose_policy
    ) -> None:
        self._runtime = runtime or default_runtime()
        self._arrays = self._runtime.arrays
        self._readers = self._arrays.by_class
        self._choose_policy = choose_policy
        self._kernels = KernelStore()
        self._hooks = self._recording_hooks()
        self._forget_policies()
        tables.subscribe(self, Operation._forget_policies)
        self.method: Callable[..., Any] = getattr(self, self.name)
        self.function = public_function(self)
        if self._hooks:
            self.method = self._hooks.around_method(self.method)

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (type(self).__module__,)

    @staticmethod
    @abstractmethod
    def outputs(call: Call) -> Sequence[Output]:
        """The results' types and shapes, from those of the call's arrays. It refuses a call that cannot work."""

    @staticmethod
    @abstractmethod
    def plan(planner: Planner, call: Call, results: Sequence[View]) -> None:
        """Add the launches that fill the results."""

    def parse(self, **arguments: Any) -> Call:
        """What the method makes of these public arguments. Nothing runs, and the inputs are still the arrays."""

        def stop(options: Hashable, counts: tuple[int, ...], inputs: tuple[Any, ...], out: Any, stream: Any) -> None:
            raise _Parsed(Call(inputs, counts, options))

        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _call=stop)
        try:
            getattr(twin, self.name)(**arguments)
        except _Parsed as parsed:
            return parsed.call
        raise AssertionError(f"{self.name} did not go on to _call.")

    def input_roles(self, arguments: Mapping[str, Any]) -> list[str]:
        """The names of the inputs of a call with these public arguments."""
        return [name for name in self.input_names if arguments.get(name) is not None]

    def usual_arguments(self, item: ItemType) -> Sequence[Mapping[str, Any]]:
        """The public arguments that calls with default options on such items come to, whichever library makes them."""
        return [{}]

    def implied_arguments(self, call: Call) -> Mapping[str, Any]:
        """The public arguments that the arrays' library decided, which a record of the call has to state."""
        return {}

    def plan_call(
        self,
        call: Call,
        overlaps: tuple[Overlap, ...] | None,
        target: Target,
        choose_policy: policy_choice.ChoosePolicy,
        kernels: KernelStore | None = None,
    ) -> Plan:
        """The plan for one call, with no GPU. Its kernels are from `kernels`, or else built as a real call's are."""
        values = [*call.inputs, *call.out]
        plan = Plan(target, len(values))
        request = Request(call.counts, values, [None] * len(values))
        self._plan(choose_policy, plan, request, _PlanKey(call.options, len(call.inputs), overlaps), kernels)
        return plan

    def _recording_hooks(self) -> "OperationHooks | None":
        if (path := paths.calls_file()) is None:
            return None
        from coopbench.recording.hooks import OperationHooks

        return OperationHooks(path, self.input_roles, self._implied_by)

    def _implied_by(
        self, options: Hashable, counts: Sequence[int], input_count: int, layouts: Sequence[Any]
    ) -> Mapping[str, Any]:
        values = [view_of(layout) if type(layout) is tuple else layout for layout in layouts]
        return self.implied_arguments(Call(values[:input_count], counts, options, values[input_count:]))

    def _call(self, options: Hashable, counts: tuple[int, ...], inputs: tuple[Any, ...], out: Any, stream: Any) -> Any:
        """Run, and give the one result or a tuple of them."""
        first = inputs[0]
        # The two commonest calls come first. The general way below does the same, but takes a microsecond longer.
        if stream is None and len(inputs) == 1 and out is None:
            address, layout, own_stream = self._readers[type(first)](first)
            if own_stream != NEEDS_LOAN and own_stream is not None:
                binding, _ = self._bind(options, counts, 1, None, None, layout)
                words = [address]
                results = []
                for allocate in binding.allocators:
                    array, address = allocate(first, None)
                    results.append(array)
                    words.append(address)
                binding.run(words, binding.sizes, own_stream)
                return results[0] if len(results) == 1 else tuple(results)
        elif stream is None and len(inputs) == 1 and type(out) is type(first):
            read = self._readers[type(first)]
            address, layout, own_stream = read(first)
            out_address, out_layout, out_stream = read(out)
            if own_stream != NEEDS_LOAN and own_stream is not None and out_stream == own_stream:
                words = [address, out_address]
                binding, overlap_check = self._bind(options, counts, 1, None, None, layout, out_layout)
                if overlap_check and (overlaps := overlap_check.find(words)):
                    binding, _ = self._bind(options, counts, 1, overlaps, None, layout, out_layout)
                binding.launch((first, out), words, own_stream)
                return out

        results = [] if out is None else [*out] if isinstance(out, _SEQUENCES) else [out]
        values = [*inputs, *results]
        if reading := self._arrays.read(values, stream):
            words, layouts, handle = reading
            binding, overlap_check = self._bind(options, counts, len(inputs), None, None, *layouts)
            if overlap_check and (overlaps := overlap_check.find(words)):
                binding, _ = self._bind(options, counts, len(inputs), overlaps, None, *layouts)
            for allocate in binding.allocators:
                array, address = allocate(first, None)
                results.append(array)
                words.append(address)
            binding.launch(values, words, handle)
        else:
            results += self._call_with_loans(options, counts, values, len(inputs), stream)
        return results[0] if len(results) == 1 else tuple(results)

    def _call_with_loans(
        self, options: Hashable, counts: tuple[int, ...], values: Sequence[Any], input_count: int, stream: Any
    ) -> list[Any]:
        """Gives the results that it allocated."""
        loans = [self._arrays.lend(value) for value in values]
        with Exchange(self._runtime, loans, stream) as exchange:
            layouts = exchange.layouts
            binding, overlap_check = self._bind(options, counts, input_count, None, exchange.device, *layouts)
            addresses = [loan.word for loan in loans]
            if overlap_check and layouts[0][LIBRARY].is_copied:
                # The copies on the GPU lie apart, so only the user's own outputs can be in each other's way.
                outputs = [View.of_numpy(array) for array in values[input_count:]]
                OverlapCheck(outputs, 0).find(addresses[input_count:])
            elif overlap_check and (overlaps := overlap_check.find(addresses)):
                binding, _ = self._bind(options, counts, input_count, overlaps, exchange.device, *layouts)
            results = exchange.allocate_results(binding, self._arrays)
            # The user's own outputs are copied to the GPU too, since a call may leave a part of one as it is.
            new_results = range(len(values), len(values) + len(results))
            exchange.launch(binding, (), unread=new_results, unwritten=range(input_count))
        # A new NumPy array with no axes becomes a scalar.
        return [each[()] if isinstance(each, np.ndarray) and not each.ndim else each for each in results]

    def _forget_policies(self) -> None:
        choose_policy = functools.lru_cache(_KEPT_POLICIES)(self._choose_policy)
        dispatcher = Dispatcher(self._runtime, functools.partial(self._plan, choose_policy))

        @functools.lru_cache(KEPT_BINDINGS)
        def bind(
            options: Hashable,
            counts: tuple[int, ...],
            input_count: int,
            overlaps: tuple[Overlap, ...] | None,
            device: int | None,
            *layouts: Any,
        ) -> tuple[Binding, OverlapCheck | None]:
            call = _PlanKey(options, input_count, overlaps), counts, device, layouts
            try:
                binding = dispatcher.bind(*call)
            except WinnerBuildError as error:
                # If the call cannot be built untuned either, the winner is not to blame, and this raises.
                Dispatcher(self._runtime, functools.partial(self._plan, policy_choice.choose_untuned_policy)).bind(
                    *call
                )
                pass_over_winner(error.policy, error)
                return self._bind(options, counts, input_count, overlaps, device, *layouts)
            if len(layouts) == input_count or overlaps:
                return binding, None
            views = [view_of(layout) if type(layout) is tuple else None for layout in layouts]
            return binding, OverlapCheck(views, input_count)

        self._bind: Callable[..., tuple[Binding, OverlapCheck | None]] = bind
        if self._hooks:
            self._bind = self._hooks.around_bind(bind)

    def _plan(
        self,
        choose_policy: policy_choice.ChoosePolicy,
        plan: Plan,
        request: Request,
        key: _PlanKey,
        kernels: KernelStore | None = None,
    ) -> None:
        libraries = [library for library in request.libraries if library]
        if len({library.is_on_host for library in libraries}) > 1:
            raise TypeError("some of the arrays are NumPy's and some are on a GPU. Pass all of one sort.")
        for value in request.values:
            if isinstance(value, View):
                parse_dtype(value.item.numpy)  # A kernel can hold more dtypes than the wrappers take.
        results = request.values[key.input_count :]
        call = Call(request.values[: key.input_count], request.counts, key.options, results)
        outputs = self.outputs(call)
        if results:
            _check_given_results(results, outputs, request)
            plan.written = [result.slot for result in results]
        else:
            results = [plan.new_result(*output) for output in outputs]
        overlaps = dict(zip(plan.written, key.overlaps or (), strict=False))
        planner = Planner(plan, call.inputs[0], overlaps, choose_policy, kernels or self._kernels)
        self.plan(planner, call, results)
        planner.finish()


def _check_given_results(results: Sequence[View], outputs: Sequence[Output], request: Request) -> None:
    if len(results) != len(outputs):
        raise ValueError(f"out has {len(results)} arrays, and the call has {len(outputs)} results.")
    for result, (item, shape) in zip(results, outputs, strict=True):
        if result.item != item or len(result.shape) != len(shape) or result.shape != shape:
            raise ValueError(
                f"out has shape {result.shape} and dtype {result.item}; the result has {shape} and {item}."
            )
        library = request.libraries[result.slot]
        if not result.is_writable or (library and library.is_immutable):
            raise ValueError("out is read-only. Pass a writable array, or leave out= out to get a new one.")


def _registered(module: str) -> Operation:
    operation: Operation = importlib.import_module(module).OPERATION
    return operation
