"""`coopbench policy`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from coopbench.primitives.machine.targets import Target, lookup_target
from coopbench.results import paths
from coopbench.results.entries import CallSize
from coopbench.results.policy import Policy
from coopbench.tuning.space.policy_choice import choose_policy

from . import tables
from .sources import HELP, find_workloads, sizes_for

app = typer.Typer(help="Inspect, merge and export policy tables.", no_args_is_help=True)
app.command("list")(tables.list_entries)
for command in (tables.diff, tables.merge, tables.export):
    app.command()(command)


@app.command()
def show(
    workload: Annotated[str, typer.Argument(help=f"One of {HELP}.")],
    dtype: Annotated[
        str | None, typer.Option(help="The item type.", show_default="int32, or your kernel's first")
    ] = None,
    arch: Annotated[
        str | None, typer.Option(help="An architecture such as sm_80, or a card such as L4.", show_default="this GPU")
    ] = None,
    size: Annotated[
        int | None, typer.Option(min=1, help="Items in a tile, an operation's row width, or your kernel's size.")
    ] = None,
    row_count: Annotated[
        int | None, typer.Option("--rows", min=1, help="The call's rows, which pick among the winners of real calls.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say which knobs a wrapper would use, where they come from, and why."""
    (found, *others), target = find_workloads(workload), lookup_target(arch)
    if others:
        raise ValueError(f"{workload!r} names several workloads. Use one, such as {found.name}.")
    item, _ = found.parse_problem(dtype, None)
    sizes = [size] if size else found.sizes
    if not (used := list(sizes_for(found, item, sizes) if found.code == "ops" else sizes)):
        raise ValueError(f"no call uses {found.name} for {item} in rows of that width. Try another of ops.*.")
    call = CallSize.of((row_count, size or used[0] or 1)) if row_count else None
    policy = choose_policy(found, item, used[0], target, call)
    if as_json:
        print(json.dumps({name: getattr(policy, name) for name in ("knobs", "source", "match", "arch", "table")}))
        return
    facts = {
        "target": _describe(target) if target else "none",
        "source": policy.source,
        "table": policy.table or "none",
        "why": _why(policy),
        "match": policy.match or "exact",
    }
    for rows in (facts, policy.knobs):
        width = max(map(len, rows))
        print("".join(f"{name:{width}}  {value}\n" for name, value in rows.items()))


def _describe(target: Target) -> str:
    absence = f"no {target.name} here" if target.absent_card else "no such GPU here"
    return f"{target.arch.name}, {target.gpu or absence}"


def _why(policy: Policy) -> str:
    if policy._entry is None or policy.table is None:
        return "no table has it, so these are CUB's defaults, or for a kernel of your own what its wrappers' tables say"
    entry = policy._entry
    whose = "the shipped" if Path(policy.table).parent == paths.SHIPPED_TABLES else "your"
    role = "the winner" if entry.winner else "the best entry near this shape"
    if entry.gpu:
        gain = f", {entry.gain}× as fast as CUB's defaults" if entry.gain else ""
        basis = f"{entry.time_ms} ms for {entry.items:,} items{gain}"
    else:
        basis = f"estimated, and not measured on this {'card' if entry.estimated_for else 'architecture'}"
    nearest = (
        "" if entry.arch == policy.arch else f"; no table for {policy.arch} applies, and {entry.arch} is the nearest"
    )
    return f"{role} in {whose} table for {entry.target} ({basis}){nearest}"
