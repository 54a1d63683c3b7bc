"""Compares the untuned call of a tile kernel with what NumPy makes of a sample of its programs.

NumPy rounds otherwise than the GPU does, and a rounding can decide a tie, a code or a selection. So this looks only
for a gross fault that shows in most programs. The candidates' own check against the untuned call is the strict one.
"""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.items.dtypes import kind_of
from coopbench.primitives.runtime.arguments import leaves, map_leaves
from coopbench.primitives.runtime.snapshots import array_in
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.formulas import is_narrow_float
from coopbench.primitives.tile.interpreter import interpret
from coopbench.primitives.tile.survey import Survey
from coopbench.tuning.workload.tile_workload import TileWorkload, is_atomic

from .buffers import FILLER
from .cases import Case
from .expected import Expected, ItemField, real_leaves

Bytes = NDArray[np.uint8]
Indices = NDArray[np.intp]
#: Gives the untuned call's values of some items of each output. Items count from the output's lowest address.
ReadOutputs = Callable[[Mapping[str, Indices]], Mapping[str, NDArray[Any]]]

_MOST_PROGRAMS = 16
# No further program is started after the first of these, and one that is still running at the second is given up.
_SECONDS, _MOST_SECONDS = 0.25, 2
# Changes are sought in pieces of this many items, and at most so many of each piece's are compared.
_PIECE_ITEMS, _MOST_OF_PIECE = 1 << 22, 1 << 15
_LEAST_RTOL = 1e-3
# A probe runs the programs again, with each float input moved by about this share of itself.
_PROBES, _STEP = 8, 2.0**-10
# A float may be off by this many times as much as a probe moves it.
_NOISE_FACTOR = 8
# This share of an output's integers may be off by one, as codes are whose floats lay near to a half.
_FLIPPED_SHARE = 0.05


def check_against_numpy(workload: TileWorkload, case: Case, read_outputs: ReadOutputs) -> str | None:
    """Raises a RuntimeError if the two clearly differ. If they cannot be compared, it gives a note that says why."""
    unchecked = "the untuned call was not compared with interpret, since"
    folds = [each for each in workload.tile_program.statements() if isinstance(each, nodes.Reduce | nodes.Scan)]
    if workload.sees_order_of_atomics:
        return f"{unchecked} its programs see the order of their atomic updates"
    if any(is_narrow_float(leaf) for each in folds for _, leaf in real_leaves(each.dtype)):
        return f"{unchecked} folds in a half type depend too much on their order"
    try:
        sample = _Sample(workload, case)
    # The kernel's own Python runs, and may raise anything.
    except Exception as error:
        return f"{unchecked} NumPy could not run it: {error}"
    if difference := sample.find_difference(read_outputs(sample.indices)):
        cause = "Its programs must not write to the same items, nor read what others write."
        raise RuntimeError(f"{workload.name} is not tuned, as a launch differs from interpret: {difference}. {cause}")
    return None


class _Sample:
    """Some programs, which NumPy has run.

    Attributes:
        indices: For each output that can be compared, some of the items that they changed.
    """

    def __init__(self, workload: TileWorkload, case: Case) -> None:
        self._workload = workload
        self._case = case
        self._stretches, self._views = case.for_gpu(())
        self._outputs = [list(case.arrays)[slot] for slot in sorted(workload.written_slots)]
        self._grid: Dim = workload.tile_program.grid  # type: ignore[assignment]
        self._programs: list[Dim] = []
        memories = self._new_memories()
        started = time.monotonic()
        for program in _spread_programs(self._grid):
            if time.monotonic() - started > _SECONDS and self._programs:
                break
            self._run([program], memories)
            self._programs.append(program)
        self.indices = {name: self._changed(name, memories) for name in self._outputs if self._is_comparable(name)}
        self._right = self._values(memories)

    def find_difference(self, found: Mapping[str, NDArray[Any]]) -> str | None:
        """What no probe explains. The probes take a while, so they are run only as long as there is something."""
        probed: list[Mapping[str, NDArray[Any]]] = []
        for seed in range(_PROBES):
            if not any(self._differences(found, probed)):
                return None
            # The moved values may be such as the kernel cannot take.
            with contextlib.suppress(Exception):
                memories = self._new_memories(np.random.default_rng(seed))
                self._run(self._programs, memories)
                probed.append(self._values(memories))
        return next(self._differences(found, probed), None)

    def _differences(
        self, found: Mapping[str, NDArray[Any]], probed: Sequence[Mapping[str, NDArray[Any]]]
    ) -> Iterator[str]:
        # NumPy's running sums add item after item, so their error grows with a tile's length.
        least_rtol = max(_LEAST_RTOL, Survey.of(self._workload.tile_program).size * 2.0**-25)
        for name, values in self._right.items():
            for field in (
                Expected.of(name, values, self._case.tolerance).fields if values.size and name in found else ()
            ):
                right, theirs, *moved = (_numbers(each[name], field) for each in (self._right, found, *probed))
                is_wrong = _are_wrong(field, least_rtol, right, theirs, moved)
                if (count := np.count_nonzero(is_wrong)) >= len(self._programs) / 2:
                    at = np.argmax(is_wrong)
                    yield (
                        f"{count:,} of {len(values):,} sampled items of {name} differ, and one is "
                        f"{theirs[at]:.6g}, not {right[at]:.6g}"
                    )

    def _new_memories(self, rng: np.random.Generator | None = None) -> list[Bytes]:
        """The bytes of each stretch, as the GPU has them before a call. With `rng`, its floats are moved a little."""
        written = {self._views[name].slot for name in self._outputs}
        memories = []
        for slot, (size, data, *_) in enumerate(self._stretches):
            memory = np.full(size, FILLER, np.uint8) if data is None else data
            if data is not None and (rng or slot in written):
                memory = data.copy()
                if rng and self._is_run_of_items(slot):
                    item = next(view.item for view in self._views.values() if view.slot == slot)
                    _move_floats(memory, item.numpy, rng)
            memories.append(memory)
        return memories

    def _run(self, programs: Sequence[Dim], memories: Sequence[Bytes]) -> None:
        arrays = (array_in(memories[view.slot], view, int(view.offset)) for view in self._views.values())
        given = leaves(self._case.arguments.values())

        def value_of(described: Any) -> Any:
            value = next(given)
            if isinstance(described, View):
                return next(arrays)
            return value.item() if type(described) in (bool, int) or isinstance(value, float | complex) else value

        arguments = [map_leaves(value_of, each) for each in self._workload.arguments.values()]
        with _deadline(_MOST_SECONDS):
            interpret(self._workload.function, self._grid, programs, arguments)

    def _is_run_of_items(self, slot: int) -> bool:
        """Whether all the arrays in a stretch take it as items of one type."""
        views = [view for view in self._views.values() if view.slot == slot]
        item = views[0].item
        sizes = [size for view in views for size in (view.offset, *view.strides)]
        return all(view.item == item for view in views) and all(size % item.size == 0 for size in sizes)

    def _is_comparable(self, name: str) -> bool:
        """What programs add up together is complete only if all have run, and of floats depends on their order."""
        view, views = self._views[name], list(self._views.values())
        atomics = filter(is_atomic, self._workload.tile_program.statements())
        shared = {views[each.argument].slot for step in atomics for each in nodes.memories_written(step) if each.view}
        is_complete = len(self._programs) == math.prod(self._grid) and view.item.is_integer
        return bool(view.size) and self._is_run_of_items(view.slot) and (is_complete or view.slot not in shared)

    def _items(self, name: str, memory: Bytes) -> NDArray[Any]:
        """A row of words for each item, from the array's lowest to its highest."""
        view = self._views[name]
        low, high = view.extent()
        start, word = int(view.offset) + low, math.gcd(view.item.size, 8)
        return memory[start : start + high - low].view(f"u{word}").reshape(-1, view.item.size // word)

    def _changed(self, name: str, memories: Sequence[Bytes]) -> Indices:
        slot = self._views[name].slot
        now, data = self._items(name, memories[slot]), self._stretches[slot].data
        filler = np.full(8, FILLER, np.uint8).view(now.dtype)[0]
        before = np.broadcast_to(filler, now.shape) if data is None else self._items(name, data)
        found = []
        for start in range(0, len(now), _PIECE_ITEMS):
            piece = slice(start, start + _PIECE_ITEMS)
            changed = np.flatnonzero(now[piece] != before[piece]) // now.shape[1]
            found.append(start + np.unique(changed[:: len(changed) // _MOST_OF_PIECE + 1]))
        return np.concatenate(found)

    def _values(self, memories: Sequence[Bytes]) -> dict[str, NDArray[Any]]:
        views = self._views
        return {
            name: self._items(name, memories[views[name].slot])[indices].reshape(-1).view(views[name].item.numpy)
            for name, indices in self.indices.items()
        }


def _spread_programs(grid: Dim) -> list[Dim]:
    """The first, the last, and some between them."""
    count = math.prod(grid)
    drawn = np.random.default_rng(0).choice(count, min(count, _MOST_PROGRAMS), replace=False)
    numbers = list(dict.fromkeys([0, count - 1, *drawn.tolist()]))[:_MOST_PROGRAMS]
    width, height, _ = grid
    return [(number % width, number // width % height, number // (width * height)) for number in numbers]


@contextlib.contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """Ends this thread's Python at its first call after that time. An operator in Python is called for each item."""
    end = time.monotonic() + seconds

    def check(*_: object) -> None:
        if time.monotonic() > end:
            raise TimeoutError(f"a program takes it over {seconds} s")

    previous = sys.gettrace()
    sys.settrace(check)
    try:
        yield
    finally:
        sys.settrace(previous)


def _move_floats(memory: Bytes, item: np.dtype[Any], rng: np.random.Generator) -> None:
    count = memory.size // item.itemsize
    for offset, dtype in real_leaves(item):
        if kind_of(dtype) == "f":
            values = np.ndarray(count, dtype, memory, offset, item.itemsize)
            step = max(_STEP, float(ml_dtypes.finfo(dtype).eps))
            factors = 1 + step * rng.uniform(-1, 1, min(count, _MOST_OF_PIECE + 1)).astype(np.float32)
            with np.errstate(all="ignore"):
                for start in range(0, count, len(factors) or 1):
                    part = values[start : start + len(factors)]
                    part[:] = part * factors[: len(part)]


def _numbers(values: NDArray[Any], field: ItemField) -> NDArray[Any]:
    return field.numbers(Expected(values, (field,)).bits(field, np.arange(values.size)))


@np.errstate(all="ignore")
def _are_wrong(
    field: ItemField, least_rtol: float, right: NDArray[Any], found: NDArray[Any], probed: Sequence[NDArray[Any]]
) -> NDArray[np.bool_]:
    def distance(values: NDArray[Any]) -> NDArray[Any]:
        is_same = (values == right) | (np.isnan(values) & np.isnan(right))
        return np.where(is_same, 0, np.nan_to_num(np.abs(values - right), nan=np.inf, posinf=np.inf))

    error = distance(found)
    noise = np.max([np.zeros_like(error), *map(distance, probed)], axis=0)
    if field.is_float:
        sizes = np.nan_to_num(np.abs(right), nan=0, posinf=0)
        # Sums that cancel are off by a share of their terms, not of their result.
        margin = field.atol + max(field.rtol, least_rtol) * (sizes + np.median(sizes)) + _NOISE_FACTOR * noise
        return np.asarray(error > margin)
    flips = 1 if np.mean(error == 1) <= _FLIPPED_SHARE else 0
    return np.asarray((error > max(field.atol, flips)) & (noise == 0))
