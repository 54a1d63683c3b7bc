"""`coopbench tune`."""

import functools
import importlib.util
import logging
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coopbench.primitives.machine.targets import NoGpuError, Target, all_gpus, current_gpu, find_target, parse_target
from coopbench.tuning.search.effort import EFFORTS, Settings
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER, SAMPLERS
from coopbench.workloads.kernels import CUB_WORKLOADS, PAIR_SORTS

from . import spans
from .sources import DEFAULT_HELP, HELP, list_studies

if TYPE_CHECKING:
    from coopbench.tuning.study.fleet import Fleet


def tune(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(help=f"Any of {HELP}, or for a step as cb.tune takes it.", show_default=DEFAULT_HELP),
    ] = None,
    over: Annotated[
        list[str] | None,
        typer.Option(
            help="An axis of a step, as in width=32..4096, width=32..4096:8 or rows=1,64. May be repeated.",
            metavar="AXIS=VALUES",
        ),
    ] = None,
    calls: Annotated[
        Path | None,
        typer.Option(help="Tune for the calls in a file that COOPBENCH_RECORD wrote.", metavar="FILE"),
    ] = None,
    arch: Annotated[
        str | None,
        typer.Option(
            help="An architecture such as sm_80, or a card such as L4. Without such a GPU the result is an estimate.",
            show_default="this GPU",
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(help="An item type. May be repeated.", show_default="int32 and float32, or your kernel's"),
    ] = None,
    value_dtype: Annotated[
        list[str] | None,
        typer.Option(help="Tune sorts of pairs with values of this type. May be repeated.", show_default="keys alone"),
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(
            help="Items in a tile, an operation's row width, or your kernel's size. May be repeated, or be one span "
            "such as 32..4096.",
            show_default="2048 for sorts, else searched; or your kernel's",
        ),
    ] = None,
    max_kernels: Annotated[
        int | None,
        typer.Option(min=1, help="The most configurations in a rule.", show_default="16, or any count for --calls"),
    ] = None,
    effort: Annotated[str, typer.Option(help=f"How long to search: {', '.join(EFFORTS)}.")] = "default",
    trials: Annotated[int | None, typer.Option(min=1, help="Trials for each study. Overrides --effort.")] = None,
    time_budget: Annotated[
        float | None, typer.Option(help="Seconds for each study, or for all of --calls or a span. Overrides --effort.")
    ] = None,
    sampler: Annotated[str, typer.Option(help=f"One of {', '.join(SAMPLERS)}.")] = DEFAULT_SAMPLER,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start anew, rather than go on from an earlier run.")] = False,
    require_gpu: Annotated[bool, typer.Option("--require-gpu", help="Fail rather than estimate.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Processes that build candidates.", show_default="one a core"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the search.")] = 0,
    devices: Annotated[
        str | None,
        typer.Option(
            help="Spread the studies over this machine's GPUs: all, or a list such as 0,2.", show_default="one"
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="A Dask scheduler's address. Its workers build and time.", metavar="ADDRESS")
    ] = None,
    storage: Annotated[
        str | None,
        typer.Option(help="Keep the Optuna studies in a database, as postgresql://user@host/name.", metavar="URL"),
    ] = None,
) -> None:
    """Search for the fastest knobs, and store them in the table that later lookups use."""
    from coopbench.tuning.study.running import run_studies

    settings = Settings(
        effort=effort, trials=trials, time_budget=time_budget, sampler=sampler, seed=seed, fresh=fresh, storage=storage
    )
    if calls and (workloads or dtype or value_dtype or size or over):
        raise ValueError(
            "--calls says what to tune, so it takes no workload, --dtype, --size or --over. Leave those out."
        )
    if scheduler is not None and devices is not None:
        raise ValueError("--devices is for this machine, and --scheduler uses all of its workers' GPUs. Give one.")
    axes = spans.parse_axes([*(over or ()), *([f"size={','.join(size)}"] if size else ())])
    open_fleet = functools.partial(_fleet, arch, devices, scheduler, jobs, storage, require_gpu=require_gpu)
    if calls:
        from coopbench.calls.tuning import tune_calls

        tune_calls(calls, open_fleet(has_calls=True), settings, max_kernels)
        return

    names = list(workloads or ())
    if any(".py" in name for name in names):
        from coopbench.calls.steps import Command

        given = {name: value for name, value in asdict(settings).items() if value != getattr(Settings(), name)}
        given |= {"max_kernels": max_kernels} if max_kernels else {}
        command = Command(functools.partial(open_fleet, has_calls=True), given)
        if not (names := [name for name in names if not spans.run_declared(name, axes, command)]):
            return
    spans.check_axes_of_workloads(axes)
    is_span = "rows" in axes or isinstance(axes.get("size"), range)
    if not is_span:
        studies = list_studies(names, dtype, axes.get("size"), value_dtypes=value_dtype)
        fleet = open_fleet(has_calls=False)
    else:
        fleet = open_fleet(has_calls=False)
        # With no GPU nothing can be timed, so a few sizes of the span each get an estimate.
        is_timed = all(card.gpu for card in fleet.cards) and not value_dtype
        if ruled := [name for name in names if is_timed and spans.has_calls_of_any_size(name)]:
            spans.tune_over_sizes(ruled, dtype or (), axes, fleet, settings, max_kernels)
            if not (names := [name for name in names if name not in ruled]):
                return
            fleet = open_fleet(has_calls=False)
        studies = [
            study
            for name in names or (PAIR_SORTS if value_dtype else CUB_WORKLOADS)
            for study in list_studies([name], dtype, spans.single_sizes(name, axes["size"]), value_dtypes=value_dtype)
        ]
    if not all(card.arch.has_clusters for card in fleet.cards):
        # A GPU with no clusters never runs such a kernel. Named alone, it is refused with the reason.
        studies = [study for study in studies if not study[0].needs_clusters] or studies
    run_studies(studies, fleet, settings)


def _fleet(
    arch: str | None,
    devices: str | None,
    scheduler: str | None,
    jobs: int | None,
    storage: str | None,
    *,
    require_gpu: bool,
    has_calls: bool,
) -> "Fleet":
    from coopbench.tuning.study.fleet import Fleet

    if storage is not None:
        from coopbench.tuning.study.optuna_storage import database

        database(storage)
    if scheduler is not None:
        return _cluster(scheduler, arch, jobs, require_gpu or has_calls)
    return Fleet([_target(arch, require_gpu, has_calls=has_calls)] if devices is None else _cards(devices, arch), jobs)


def _cards(devices: str, arch: str | None) -> list[Target]:
    names = [name.strip() for name in devices.lower().split(",")]
    if names != ["all"] and not all(re.fullmatch(r"[0-9]{1,4}", name) for name in names):
        raise ValueError(f"--devices {devices!r} is not valid. Use all, or GPUs' numbers, such as 0,2.")
    try:
        usable = {card.ordinal: card for card in all_gpus()}
    except NoGpuError as error:
        raise RuntimeError(f"--devices needs a GPU, but {error}.") from None
    wanted = usable if names == ["all"] else dict.fromkeys(map(int, names))
    cards = [usable[n] for n in wanted if n in usable and (not arch or parse_target(arch).is_met_by(usable[n]))]
    if not cards or (names != ["all"] and len(cards) < len(wanted)):
        here = ", ".join(f"{n} ({card.gpu}, {card.arch})" for n, card in usable.items()) or "none"
        raise ValueError(f"--devices {devices} does not name {arch or 'usable'} GPUs. This machine has {here}.")
    return cards


def _cluster(address: str, arch: str | None, jobs: int | None, require_gpu: bool) -> "Fleet":
    if not importlib.util.find_spec("distributed"):
        raise RuntimeError('--scheduler needs Dask. Install coopbench with ".[dask]".')
    from coopbench.tuning.cluster.client import DaskFleet

    # Dask logs tracebacks when the scheduler goes away, and the command says so in a line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    return DaskFleet(address, parse_target(arch) if arch else None, jobs, require_gpu=require_gpu)


def _target(arch: str | None, require_gpu: bool, *, has_calls: bool) -> Target:
    target = find_target(arch)
    if target and (target.gpu or not (require_gpu or has_calls)):
        return target
    try:
        gpu = current_gpu()
        reason = f"this machine's GPU is {gpu.gpu} ({gpu.arch})"
    except NoGpuError as error:
        reason = str(error)
    wanted = f"an {target.name} GPU" if target else "a GPU"
    if has_calls:
        raise RuntimeError(f"real calls are timed themselves, so that needs {wanted}, but {reason}. Run it on one.")
    if require_gpu:
        raise RuntimeError(f"--require-gpu needs {wanted}, but {reason}. Drop it to get an estimate for --arch.")
    raise RuntimeError(
        f"there is no GPU to measure on ({reason}). Name a target to estimate for, such as --arch sm_80."
    )
