"""Runs the studies that a kernel's `tune` or `tune_on` asks for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from coopbench.primitives.machine.targets import NoGpuError, current_gpu
from coopbench.primitives.runtime.captures import refuse_capture
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.tuning.search.effort import Settings

if TYPE_CHECKING:
    from coopbench.tuning.study.fleet import Fleet, Job


def refuse_simulator(runtime: Runtime, name: str) -> None:
    if runtime.is_simulated:
        raise RuntimeError(f"tuning {name} needs a GPU, and this is the simulator. Unset NUMBA_ENABLE_CUDASIM.")


def tune_here(
    runtime: Runtime, jobs: Sequence["Job"], settings: Settings, builders: int | None, gpu: int | None
) -> None:
    from coopbench.tuning.study.running import run_studies

    run_studies(jobs, fleet_here(runtime, jobs[0][0].name, builders, gpu), settings)


def fleet_here(runtime: Runtime, name: str, builders: int | None, gpu: int | None) -> "Fleet":
    """To tune what has that name. `gpu` is the card's number. By default it is the current one."""
    from coopbench.tuning.study.fleet import Fleet

    try:
        card = current_gpu() if gpu is None else runtime.device(gpu).target
    except NoGpuError as error:
        raise RuntimeError(f"tuning {name} needs a GPU, but {error}.") from None
    refuse_capture(runtime.driver)
    # The candidates run in another process, which cannot use what this one's libraries have cached.
    runtime.release_cached_memory(card.ordinal)
    return Fleet([card], builders)
