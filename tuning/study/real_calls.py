"""What a study of a real call adds: it decides which other calls its winner may serve, and protects those."""

from collections.abc import Sequence

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.measure.finals import clearly_beats
from coopbench.tuning.measure.gpu_runner import GpuRunner
from coopbench.tuning.measure.runner import StudyContext, StudySpace
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.workload.workload import Workload

#: A recorded call keeps its knobs unless others are this many times as fast. A smaller gain on made-up data in
#: other memory may be a loss in the program.
LEAST_GAIN = 1.02
# A neighbour counts as slower from this many times its time.
_LEAST_LOSS = 1.005


def smallest_tile(space_builder: StudySpace) -> Knobs | None:
    """A configuration to try, since it is the likeliest to show a need that the kernel's code does not."""
    if isinstance(space_builder, TileSpace):
        return None
    workload = space_builder.workload
    if workload.call is None or workload.code or workload.constraints:
        return None
    return space_builder.nearest({THREADS.name: min(THREADS.searched), ITEMS.name: 1})


def serves_only_as_checked(workload: Workload, trials: Sequence[Trial]) -> bool:
    """Whether a winner may be wrong for other arguments. A wrong candidate shows that the knobs change the answer."""
    if workload.code:
        # An operation has a kernel for each of its sizes.
        return workload.call is not None
    return not workload.collective and any(trial.status in ("wrong_output", "run_failed") for trial in trials)


def slowed_neighbour(
    context: StudyContext, neighbours: Sequence[tuple[Workload, int | None]], dtype: ItemType, winner: Knobs
) -> str | None:
    """The first of these calls that the winner would make slower or wrong, if any. The GPU's worker loses its data."""
    for workload, size in neighbours:
        assert workload.call
        space_builder, case = context.space_and_case(workload, dtype, size)
        previous = context.looked_up(space_builder, size)
        proposed = space_builder.nearest(winner)
        if previous == proposed:
            continue
        before, after = GpuRunner(context, space_builder, case).compare([previous, proposed])
        if before.status != "ok" or after.status != "ok":
            return workload.call.description
        if after.cost > before.cost * _LEAST_LOSS and clearly_beats(before, after):
            return workload.call.description
    return None
