"""The rule that keeps a tuning from changing an answer: a call gets only knobs with which its kernel covers its arrays.

It holds for a winner, for a table's guess and for a study's candidates alike.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from coopbench.primitives import frontends
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.analysis import Analysis, Shortfall, analyse
from coopbench.primitives.frontends.analysis.evaluation import KnownLaunch
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import ITEMS, THREADS, block_dim
from coopbench.primitives.policy.lookup import Lookup, Query
from coopbench.primitives.policy.tile_need import NO_NEED, TileNeed, shape_sizes
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.launch_checks import known_launch
from coopbench.primitives.runtime.plan import Argument
from coopbench.primitives.runtime.tracing import LaunchSequence
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.workload.workload import Workload

from .builder import SpaceBuilder

# The smallest shape shows how large a tile must be. Lengths are seldom multiples of the other's tile.
_PROBED_SHAPES = ({THREADS.name: 32, ITEMS.name: 1}, {THREADS.name: 224, ITEMS.name: 11})


def find_need(
    workload: Workload, choose: Callable[[TileNeed], Knobs], shortfalls_of: Callable[[Knobs], Sequence[Shortfall]]
) -> TileNeed:
    """The need for which `choose` gives knobs that cover a call, as far as any do. It is empty if all do."""
    first = choose(NO_NEED)
    # A constraint on the size is the author's own word on how long a slice can be.
    states_lengths = any("size" in constraint.names for constraint in workload.constraints)
    shortfalls = [each for each in shortfalls_of(first) if each.is_certain or not states_lengths]
    if not shortfalls:
        return NO_NEED
    need = _need_for(shortfalls, first)
    moved = choose(need)
    left = [each for each in shortfalls_of(moved) if each.is_certain or not states_lengths]
    # A kernel may skip items on purpose, and then other knobs do no better.
    return need.as_far_as(moved) if _harm(left) < _harm(shortfalls) else NO_NEED


def _need_for(shortfalls: Sequence[Shortfall], knobs: Knobs) -> TileNeed:
    """What would end the shortfalls of the kernel that has these knobs."""
    sizes = shape_sizes(knobs)
    need = NO_NEED
    for wanted, covered, unit, *_ in shortfalls:
        if unit == "divisor":
            tiles_in_step = max(covered // sizes["tile"], 1)
            need |= TileNeed(length=wanted // tiles_in_step if wanted % tiles_in_step == 0 else 1)
        else:
            need |= TileNeed(**{unit: -(-sizes[unit] * wanted // covered)})
    return need


def _harm(shortfalls: Sequence[Shortfall]) -> tuple[int, float]:
    """Some shortfalls are worth lessening even if they cannot be ended: a test in the kernel may make up the rest."""
    lessened = (each for each in shortfalls if each.refusal or not each.is_certain or each.unit == "threads")
    return len(shortfalls), sum(each.wanted / each.covered for each in lessened)


def covering_space(
    space: SpaceBuilder, arguments: Mapping[str, Argument], grid_of: Callable[[Knobs], Dim]
) -> SpaceBuilder:
    """The part of a user's space that covers a study's arguments. If none does, they are refused as in a call."""
    workload = space.workload
    # If an argument is missing, the study will say which.
    if workload.collective or workload.code or not arguments.keys() >= set(space.parameters):
        return space
    given = {name: arguments[name] for name in space.parameters}

    def check(knobs: Knobs, *, is_tunable: bool = True) -> Sequence[Shortfall]:
        made = workload.kernel(space.dtype, space.size, Policy(knobs, arch=space.arch.name))
        if workload.grid is None:
            return Call(LaunchSequence(made), given, is_tunable=is_tunable).plan(None).shortfalls
        launch = known_launch(given, grid_of(knobs), block_dim(knobs))
        return _analysis_of(made).check(launch, is_tunable=is_tunable)

    need = NO_NEED
    for shape in _PROBED_SHAPES:
        need |= find_need(workload, lambda more, shape=shape, known=need: space.nearest(shape, known | more), check)  # type: ignore[misc]
    check(space.nearest({}, need), is_tunable=False)
    if need == NO_NEED:
        return space
    return SpaceBuilder(replace(workload, need=need), space.dtype, space.size, space.arch)


def covering_policy(workload: Workload, dtype: ItemType, lookup: Lookup, query: Query) -> Policy:
    """For a call of which only the query's size is known, as the length of the first array's last axis."""
    best = lookup.policy(query)
    if not (workload.grid and (size := query.size)):
        return best

    def shortfalls_of(knobs: Knobs) -> Sequence[Shortfall]:
        analysis = _analysis_of(workload.kernel(dtype, size, replace(best, knobs=knobs)))
        launch = KnownLaunch(analysis.arguments_of_width(size), (None, None, None), block_dim(knobs))
        return analysis.check(launch, is_tunable=True)

    need = find_need(workload, lambda need: lookup.knobs(query._replace(need=need)), shortfalls_of)
    return lookup.policy(query._replace(need=need))


def _analysis_of(kernel: object) -> Analysis:
    function = kernel.py_func  # type: ignore[attr-defined]
    return analyse(function, frontends.of(kernel).ir_package, needs_wrappers=False)
