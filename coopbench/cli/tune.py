"""`coopbench tune`."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ..primitives.dtypes import parse_dtype
from ..primitives.knobs import ITEMS, THREADS, tile_size
from ..primitives.policies import all_knobs, default_policy
from ..primitives.targets import NoGpuError, Target, current_gpu, find_target
from ..results import paths
from ..results.records import Trial
from ..tuning.tuner import Outcome, Tuner, Winner
from ..workloads import TUNABLE, WORKLOADS, find_workload

_DTYPES = ("int32", "float32")


def tune(
    workloads: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(WORKLOADS)}.", show_default="all")
    ] = None,
    arch: Annotated[
        str | None,
        typer.Option(
            help="The target, such as sm_80. Without such a GPU the result is an estimate.",
            show_default="this GPU",
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(help="An item type. May be repeated.", show_default=" and ".join(_DTYPES)),
    ] = None,
    size: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Items in a tile. May be repeated.", show_default="2048 for sorts, else searched"),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(min=1, help="Configurations for each study.", show_default="200, or 12 for an estimate"),
    ] = None,
    require_gpu: Annotated[bool, typer.Option("--require-gpu", help="Fail rather than estimate.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Processes that build candidates.", show_default="one a core"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the search.")] = 0,
) -> None:
    """Search for the fastest knobs, and store them in the table that the wrappers use by default."""
    chosen = [find_workload(name) for name in dict.fromkeys(workloads or WORKLOADS)]
    dtypes = dict.fromkeys(parse_dtype(name) for name in dtype or _DTYPES)
    if odd := [item for item in dtypes if item.name not in TUNABLE]:
        raise ValueError(
            f"the workloads cannot tune {odd[0]}. It uses the table of an integer of its width: tune that."
        )
    sizes: list[int | None] = [*dict.fromkeys(size)] if size else [None]
    target = _target(arch, require_gpu)
    studies = list(itertools.product(chosen, dtypes, sizes))
    for workload, item_type, tile in studies:
        # A size that cannot work is refused before any study starts.
        default_policy(workload.primitive(item_type), tile, target.arch)

    out, log = Console(markup=False, highlight=False), Console(stderr=True, markup=False, highlight=False)
    if target.gpu:
        log.print(f"Measuring on {target.gpu} ({target.arch}).")
    else:
        log.print(f"No {target.arch.name} GPU here: candidates are built but not timed, and results are estimated.")
    outcomes = []
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Tuner(target, jobs=jobs, seed=seed) as tuner:
        for workload, item_type, tile in studies:
            with Progress(*columns, console=log) as bar:
                bar.add_task(f"{workload.name} {item_type} {tile or ''}".ljust(24), total=None)

                def advance(trial: Trial, total: int, bar: Progress = bar) -> None:
                    bar.update(bar.task_ids[0], advance=1, total=total)

                outcomes.append(tuner.tune(workload, item_type, size=tile, trials=trials, progress=advance))
            for status, count in Counter(t.status for t in outcomes[-1].trials if t.status != "ok").items():
                log.print(f"  {count} × {status}; the reasons are in {outcomes[-1].records}", soft_wrap=True)
    if not out.is_terminal:
        out.width = 200
    out.print(_summary(outcomes, target))
    out.print(f"Table: {outcomes[-1].table}\nTrial records: {paths.trials_dir()}", soft_wrap=True)


def _target(arch: str | None, require_gpu: bool) -> Target:
    target = find_target(arch)
    if target and (target.gpu or not require_gpu):
        return target
    try:
        gpu = current_gpu()
        reason = f"this machine's GPU is {gpu.gpu} ({gpu.arch})"
    except NoGpuError as error:
        reason = str(error)
    if require_gpu:
        wanted = f"an {target.arch.name} GPU" if target else "a GPU"
        raise RuntimeError(f"--require-gpu needs {wanted}, but {reason}. Drop it to get an estimate for --arch.")
    raise RuntimeError(
        f"there is no GPU to measure on ({reason}). Name a target to estimate for, such as --arch sm_80."
    )


def _summary(outcomes: Sequence[Outcome], target: Target) -> Table:
    title = f"Measured on {target.gpu}" if target.gpu else f"Winners for {target.arch.name}: estimated, not timed"
    figures = ("Time (ms)", "Gain over CUB's defaults", "Share of bandwidth")
    table = Table("Workload", "Dtype", "Tile", "Winner", title=title, box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in figures if target.gpu else ("Regs", "Shared bytes", "Spill bytes", "Occupancy", "Source"):
        table.add_column(heading, justify="right", overflow="fold")
    table.columns[3].overflow = "fold"
    for outcome in outcomes:
        problem = outcome.study.problem
        knobs = all_knobs(find_workload(problem.workload).primitive(problem.dtype))
        for winner in outcome.winners:
            found = winner.trial.knobs
            changed = [
                f"{k.name}={found[k.name]}" for k in knobs if k not in (THREADS, ITEMS) and found[k.name] != k.default
            ]
            table.add_row(
                problem.workload,
                problem.dtype,
                str(winner.size or f"free ({tile_size(found)})"),
                " ".join([f"{found[THREADS.name]} × {found[ITEMS.name]}", *changed]),
                *_figures(winner),
            )
    return table


def _figures(winner: Winner) -> list[str]:
    trial = winner.trial
    if trial.time_ms is None:
        return [
            str(trial.registers),
            str(trial.shared_bytes),
            str(trial.spill_bytes),
            f"{trial.occupancy:.0%}",
            "estimated",
        ]
    return [
        f"{trial.time_ms:.4f}",
        f"{winner.gain:.2f}×" if winner.gain else "-",
        f"{winner.bandwidth_share:.0%}",
    ]
