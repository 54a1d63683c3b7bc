"""The knobs of a user's kernel over wrappers that has no winner.

The wrappers' tables were measured on long arrays of numbers, which many blocks share. They serve a kernel of that kind.
A kernel that works on rows, or on large structs, gets its shape and its ways to load and store by rule.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from coopbench.primitives import frontends
from coopbench.primitives.block.transfer import Load, Store
from coopbench.primitives.frontends.analysis import analyse
from coopbench.primitives.frontends.analysis.walks import Walk, find_walk
from coopbench.primitives.machine.targets import STATIC_SHARED_BYTES, Target
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, SHAPE_KNOBS, SHAPE_NAMES, THREADS, tile_size
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.policy.rules import USUAL_BLOCK, WARP, ShapeRules, busy_threads
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.primitives.wrappers.policies import resolve_policy
from coopbench.results.arguments import power_of_two
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.workload.workload import Workload

from .builder import SpaceBuilder

#: Gives the valid configuration for a query that is most like the knobs which a function gives for a space.
Nearest = Callable[[Callable[[SpaceBuilder], Knobs]], Knobs]

_KEPT_GUESSES = 4096
_WIDEST_TABLED_BYTES = 8
# A thread's consecutive bytes that are worth loading as vectors: from any tile, from a full one, and of structs.
_DIRECT_BYTES, _DIRECT_BYTES_IF_FULL, _DIRECT_BYTES_OF_STRUCTS = 32, 128, 64


class UntunedKernel:
    """For one workload, dtype and target."""

    def __init__(self, workload: Workload, target: Target) -> None:
        self._workload = workload
        self._busy_threads = busy_threads(target)
        self._walks: dict[int | None, Walk | None] = {}
        self._from_tables = functools.lru_cache(_KEPT_GUESSES)(_from_tables)
        self._by_rule = functools.lru_cache(_KEPT_GUESSES)(_by_rule)
        self._rules = functools.lru_cache(_KEPT_GUESSES)(_rules)

    def knobs(self, query: Query, space: SpaceBuilder, nearest: Nearest) -> Knobs:
        """`space` is that of the query's size, or of one near it."""
        rules = self._rules(space, self._has_few_rows(query))
        width = _width(query)
        tabled = space.defaults | self._from_tables(space)
        shape = tabled[THREADS.name], tabled[ITEMS.name]
        suits_tables = True
        if rules:
            walk = self._walk(space)
            if walk == "rows" and width:
                shape, suits_tables = rules.for_rows(width), False
            elif walk == "tiles" and rules.item_bytes > _WIDEST_TABLED_BYTES:
                shape, suits_tables = rules._replace(has_few_rows=False).usual, False
            need = query.need | self._workload.need
            held = need.items * rules.lanes if rules.lanes else need.tile
            if held > (rules.lanes or shape[0]) * shape[1]:
                shape, suits_tables = rules.holding(held), False

        found = nearest(lambda _: _named(shape))
        if rules and not rules.lanes and (tile := tile_size(found)) != (wanted_tile := shape[0] * shape[1]):
            # The kernel's pins or constraints call for another tile, which may be better split in another way.
            held = width if width and wanted_tile < width <= tile else tile
            other = nearest(lambda _: _named(rules.holding(held)))
            found = other if held <= tile_size(other) <= tile else found
            suits_tables = False

        threads, items = found[THREADS.name], found[ITEMS.name]
        if not rules or (suits_tables and self._from_tables(space)):
            return nearest(lambda its: self._from_tables(its, threads, items))
        is_full = bool(width) and width % ((rules.lanes or threads) * items) == 0
        return nearest(lambda its: self._by_rule(its, threads, items, is_full))

    def _has_few_rows(self, query: Query) -> bool:
        """A kernel that lists its sizes can be built ahead with no real call, so each size has only one variant."""
        if query.call is None or self._workload.sizes[0]:
            return False
        return query.call.rows * USUAL_BLOCK < self._busy_threads

    def _walk(self, space: SpaceBuilder) -> Walk | None:
        size = space.size if "size" in self._workload.make.names else None
        if size not in self._walks:
            self._walks[size] = _find_walk(space)
        return self._walks[size]


def from_wrappers_tables(space: SpaceBuilder, shape: Knobs) -> dict[str, Any]:
    """What the tables say for the kernel's wrappers at one shape, or at their own best. Empty if they have nothing.

    A sort has the last word, then any other collective but a load or store.
    """
    uses = [use for use in space.branches[0].uses if use.primitive.workload]
    knobs: dict[str, Any] = {}
    for use in sorted(uses, key=lambda use: (use.primitive.fixed_tile, use.primitive.workload != "copy")):
        # The shape may be for another of the kernel's branches.
        with contextlib.suppress(ValueError):
            policy = resolve_policy(use.primitive, {**shape, **use.given}, tile=use.tile, arch=space.arch)
            # A reduction's table has a load too, but for items of its own width.
            own = {knob.name for knob in (*SHAPE_KNOBS, *use.primitive.knobs)}
            kept = own if use.primitive.dtype.size != space.dtype.size else policy.knobs
            knobs |= {name: policy.knobs[name] for name in kept if policy.source != "default"}
    return knobs


def _named(threads_and_items: Sequence[int]) -> dict[str, int]:
    return dict(zip(SHAPE_NAMES, threads_and_items, strict=False))


def _width(query: Query) -> int | None:
    """The first array's. The size is that, unless the kernel has a `key` that gives something else."""
    size, call = query.size, query.call
    return call.width if size and call and call.width != power_of_two(size) else size


def _transfers(space: SpaceBuilder) -> list[Load | Store]:
    return [use.primitive for use in space.branches[0].uses if isinstance(use.primitive, Load | Store)]


def _rules(space: SpaceBuilder, has_few_rows: bool) -> ShapeRules | None:
    """None for a kernel that builds no load or store."""
    if not (transfers := _transfers(space)):
        return None
    item_bytes = max(each.dtype_in_registers.size for each in transfers)
    return ShapeRules(item_bytes, transfers[0].lanes, has_few_rows)


def _find_walk(space: SpaceBuilder) -> Walk | None:
    if (knobs := space.nearest_at({}, space.size)) is None:
        return None
    made = space.workload.kernel(space.dtype, space.size, Policy(knobs, arch=space.arch.name))
    if space.workload.grid:
        return _walk_of(made)
    # The kernels of a function of several launches may take any of its arrays, so the call's width is not theirs.
    kernels = [each for each in inspect.getclosurevars(made).nonlocals.values() if hasattr(each, "py_func")]
    return "tiles" if set(map(_walk_of, kernels)) == {"tiles"} else None


def _walk_of(kernel: Any) -> Walk | None:
    return find_walk(analyse(kernel.py_func, frontends.of(kernel).ir_package).findings)


def _from_tables(space: SpaceBuilder, *threads_and_items: int) -> dict[str, Any]:
    shape = _named(threads_and_items)
    return from_wrappers_tables(space, shape) | shape


def _by_rule(space: SpaceBuilder, threads: int, items: int, is_full: bool) -> Knobs:
    """The tables choose only for the other collectives. Their cap on registers is for a kernel that does far less."""
    knobs = _from_tables(space, threads, items) | {MIN_BLOCKS.name: MIN_BLOCKS.default}
    transfers = _transfers(space)
    for algorithm, modifier in {each.knobs for each in transfers}:
        sharing = [each for each in transfers if algorithm in each.knobs]
        knobs[algorithm.name] = _transfer_algorithm(sharing, _named((threads, items)), is_full)
        knobs[modifier.name] = modifier.default
    return knobs


def _transfer_algorithm(transfers: Sequence[Load | Store], shape: Knobs, is_full: bool) -> str:
    """For loads, or stores, that share the knob. `is_full` tells that no tile is partial.

    In the shipped trials, a transpose keeps up with the memory, unless it loads items of under 4 bytes.
    """
    first = transfers[0]
    sizes = [each.dtype.size for each in transfers]
    thread_bytes = max(sizes) * shape[ITEMS.name]
    if max(sizes) >= VECTOR_BYTES and thread_bytes <= _DIRECT_BYTES_OF_STRUCTS:
        return "vectorize"
    transpose = "transpose" if first.lanes or shape[THREADS.name] % WARP else "warp_transpose"
    knobs = {**shape, first.knobs[0].name: transpose}
    has_room = all(each.block_scratch_bytes(knobs) <= STATIC_SHARED_BYTES for each in transfers)
    is_vector_load = isinstance(first, Load) and thread_bytes <= (_DIRECT_BYTES_IF_FULL if is_full else _DIRECT_BYTES)
    if is_vector_load and (min(sizes) < 4 or not has_room):
        return "vectorize"
    return transpose if has_room else "warp_transpose_timesliced"
