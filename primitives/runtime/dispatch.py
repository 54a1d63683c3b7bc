"""Finds the program for a call's layouts, and plans one if there is none."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from coopbench.primitives.frontends.analysis import Shortfall
from coopbench.primitives.items.dtypes import ItemType

from .arrays.library import Allocator, Layout, device_of, is_array, library_of, pool_of
from .calls import Call
from .decision_tree import DecisionTree
from .plan import Conversion
from .program import Program, Runnable
from .runtime import Runtime
from .simulation import Simulation
from .symbols import Formula, Size, Trace, formula

Options = TypeVar("Options", bound=Hashable)

#: How many exact layouts a caller keeps bindings for. One that has been dropped only takes microseconds more.
KEPT_BINDINGS = 1024
_KEPT_TREES = 256

# A library's `note_writes`, and a function that picks its written arrays out of a call's values.
_WriteNote = tuple[Callable[[Sequence[Any]], object], Callable[[Sequence[Any]], Sequence[Any]]]


class _Planned(NamedTuple):
    """A program, with what its calls need besides. `compute_shapes` gives all its results' axes in a row."""

    program: Program | Simulation
    device: int
    results: Sequence[tuple[ItemType, slice]]
    compute_shapes: Formula
    conversions: Sequence[Conversion]
    written: Sequence[int]
    write_notes: Sequence[_WriteNote]
    shortfalls: Sequence[tuple[Shortfall, Formula]]


class Binding:
    """A program, and its sizes for calls that differ only in their addresses and numbers."""

    __slots__ = ("allocators", "conversions", "program", "shortfalls", "sizes", "write_notes", "written")

    def __init__(self, planned: _Planned, values: Sequence[int], allocators: Sequence[Allocator]) -> None:
        self.program: Runnable = planned.program
        self.sizes = planned.program.compute_sizes(values)
        self.allocators = allocators
        self.conversions = planned.conversions
        self.written = planned.written
        self.write_notes = planned.write_notes
        self.shortfalls: Sequence[Shortfall] = ()
        for shortfall, compute in planned.shortfalls:
            wanted, covered = compute(values)
            self.shortfalls = [*self.shortfalls, shortfall._replace(wanted=wanted, covered=covered)]

    def launch(self, values: Sequence[Any], words: list[int], stream: int) -> None:
        """`words` has all but those of the conversions."""
        for position, encode in self.conversions:
            words += encode(values[position])
        for note_writes, pick in self.write_notes:
            note_writes(pick(values))
        if status := self.program.queue(words, self.sizes, stream):
            self.program.finish(status, words, self.sizes, stream)


class Dispatcher(Generic[Options]):
    """Keeps the programs of one callee. After `most_plans` it drops them all.

    `describe(options, counts, layouts)` gives the `Call`, and its plan must depend on nothing else. The counts are the
    integers that the plan may read, such as `k`. They and the arrays' sizes are symbols.
    """

    def __init__(
        self,
        runtime: Runtime,
        describe: Callable[[Options, Sequence[Size], Sequence[Any]], Call],
        most_plans: float = math.inf,
    ) -> None:
        self._runtime = runtime
        self._describe = describe
        self._most_plans = most_plans
        self._plan_count = 0
        self._trees = functools.lru_cache(_KEPT_TREES)(lambda *kinds: DecisionTree[_Planned]())

    def bind(self, options: Options, counts: Sequence[int], device: int | None, layouts: Sequence[Any]) -> Binding:
        """`device` is for arrays that do not tell theirs."""
        kinds: list[Hashable] = [options, device]
        values = [*counts]
        for layout in layouts:
            # This is `is_array`, without the time that its call would add to each new shape.
            if type(layout) is tuple:
                library, dtype, its_device, is_writable, shape, strides, misalignment = layout
                kinds.append((library, dtype, its_device, is_writable, len(shape)))
                values += *shape, *strides, misalignment
            else:
                kinds.append(layout)
        values = [*map(int, values)]
        tree = self._trees(*kinds)
        planned = tree.find(values)
        if planned is None:
            trace = Trace(values)
            planned = self._plan(trace, options, len(counts), _common_device(layouts, device), layouts)
            tree.add(trace, planned)
            self._plan_count += 1
            if self._plan_count % self._most_plans == 0:
                self._trees.cache_clear()
        if not planned.results:
            return Binding(planned, values, ())
        axes = planned.compute_shapes(values)
        # The results are of the first array's library.
        allocator = layouts[0][0].allocator
        return Binding(planned, values, [allocator(item, axes[own], planned.device) for item, own in planned.results])

    def _plan(self, trace: Trace, options: Options, count: int, ordinal: int, layouts: Sequence[Any]) -> _Planned:
        symbols = iter(trace.inputs)
        counts = [next(symbols) for _ in range(count)]
        open_layouts = [_with_symbols(layout, symbols) if is_array(layout) else layout for layout in layouts]
        call = self._describe(options, counts, open_layouts)

        gpu = None if self._runtime.is_simulated else self._runtime.device(ordinal)
        with contextlib.ExitStack() as stack:
            if gpu:
                # Compiling sets off the garbage collector, and a dead array that it frees must not spoil a capture.
                stack.enter_context(gpu.current())
                stack.enter_context(gpu.driver.despite_captures())
            plan = call.plan(gpu.target if gpu else None).build()

        results = []
        axes: list[Size] = []
        for result in plan.results:
            results.append((result.item, slice(len(axes), len(axes) + len(result.shape))))
            axes += result.shape
        return _Planned(
            program=Program(plan, gpu, pool_of(layouts)) if gpu else Simulation(plan),
            device=ordinal,
            results=results,
            compute_shapes=formula(axes),
            conversions=plan.conversions,
            written=plan.written,
            write_notes=list(_write_notes(layouts, plan.written)),
            shortfalls=[(each, formula([each.wanted, each.covered])) for each in plan.shortfalls],
        )


def _with_symbols(layout: Layout, symbols: Iterator[Size]) -> Layout:
    """With the next symbols for its lengths, its strides and its misalignment."""
    library, dtype, device, is_writable, shape, _, _ = layout
    lengths = [next(symbols) for _ in shape]
    strides = [next(symbols) for _ in shape]
    return library, dtype, device, is_writable, lengths, strides, next(symbols)


def _write_notes(layouts: Sequence[Any], written: Sequence[int]) -> Iterator[_WriteNote]:
    libraries = list(map(library_of, layouts))
    for library in set(libraries):
        positions = [position for position in written if libraries[position] is library]
        if positions and library and library.note_writes:
            # Given one position, `itemgetter` would give the array itself.
            pick = itemgetter(*positions) if len(positions) > 1 else itemgetter(slice(positions[0], positions[0] + 1))
            yield library.note_writes, pick


def _common_device(layouts: Sequence[Any], fallback: int | None) -> int:
    devices = {*map(device_of, layouts), fallback}
    ordinals = sorted(device for device in devices if device is not None)
    if len(ordinals) > 1:
        raise ValueError(f"the arrays are on different GPUs: {ordinals}. Move them to one.")
    return int(ordinals[0])
