"""`coopbench bench`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from coopbench.primitives.machine.targets import NoGpuError, current_gpu
from coopbench.results import paths
from coopbench.results.reasons import cause_of
from coopbench.results.records import MEMCPY

from .sources import DEFAULT_HELP, HELP, list_studies

if TYPE_CHECKING:
    from coopbench.benchmarking.race import RaceResult

# The peers count items in an int.
_MOST_ITEMS = 2**31 - 1


def bench(
    workloads: Annotated[list[str] | None, typer.Argument(help=f"Any of {HELP}.", show_default=DEFAULT_HELP)] = None,
    dtype: Annotated[
        list[str] | None, typer.Option(help="An item type. May be repeated.", show_default="those that tune covers")
    ] = None,
    size: Annotated[
        list[int] | None,
        typer.Option(
            min=1,
            help="Items in a tile, an operation's row width, or your kernel's size. May be repeated.",
            show_default="2048 for a tile, else those that tune covers",
        ),
    ] = None,
    peer: Annotated[
        list[str] | None,
        typer.Option(
            help="cub, torch, cupy or triton, or none. May be repeated.", show_default="all that are installed"
        ),
    ] = None,
    items: Annotated[
        int | None, typer.Option(min=1, max=_MOST_ITEMS, help="Items in all.", show_default="as the tuner times")
    ] = None,
    rounds: Annotated[int, typer.Option(min=3, max=10_000, help="Timed runs of each entrant.")] = 21,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each benchmark.")] = False,
) -> None:
    """Time tuned kernels beside CUB's default knobs, memcpy and other libraries, and save the records."""
    from coopbench.benchmarking.peers import PEERS
    from coopbench.benchmarking.race import run_benchmarks

    if unknown := [name for name in peer or () if name not in (*PEERS, "none")]:
        raise ValueError(f"{unknown[0]!r} is not a peer. Use {', '.join(PEERS)} or none.")
    asked = list_studies(workloads, dtype, size, whole_calls=True)
    try:
        target = current_gpu()
    except NoGpuError as error:
        raise RuntimeError(f"bench needs a GPU, but {error}. `coopbench report` shows the shipped figures.") from None
    is_right = True
    out = Console(markup=False, highlight=False, emoji=False)
    out.width = out.width if out.is_terminal else 200
    for result in run_benchmarks(asked, target, [name for name in PEERS if name in (peer or PEERS)], rounds, items):
        is_right &= result.trials[0].status == "ok"
        if as_json:
            trials = [{name: value for name, value in asdict(t).items() if value is not None} for t in result.trials]
            study = asdict(result.study) | {"problem": result.study.problem._asdict()}
            print(json.dumps(study | {"trials": trials, "absent": result.absent}), flush=True)
        else:
            out.print(_table(result))
            for note in _notes(result):
                out.print(f"  {note}", soft_wrap=True)
    if not as_json:
        out.print(f"\nRun {result.study.run}. Trial records: {paths.trials_dir()}", soft_wrap=True)
    if not is_right:
        raise RuntimeError("a tuned kernel gave a wrong output, so it was not timed.")


def _table(result: "RaceResult") -> Table:
    study = result.study
    ours = result.trials[0].time_ms
    size = f", size {study.problem.size:,}" if study.problem.size else ""
    title = f"{study.problem.workload}, {study.problem.dtype}{size}: {study.items:,} items on {study.gpu}"
    table = Table("Entrant", title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for heading in ("Time (ms)", "Noise", "Runs", "Share of memcpy", "Our speed-up"):
        table.add_column(heading, justify="right")
    for trial in result.trials:
        if time := trial.time_ms:
            share = (result.time_of(MEMCPY) or 0) / time
            figures = f"{time:.4f}", f"{trial.spread:.1%}", str(trial.samples), f"{share:.1%}"
            table.add_row(trial.entrant, *figures, f"{time / ours:.2f}×" if ours else "-")
    return table


def _notes(result: "RaceResult") -> list[str]:
    notes = [
        f"{trial.entrant}: {trial.status}: {cause_of(trial.reason)}" for trial in result.trials if trial.status != "ok"
    ]
    notes += [f"{name} did not run: {why}." for name, why in result.absent.items()]
    kinds = {trial.disturbance for trial in result.trials if trial.disturbance}
    return notes + [f"warning: the GPU was {kind}, so these times may be off." for kind in sorted(kinds)]
