"""The table of winners with which a tuning ends, and what their code shows. Both fit 100 columns."""

import textwrap
from collections.abc import Iterator, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.knobs import ITEMS, THREADS, tile_size
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.reasons import cause_of
from coopbench.results.records import Trial

from .outcome import Outcome

WIDTH = 100
# A winner with this share of the memory's bandwidth would gain little from wider accesses or more threads.
_SATURATED = 0.9

_MEASURED = ("Time\n(µs)", "Noise", "Gain\nover\nbefore", "Gain over\nCUB's\ndefaults", "Share of\nbandwidth")
_ESTIMATED = ("Regs", "Shared\nbytes", "Spill\nbytes", "Occupancy", "Source")


def summary(outcomes: Sequence[Outcome], target: Target) -> Table:
    title = f"Measured on {target.gpu}" if target.gpu else f"Winners for {target.name}: estimated, not timed"
    table = Table(title=title, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("Study and winner", overflow="fold")
    for heading in _MEASURED if target.gpu else _ESTIMATED:
        if any(outcome.starts_untuned for outcome in outcomes):
            heading = heading.replace("Gain over\nCUB's\ndefaults", "Gain\nover\nuntuned")
        table.add_column(heading, justify="right", no_wrap=True)
    for outcome in outcomes:
        for size, trial in outcome.winners.items():
            lines = Text.assemble(
                _study(outcome, size, trial), "\n", (knobs_text(trial.knobs, outcome.defaults), "dim")
            )
            table.add_row(lines, *_figures(outcome, trial))
    return table


def findings_lines(outcome: Outcome, *, names_study: bool) -> Iterator[str]:
    """What limits the occupancy of each winner's kernels, and their findings. The study's builders must be open."""
    for size, reporter in outcome.reporters.items():
        winner = outcome.winners[size]
        study = _study(outcome, size, winner)
        try:
            reports = reporter()
        except RuntimeError as error:
            yield from _wrapped(f"The code of {study} could not be read for findings: {cause_of(str(error))}")
            continue
        is_saturated = (_share_of_bandwidth(outcome, winner) or 0) >= _SATURATED
        needless = ("narrow_access", "occupancy") if is_saturated else ()
        for name, occupancy, all_findings in reports:
            findings = [each for each in all_findings if each.kind not in needless]
            if findings or occupancy.limits:
                yield from _wrapped(f"{name}{f' of {study}' if names_study else ''}: {occupancy}")
            for finding in findings:
                yield from _wrapped(finding.remedy if finding.kind == "occupancy" else str(finding), "  - ")


def _wrapped(text: str, bullet: str = "") -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=bullet, subsequent_indent="    ", break_on_hyphens=False)


def study_name(problem: Problem) -> str:
    """Such as ``radix_sort int32 with int64 2048``."""
    words = [problem.workload, problem.dtype]
    if problem.value_dtype:
        words += ["with", problem.value_dtype]
    if problem.size:
        words.append(str(problem.size))
    return " ".join(words)


def _study(outcome: Outcome, size: int | None, trial: Trial) -> str:
    problem = outcome.study.problem
    if outcome.study.call:
        return outcome.study.call
    name = study_name(problem._replace(size=size))
    if size:
        return name
    return f"{name} any size" if problem.code else f"{name} free ({tile_size(trial.knobs)})"


def knobs_text(knobs: Knobs, defaults: Knobs) -> str:
    """The block's shape, and the other knobs that differ from these defaults."""
    others = dict(knobs)
    shape = f"{others.pop(THREADS.name)} × {others.pop(ITEMS.name)}"
    # A tile kernel's program has a whole block, unless this says otherwise.
    defaults = {**defaults, "threads_per_program": knobs[THREADS.name], "blocks_per_cluster": 1}
    return " ".join([shape, *(f"{name}={value}" for name, value in others.items() if value != defaults.get(name))])


def _figures(outcome: Outcome, trial: Trial) -> list[str]:
    if trial.time_ms is None:
        resources = trial.registers, trial.shared_bytes, trial.spill_bytes
        return [*map(str, resources), f"{trial.occupancy:.0%}", "estimated"]
    gains = trial.gain_over_previous, outcome.gain(trial)
    share = _share_of_bandwidth(outcome, trial)
    return [
        f"{1000 * trial.time_ms:,.2f}",
        f"{trial.spread:.1%}",
        *(f"{gain:.2f}×" if gain else "-" for gain in gains),
        "-" if share is None else f"{share:.0%}",
    ]


def _share_of_bandwidth(outcome: Outcome, trial: Trial) -> float | None:
    study = outcome.study
    # A small call's data is in the cache, so its speed says nothing of the memory's.
    if trial.time_ms and study.bytes_moved and study.memcpy_gb_per_s and not study.latency:
        return study.bytes_moved / trial.time_ms / 1e6 / study.memcpy_gb_per_s
    return None
