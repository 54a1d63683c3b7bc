"""What a study of a real call adds: it decides which other calls its winner may serve."""

from collections.abc import Sequence

from coopbench.results.records import Trial
from coopbench.tuning.workload.tile_workload import TileWorkload
from coopbench.tuning.workload.workload import Workload

ATOMICS_WARNING = "warning: the answer seems to depend on the order of atomic updates"


def depends_on_atomics(workload: Workload, trials: Sequence[Trial]) -> bool:
    """Whether a tile kernel's answer changed with their order. Knobs that were right may then not be on other data."""
    is_any_wrong = any(trial.status == "wrong_output" for trial in trials)
    return is_any_wrong and isinstance(workload, TileWorkload) and workload.sees_order_of_atomics


def serves_only_as_checked(workload: Workload, trials: Sequence[Trial]) -> bool:
    """Whether a winner may be wrong for other arguments. A wrong candidate shows that the knobs change the answer."""
    if workload.code:
        # An operation has a kernel for each of its sizes.
        return workload.call is not None
    return not workload.collective and any(trial.status in ("wrong_output", "run_failed") for trial in trials)
