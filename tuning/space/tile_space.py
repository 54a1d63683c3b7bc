"""Works out the configurations of a tile kernel's call, from its survey and from the wrappers that it is lowered to."""

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.primitives import frontends
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target, register_cap
from coopbench.primitives.policy.knobs import MIN_BLOCKS, Knob
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.primitives.tile import knobs as own
from coopbench.primitives.tile.graph import alignment, nodes
from coopbench.primitives.tile.lowering.kernel import Lowered, lower
from coopbench.primitives.tile.lowering.layouts import Layout, Layouts
from coopbench.primitives.tile.survey import Survey, team_of
from coopbench.primitives.wrappers.probe import WrapperUse
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.workload.tile_workload import TileWorkload

from .any_width import for_any_width, is_held, lower_for_any_width, widened
from .configurations import Space
from .listing import Factor, Product, group_wrappers, list_products, size_of
from .tile_shapes import TeamShape, registers_for, sensible_shapes, spread_out

# The registers that a launch bound may leave to a thread. Each lets more warps share a multiprocessor than the next.
_REGISTER_CAPS = 32, 40, 48, 64, 80, 128
_MOST_BOUNDS = 4
# The less likely shapes are left out of a space that has this many configurations already.
_ENOUGH_POINTS = 400_000
_TRANSFERS = own.LOAD_ALGORITHM, own.STORE_ALGORITHM
_MODIFIERS = own.LOAD_MODIFIER, own.STORE_MODIFIER


class _Kind(NamedTuple):
    """What the lowering of one shape shows of all that are lowered alike. `idle` knobs do not change their code."""

    slots: Sequence[int]
    uses: Sequence[WrapperUse]
    idle: Sequence[Knob]


class TileSpace:
    """Does for a call of a tile kernel what a `SpaceBuilder` does for an autotuned kernel.

    Attributes:
        defaults: The untuned configuration.
        survey: That of the call's program.
    """

    parameters = ()

    def __init__(self, workload: TileWorkload, dtype: ItemType, size: int | None, target: Target) -> None:
        self.workload = workload
        self.dtype = dtype
        self.size = size
        self._target = target
        self._program = workload.tile_program
        self.survey = Survey.of(self._program)
        self._cuda = frontends.of(workload.function).cuda
        self._kinds: dict[Hashable, _Kind] = {}
        self._layouts = functools.cache(self._lay_out)
        self._untuned = workload.look_up(target, uses_winners=False).knobs
        self._lower(self._untuned)  # This refuses a call that cannot be launched.
        # Only the steps that depend on a tile's order have knobs of their own. Other kernels are listed when needed.
        kinds = map(self._kind_of, self._products) if self.survey.is_any_ordered else ()
        free = {knob.name: knob for kind in kinds for use in kind.uses for knob in use.free}
        self._knobs = {knob.name: knob for knob in own.KNOBS} | free
        self.defaults = self._complete(self._untuned)

    def space(self) -> Space:
        products = []
        for product in itertools.chain(*self._products.values()):
            varied = {name for factor in product for name in factor.names}
            idle = {name: self._idle_value(knob) for name, knob in self._knobs.items() if name not in varied}
            products.append([*product, Factor(list(idle), [list(idle.values())])])
        return list_products(products, self._knobs)

    def for_any_width(self, knobs: Knobs) -> Knobs | None:
        """The configuration that runs this call alike, and other widths with the same code. None if there is none."""
        hidden = for_any_width(self._program, knobs)
        if not (lowered := self.lower_for_any_width(hidden)):
            return None
        # Shared memory is set aside for the largest block, so a narrow row would pay for a wide one's.
        has_shared_tile = lowered.buffer_bytes or self.survey.is_any_ordered
        is_pinned = {own.THREADS.name, own.PROGRAM_THREADS.name, MIN_BLOCKS.name} & self.workload.pin.keys()
        if lowered.launched_threads and is_held(hidden) and not (has_shared_tile or is_pinned):
            return widened(self.survey, hidden, self._target.arch)
        return hidden

    def lower_for_any_width(self, knobs: Knobs) -> Lowered | None:
        return lower_for_any_width(self._program, Policy(knobs, arch=self._target.arch.name), self._cuda)

    def add_shape_of(self, knobs: Knobs) -> None:
        """Make the space have the configurations of this shape too, which is valid but may not be tight."""
        if (shape := TeamShape.of(knobs)) not in self._products:
            products = [product for product in self._products_of(shape) if size_of(product)]
            if products and all(name in self._knobs for factor in products[0] for name in factor.names):
                self._products[shape] = products

    def nearest(self, wanted: Knobs) -> dict[str, Any]:
        """`wanted` are valid knobs for a call like this one, or none."""
        return self._complete(wanted) if wanted else dict(self.defaults)

    def looked_up(self, *, uses_winners: bool) -> Knobs:
        """The configuration with the code that a launch has now, or has untuned."""
        if uses_winners:
            try:
                return self._complete(self.workload.look_up(self._target).knobs)
            except ValueError:
                pass  # A launch passes over such a winner too.
        return self.defaults

    @property
    def refined(self) -> list[str]:
        """The knobs that are tried once a good shape is known, the likeliest to gain first."""
        first = MIN_BLOCKS, own.EARLY_LOADS, *_TRANSFERS, own.THREADS, own.VECTOR, *_MODIFIERS, own.REDUCE_ALGORITHM
        others = [name for name, knob in self._knobs.items() if knob not in own.KNOBS and not knob.minor]
        return [*others, *(knob.name for knob in first)]

    def first_guesses(self, count: int) -> list[Knobs]:
        """What to try first: shapes that are well spread, with other knobs like the untuned ones."""
        return list(map(self._at_shape, spread_out(self.survey, list(self._products), count)))

    def _at_shape(self, shape: TeamShape) -> Knobs:
        """Of each of the shape's factors, the option that is most like the untuned one."""
        item_bytes = self.survey.item_bytes
        # A thread's consecutive items are worth moving directly if they make only a few whole vectors.
        is_direct = self.survey.vector_items * item_bytes >= VECTOR_BYTES >= shape.items * item_bytes / 2
        wanted = self.defaults | {knob.name: "vectorize" if is_direct else "warp_transpose" for knob in _TRANSFERS}
        knobs = {name: self._idle_value(knob) for name, knob in self._knobs.items()}
        for names, options in self._products[shape][0]:
            configurations = [dict(zip(names, option, strict=True)) for option in options]
            knobs |= min(configurations, key=lambda each: len(each.items() - wanted.items()))
        return knobs

    def _complete(self, knobs: Knobs) -> dict[str, Any]:
        """The same code, with a value for each of the space's knobs. Those that do nothing have their one value."""
        lowered = self._lower(knobs)
        idle = self._kind_of(TeamShape.of(knobs)).idle
        used = {knob.name for knob in own.KNOBS if knob not in idle}
        used |= {knob.name for use in lowered.uses for knob in use.free}
        return {
            name: lowered.knobs[name] if name in used else self._idle_value(knob) for name, knob in self._knobs.items()
        }

    def _idle_value(self, knob: Knob) -> Any:
        """For a winner that serves another size, at which the knob may count."""
        usual = self._untuned.get(knob.name, knob.default) if knob not in own.KNOBS else knob.default
        values = self.workload.pin.get(knob.name, [usual])
        return usual if usual in values else values[0]

    def _lower(self, knobs: Knobs) -> Lowered:
        return lower(self._program, Policy(knobs, arch=self._target.arch.name), self._cuda)

    def _lay_out(self, shape: TeamShape) -> tuple[int, own.Team, tuple[Layout, ...]]:
        """The length of a chunk, the team, and each family's layout. Between them they decide the shape's code."""
        team = team_of(self._program, shape.knobs)
        layouts = Layouts(self._program, team, shape.knobs)
        of_families = {family: layouts.of(length) for length, family in layouts.families.items()}
        return layouts.chunk, team, tuple(of_families.values())

    @functools.cached_property
    def _products(self) -> dict[TeamShape, list[Product]]:
        """For each shape whose code is unlike that of the likelier ones."""
        products: dict[TeamShape, list[Product]] = {}
        seen = set()
        count, has_chunks = 0, self.workload.has_chunks
        for shape in sensible_shapes(self.survey, self.workload.pin, TeamShape.of(self._untuned), self._target.arch):
            try:
                chunk, *layouts = self._layouts(shape)
                if (code := (has_chunks and chunk, *layouts)) in seen:
                    continue
                of_shape = [product for product in self._products_of(shape) if size_of(product)]
            except ValueError:
                continue  # One of its steps does not fit on the chip.
            seen.add(code)
            if of_shape:
                products[shape] = of_shape
            if (count := count + sum(map(size_of, of_shape))) >= _ENOUGH_POINTS:
                break
        return products

    def _kind_of(self, shape: TeamShape) -> _Kind:
        _, team, layouts = self._layouts(shape)
        key = team.is_warp, team.is_interleaved, team.blocks > 1, *((each.is_long, each.slots > 1) for each in layouts)
        if key not in self._kinds:
            plain = {knob.name: knob.default for knob in own.KNOBS} | shape.knobs
            lowered = self._lower(plain)
            changes = [(own.EARLY_LOADS, True), *((knob, "transpose") for knob in _TRANSFERS)]
            idle = [
                knob
                for knob, value in changes
                if (knob in _TRANSFERS and not self.survey.is_any_ordered)
                or self._lower({**lowered.knobs, knob.name: value}).source == lowered.source
            ]
            steps = zip(_MODIFIERS, (nodes.Load, nodes.Store), strict=True)
            idle += [knob for knob, step in steps if not self._has_own_lines(step)]
            if team.is_warp or team.is_interleaved or not self._has_reduction():
                idle.append(own.REDUCE_ALGORITHM)
            uses = [use for use in lowered.uses if use.free]
            self._kinds[key] = _Kind([each.slots for each in layouts], uses, idle)
        return self._kinds[key]

    def _has_reduction(self) -> bool:
        return any(isinstance(each, nodes.Reduce) for each in self._program.statements())

    def _has_own_lines(self, step: type[nodes.Load | nodes.Store]) -> bool:
        """Whether such a step moves a part of an array that differs from program to program."""
        return any(isinstance(each, step) and alignment.is_own(each.line) for each in self._program.statements())

    def _products_of(self, shape: TeamShape) -> Iterator[Product]:
        """A product for each launch bound, with the wrappers' options whose scratch allows it."""
        arch, pins = self._target.arch, self.workload.pin
        _, team, layouts = self._layouts(shape)
        kind = self._kind_of(shape)
        slots = dict(zip(kind.slots, (each.slots for each in layouts), strict=True))
        uses = []
        for use in kind.uses:
            items = use.given[own.ITEMS.name]
            moved = {own.THREADS.name: shape.block_threads, own.ITEMS.name: slots.get(items, items)}
            moved |= {own.CLUSTER.name: shape.blocks} if use.given.get(own.CLUSTER.name, 1) > 1 else {}
            uses.append(replace(use, given={**use.given, **moved}))
        values = {knob.name: pins.get(knob.name, knob.searched) for use in uses for knob in use.free}
        groups = [(group.names, group.options({}, values, arch)) for group in group_wrappers(uses)]
        factors = [Factor(list(shape.knobs), [shape])]
        for knob in (own.EARLY_LOADS, *_TRANSFERS, *_MODIFIERS, own.REDUCE_ALGORITHM):
            if knob not in kind.idle:
                # Within one warp, the two transposes are the same.
                searched = [each for each in knob.searched if each != "transpose" or team.threads > 32]
                factors.append(Factor([knob.name], [[value] for value in pins.get(knob.name, searched)]))
        for bound in self._bounds(shape):
            fitting = [
                Factor(names, [values for values, scratch in options if self._fit(shape, scratch) >= bound])
                for names, options in groups
            ]
            yield [*factors, Factor([MIN_BLOCKS.name], [[bound]]), *fitting]

    def _fit(self, shape: TeamShape, scratch_bytes: int = 0) -> int:
        """How many of the shape's blocks a multiprocessor has room for."""
        return self._target.arch.resident_blocks(shape.block_threads, 0, scratch_bytes)

    def _bounds(self, shape: TeamShape) -> list[int]:
        """None, and the tightest launch bounds that differ in effect and leave room for a thread's items."""
        most = self._fit(shape)
        if pinned := self.workload.pin.get(MIN_BLOCKS.name):
            return [blocks for blocks in pinned if blocks <= most]
        caps = {blocks: register_cap(shape.block_threads, blocks) for blocks in range(1, most + 1)}
        needed = registers_for(self.survey, shape)
        wanted = [cap for cap in _REGISTER_CAPS if cap >= needed]
        bounds = {max((blocks for blocks, cap in caps.items() if cap >= least), default=0) for least in wanted}
        return [0, *sorted(bounds - {0}, reverse=True)[:_MOST_BOUNDS]]
