"""What a study of a real call adds: it decides which other calls its winner may serve, and protects those."""

from collections.abc import Sequence
from concurrent.futures import Future

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.knobs import ITEMS, THREADS, tile_size
from coopbench.primitives.targets import Target
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial

from .measure.cases import Case
from .measure.finals import clearly_beats
from .measure.gpu_runner import GpuRunner
from .measure.gpu_worker import GpuWorker
from .policy_choice import previous_knobs
from .space.builder import SpaceBuilder
from .workers.builders import Pool
from .workload import CHECKED_ITEMS, Workload

#: A recorded call keeps its knobs unless others are this many times as fast. A smaller gain on made-up data in
#: other memory may be a loss in the program.
LEAST_GAIN = 1.02
# A neighbour counts as slower from this many times its time.
_LEAST_LOSS = 1.005


def smallest_tile(space_builder: SpaceBuilder) -> Knobs | None:
    """A configuration to try, if only a trial can show whether the kernel needs a tile to hold its size."""
    if not _says_nothing_of_sizes(space_builder.workload, space_builder.size):
        return None
    return space_builder.nearest({THREADS.name: min(THREADS.searched), ITEMS.name: 1})


def serves_one_size(workload: Workload, size: int | None, trials: Sequence[Trial]) -> bool:
    """Whether a winner might be wrong at other sizes, because the kernel has needs that it does not state."""
    if workload.call is None or size is None:
        return False
    # An operation has a kernel for each of its sizes.
    if workload.code or any(trial.status in ("wrong_output", "run_failed") for trial in trials):
        return True
    passed = [trial for trial in trials if trial.status == "ok"]
    return _says_nothing_of_sizes(workload, size) and all(tile_size(trial.knobs) >= size for trial in passed)


def _says_nothing_of_sizes(workload: Workload, size: int | None) -> bool:
    return bool(workload.call and size) and not workload.constraints and "size" not in workload.make.names


def slowed_neighbour(
    neighbours: Sequence[tuple[Workload, int | None]],
    dtype: ItemType,
    winner: Knobs,
    target: Target,
    builders: Pool,
    gpu: GpuWorker,
) -> str | None:
    """The first of these calls that the winner would make slower or wrong, if any. The GPU's worker loses its data."""
    for workload, size in neighbours:
        assert workload.call
        space_builder = SpaceBuilder(workload, dtype, size, target.arch)
        configurations = previous_knobs(workload, dtype, size, target), space_builder.nearest(winner)
        if configurations[0] == configurations[1]:
            continue
        case = Case(workload, dtype, size, CHECKED_ITEMS)
        made = Future[Case]()
        made.set_result(case)
        before, after = GpuRunner(space_builder, case, made, target, builders, gpu).compare(configurations)
        if before.status != "ok" or after.status != "ok":
            return workload.call.description
        if after.cost > before.cost * _LEAST_LOSS and clearly_beats(before, after):
            return workload.call.description
    return None
