"""`coopbench build`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from coopbench.calls.kernel_files import HELP
from coopbench.primitives.machine.targets import Arch, Target, find_target, parse_target
from coopbench.results.wording import counted

_MOST_SHOWN = 20


def build(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(
            help=f"Any of {HELP}. An operation is built for every shape.", show_default="ops.*, unless there is --calls"
        ),
    ] = None,
    calls: Annotated[
        Path | None,
        typer.Option(
            help="A file that COOPBENCH_RECORD wrote. The files that define its kernels and operators are run.",
            metavar="FILE",
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(help="An item type for the workloads. May be repeated.", show_default="float32, or your kernel's"),
    ] = None,
    arch: Annotated[
        list[str] | None,
        typer.Option(
            help="Build for every card of an architecture, such as sm_90, or for one such as L4. May be repeated.",
            show_default="this GPU alone",
        ),
    ] = None,
    all_axes: Annotated[
        bool, typer.Option("--all-axes", help="Build the operations along every axis, and not only the last.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=256, help="Processes that build.", show_default="one a core")
    ] = None,
) -> None:
    """Compile kernels ahead of time into the cache, which may then be read-only. No GPU is needed."""
    from coopbench.calls.building.orders import parse_order
    from coopbench.calls.building.running import build_order
    from coopbench.primitives.build.cache import built_dir
    from coopbench.tuning.workers.builders import default_jobs

    started = time.monotonic()
    order = parse_order(workloads or [], dtype or [], calls, all_axes=all_axes)
    targets = _targets(arch or [])
    log = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=log, transient=True, disable=not log.is_terminal) as bars:
        bar = bars.add_task("starting", total=None)

        def show_progress(card: Target, stage: str, done: int, total: int) -> None:
            model = card.gpu or f"{card.arch} cards with no table"
            bars.update(bar, description=f"{stage} for {model}", completed=done, total=total)
            if stage == "building" and not done:
                log.print(f"Building {counted(total, 'kernel')} for {model}.")

        report = build_order(order, targets, jobs or default_jobs(), show_progress)
    for label, lines in (("warning", list(report.notes)), ("failed", list(report.failures))):
        for line in lines[:_MOST_SHOWN]:
            log.print(f"{label}: {line}")
        if len(lines) > _MOST_SHOWN:
            log.print(f"{label}: and {len(lines) - _MOST_SHOWN:,} more")
    megabytes = sum(path.stat().st_size for path in built_dir().iterdir()) / 1e6
    print(
        f"{counted(len(report.kernels), 'kernel')}, {sum(report.kernels.values()):,} of them compiled now, "
        f"in {time.monotonic() - started:.0f} s.\nCache: {built_dir().parent}, with {megabytes:.1f} MB built ahead"
    )
    if report.failures:
        raise RuntimeError("some kernels could not be built. The others are in the cache.")


def _targets(spellings: list[str]) -> list[Target]:
    asked: list[Target | None] = [parse_target(spelling) for spelling in spellings] or [find_target()]
    targets = []
    for target in asked:
        if target is None:
            raise RuntimeError("there is no GPU here to build for. Name an architecture, such as --arch sm_90.")
        # A call builds for its card's plain architecture, and never for one such as sm_90a.
        arch = Arch(target.arch.number)
        if target.absent_card:
            targets += [Target(arch, name) for name in target.absent_card.driver_names]
        else:
            targets.append(target if target.gpu else Target(arch))
    return list(dict.fromkeys(targets))
