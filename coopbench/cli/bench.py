"""`coopbench bench`."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, cast

import typer

from coopbench.calls.kernel_files import split_kernel_name
from coopbench.recording.user_code import run_script
from coopbench.results.records import CacheState

from .sources import DEFAULT_HELP, HELP, list_studies

# The peers count items in an int.
_MOST_ITEMS = 2**31 - 1


def bench(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(
            help=f"file.py:name for a function that calls cb.bench, or any of {HELP}.", show_default=DEFAULT_HELP
        ),
    ] = None,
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
    rounds: Annotated[
        int | None,
        typer.Option(min=3, max=10_000, help="Timed runs of each entrant.", show_default="until the medians settle"),
    ] = None,
    cache: Annotated[
        str | None,
        typer.Option(help="The L2 cache: cold or warm.", show_default="cold for a workload, else the benchmark's own"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each point.")] = False,
) -> None:
    """Run a benchmark that a file declares, or time a workload beside CUB's defaults, memcpy and other libraries."""
    from coopbench.benchmarking.api import Command, require_gpu
    from coopbench.benchmarking.peers import PEERS
    from coopbench.benchmarking.race import Rules

    if unknown := [name for name in peer or () if name not in (*PEERS, "none")]:
        raise ValueError(f"{unknown[0]!r} is not a peer. Use {', '.join(PEERS)} or none.")
    command = Command(rules=Rules(cast("CacheState | None", cache), rounds), as_json=as_json)
    with command.running():
        declared = {name: found for name in workloads or () if (found := _find_declared(name))}
        others = [name for name in workloads or () if name not in declared]
        asked = list_studies(others, dtype, size, whole_calls=True) if others or not declared else []
        if not asked and (dtype or size or peer or items):
            raise ValueError("--dtype, --size, --peer and --items are for workloads. A benchmark has its own `over=`.")
        target = require_gpu("bench")
        for name, run in declared.items():
            command.name = split_kernel_name(name)[1]
            run()
    if asked:
        from coopbench.benchmarking.workloads import run_workloads

        peers = [name for name in PEERS if name in (peer or PEERS)]
        for result in run_workloads(asked, target, peers, command.rules, command.run, items):
            command.keep(result)
            problem = result.study.problem
            of_size = f", size {problem.size:,}" if problem.size else ""
            command.show(f"{problem.workload}, {problem.dtype}{of_size}: {result.study.items:,} items", [result])
    if not command.results:
        raise ValueError(f"{' and '.join(declared)} did not call cb.bench. Name a function that does.")
    if not as_json:
        print(f"\nRun {command.run}. Trial records: {', '.join(map(str, command.folders))}")
    if failed := [result.trials[0] for result in command.results if result.trials[0].status != "ok"]:
        raise RuntimeError(f"the first entrant, {failed[0].entrant}, was wrong or failed, so it was not timed.")


def _find_declared(name: str) -> Callable[[], object] | None:
    """What runs the benchmark that `file.py:name` names. None for a workload or an autotuned kernel."""
    import pandas as pd

    from coopbench.kernels.autotune import Autotuned
    from coopbench.tile.kernel import TileKernel

    if ".py" not in name:
        return None
    file, attribute = split_kernel_name(name)
    path = Path(file).absolute()
    scope, error = run_script(path)
    found = scope.get(attribute)
    # The search for a kernel words the file's errors.
    if error or isinstance(found, Autotuned | TileKernel):
        return None
    if isinstance(found, pd.DataFrame):
        # The file called cb.bench at its top level, so that has run already.
        return lambda: None
    if _takes_no_arguments(found):
        return cast("Callable[[], object]", found)
    own = (key for key, value in scope.items() if getattr(value, "__globals__", scope) is scope and key[0] != "_")
    choices = [key for key in own if isinstance(scope[key], Autotuned) or _takes_no_arguments(scope[key])]
    advice = " or ".join(f"{file}:{key}" for key in choices) or "a function with no parameters that calls cb.bench"
    raise ValueError(f"{file} has no benchmark or autotuned kernel named {attribute!r}. Use {advice}.")


def _takes_no_arguments(value: Any) -> bool:
    if not isinstance(value, FunctionType | functools.partial):
        return False
    try:
        inspect.signature(value).bind()
    except TypeError:
        return False
    return True
