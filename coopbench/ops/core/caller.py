"""Takes an operation's call from the user's arrays to a program, and gives its results."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from coopbench.primitives.policy.lookup import blame_winner
from coopbench.primitives.runtime.arguments import described
from coopbench.primitives.runtime.arrays.library import NEEDS_LOAN, is_array, library_of, view_of
from coopbench.primitives.runtime.borrowing import Borrowing
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding, Dispatcher
from coopbench.primitives.runtime.overlaps import Overlap, OverlapCheck
from coopbench.primitives.runtime.program import Runnable
from coopbench.primitives.runtime.runtime import Runtime, default_runtime
from coopbench.primitives.runtime.views import View
from coopbench.recording import current_recorder, listeners
from coopbench.results import tables
from coopbench.tuning.space.policy_choice import ChoosePolicy, choose_untuned_policy, lookup_for

from .operation import CallKind, Operation, Parsed
from .planner import WinnerBuildError
from .public_function import public_function
from .results import result_class

_SEQUENCES = tuple, list
_ONLY_X = ("x",)
# This is quicker than a named tuple's own constructor.
_new_tuple: Any = tuple.__new__


class OperationCaller:
    """`runtime` is by default the process's own.

    Attributes:
        function: What `cb.ops` exports. It is `method`, but for the calls that PyTorch has to see.
    """

    def __init__(self, operation: Operation, runtime: Runtime | None = None) -> None:
        self.operation = operation
        self.parse = operation.parse
        self._pair = operation.pair
        self._runtime = runtime or default_runtime()
        self._arrays = self._runtime.arrays
        self._readers = self._arrays.by_class
        self._recorder = current_recorder()
        self._bind = functools.lru_cache(KEPT_BINDINGS)(self._new_binding)
        # The commonest calls have a cache of their own, whose keys are quicker to hash.
        self._bind_x = functools.lru_cache(KEPT_BINDINGS)(functools.partial(self._new_binding, _ONLY_X, (), None))
        self._forget_policies()
        tables.subscribe(self, OperationCaller._forget_policies)
        self.function = public_function(self)

    def method(self, *args: Any, **kwargs: Any) -> Any:
        """Run the kernels, with no regard to PyTorch's gradients or compiler."""
        return self.run(self.parse(*args, **kwargs))

    def run(self, parsed: Parsed) -> Any:
        """Gives the one result, or a tuple of them."""
        if listeners:
            listeners[-1].hear_operation(self.operation, self._runtime, parsed)
        inputs, counts, options, out, stream = parsed
        first = inputs["x"]
        # The two commonest calls come first. The general way below does the same, but takes a microsecond longer.
        if stream is None and len(inputs) == 1 and out is None:
            address, layout, own_stream = self._readers[type(first)](first)
            if own_stream != NEEDS_LOAN and own_stream is not None:
                binding, _ = self._bind_x(options, counts, layout)
                words = [address]
                results = []
                for allocate in binding.allocators:
                    array, address = allocate(first, None)
                    results.append(array)
                    words.append(address)
                if status := binding.program.queue(words, binding.sizes, own_stream):
                    binding.program.finish(status, words, binding.sizes, own_stream)
                return results[0] if len(results) == 1 else _new_tuple(self._pair, results)
        elif stream is None and len(inputs) == 1 and type(out) is type(first):
            read = self._readers[type(first)]
            address, layout, own_stream = read(first)
            out_address, out_layout, out_stream = read(out)
            if own_stream != NEEDS_LOAN and own_stream is not None and out_stream == own_stream:
                words = [address, out_address]
                binding, overlap_check = self._bind_x(options, counts, layout, out_layout)
                if overlap_check and (overlaps := overlap_check.find(words)):
                    binding, _ = self._bind(_ONLY_X, overlaps, None, options, counts, layout, out_layout)
                binding.launch((first, out), words, own_stream)
                return out

        results = [] if out is None else [*out] if isinstance(out, _SEQUENCES) else [out]
        names = tuple(inputs)
        values = [*inputs.values(), *results]
        if reading := self._arrays.read(values, stream):
            words, layouts, handle = reading
            binding, overlap_check = self._bind(names, (), None, options, counts, *layouts)
            if overlap_check and (overlaps := overlap_check.find(words)):
                binding, _ = self._bind(names, overlaps, None, options, counts, *layouts)
            for allocate in binding.allocators:
                array, address = allocate(first, None)
                results.append(array)
                words.append(address)
            binding.launch(values, words, handle)
        else:
            results += self._run_with_loans(names, options, counts, values, stream)
        if len(results) == 1:
            return results[0]
        return _new_tuple(result_class(self._pair, len(results), "values" in inputs), results)

    def _run_with_loans(
        self, names: tuple[str, ...], options: Hashable, counts: Sequence[Any], values: Sequence[Any], stream: Any
    ) -> list[Any]:
        """Gives the results that it allocated."""
        input_count = len(names)
        loans = [self._arrays.lend(value) for value in values]
        with Borrowing(self._runtime, loans, stream) as borrowing:
            layouts = borrowing.layouts
            libraries = [library for library in map(library_of, layouts) if library]
            if len({library.is_on_host for library in libraries}) > 1:
                raise TypeError("some of the arrays are NumPy's and some are on a GPU. Pass all of one sort.")
            binding, overlap_check = self._bind(names, (), borrowing.device, options, counts, *layouts)
            addresses = [loan.word for loan in loans]
            if overlap_check and libraries[0].is_copied:
                # The copies on the GPU lie apart, so only the user's own outputs can be in each other's way.
                outputs = [View.of_numpy(array) for array in values[input_count:]]
                OverlapCheck(outputs, 0).find(addresses[input_count:])
            elif overlap_check and (overlaps := overlap_check.find(addresses)):
                binding, _ = self._bind(names, overlaps, borrowing.device, options, counts, *layouts)
            results = borrowing.allocate_results(binding, self._arrays)
            # The user's own outputs are copied to the GPU too, since a call may leave a part of one as it is.
            new_results = range(len(values), len(values) + len(results))
            borrowing.launch(binding, (), unread=new_results, unwritten=range(input_count))
        # A new NumPy array with no axes becomes a scalar.
        return [each[()] if isinstance(each, np.ndarray) and not each.ndim else each for each in results]

    def _forget_policies(self) -> None:
        self._dispatcher = self._new_dispatcher(self.operation.choose_policy)
        self._bind.cache_clear()
        self._bind_x.cache_clear()

    def _new_dispatcher(self, choose_policy: ChoosePolicy | None) -> Dispatcher[CallKind]:
        choose_policy = choose_policy and functools.cache(choose_policy)
        operation = replace(self.operation, choose_policy=choose_policy, lookup_for=functools.cache(lookup_for))
        describe = operation.describe_parsed
        return Dispatcher(self._runtime, lambda kind, counts, layouts: describe(kind, counts, described(layouts)))

    def _new_binding(
        self,
        names: tuple[str, ...],
        overlaps: tuple[Overlap, ...],
        device: int | None,
        options: tuple[Hashable, ...],
        counts: tuple[int, ...],
        *layouts: Any,
    ) -> tuple[Binding, OverlapCheck | None]:
        """A call with `out` is first bound as if that lay apart. It gets a check, which tells whether it does."""
        kind = names, options, overlaps
        try:
            binding = self._dispatcher.bind(kind, counts, device, layouts)
        except WinnerBuildError as error:
            untuned = self._new_dispatcher(choose_untuned_policy)
            blame_winner(error.policy, error, lambda: untuned.bind(kind, counts, device, layouts))
            return self._new_binding(names, overlaps, device, options, counts, *layouts)
        if self._recorder:
            binding.program = self._recorded(binding.program, kind, counts, layouts)
        if len(layouts) == len(names) or overlaps:
            return binding, None
        return binding, OverlapCheck([view_of(each) if is_array(each) else None for each in layouts], len(names))

    def _recorded(
        self, program: Runnable, kind: CallKind, counts: tuple[int, ...], layouts: tuple[Any, ...]
    ) -> Runnable:
        """A binding's program, which also notes each call."""
        from coopbench.recording.storing import store_operation_call

        operation, recorder = self.operation, self._recorder
        assert recorder
        store = functools.partial(store_operation_call, operation.name)

        def describe() -> Call:
            return operation.as_stated(operation.describe_parsed(kind, counts, described(layouts)))

        def run_and_note(*arguments: Any) -> int:
            if status := program.queue(*arguments):
                program.finish(status, *arguments)
            recorder.note(cast(Hashable, program), (counts, layouts), describe, store)
            return 0

        return SimpleNamespace(queue=run_and_note)
