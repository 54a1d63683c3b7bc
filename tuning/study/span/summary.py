"""What is said at the end of a span's study: its rule, and the bound that was measured."""

import math
import statistics
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace

from rich import box
from rich.console import RenderableType
from rich.table import Table

from coopbench.results.entries import SHAPE_KNOBS, Entry
from coopbench.results.regions import Region
from coopbench.results.rules import configuration_numbers
from coopbench.results.wording import counted
from coopbench.tuning.study.outcome import describe_failures, disturbance_warnings, failures_among
from coopbench.tuning.study.summary import WIDTH, knobs_text

from .outcome import SpanOutcome

# A longer rule is summed up.
_MOST_REGIONS = 20
# A configuration's text starts with these.
_SHAPE_NAMES = *SHAPE_KNOBS, "threads_per_program", "blocks_per_cluster"


def span_notes(outcome: SpanOutcome) -> list[str]:
    count = len({trial.key for trial in outcome.trials})
    notes = [f"{counted(count, 'configuration')} in {counted(len(outcome.trials), 'timing')}"]
    if outcome.resumed:
        notes[0] += f", {outcome.resumed} of the configurations from an earlier run"
    if failures := failures_among(outcome.trials):
        rejected = sum(map(len, failures))
        notes.append(f"{rejected} were rejected. The commonest cause, {describe_failures(failures[0])}")
    return [*notes, *disturbance_warnings(outcome.trials), *outcome.notes]


def span_summary(outcome: SpanOutcome) -> list[RenderableType]:
    results = outcome.results
    served = [each for each in results if each.configuration]
    kept = counted(len({each.configuration for each in served}), "configuration")
    sentences = [
        f"{outcome.name} on {outcome.study.gpu}: {kept} in {counted(outcome.kernel_count, 'compiled kernel')}, for "
        f"{len(served)} of the {counted(len(results), 'shape')} that were timed."
    ]
    if len(served) < len(results):
        sentences.append("The others run as before.")
    if losses := [each.withdrawn for each in results if each.withdrawn]:
        worst = "failed" if max(losses) == math.inf else f"was slower by up to {max(losses) - 1:.0%}"
        sentences.append(
            f"At {counted(len(losses), 'shape')} the rule {worst}, so it was withdrawn around those. "
            "The times are from after that."
        )
    rule = outcome.entries if served and outcome.entries[0].region else []
    if len(rule) > _MOST_REGIONS:
        sentences.append(
            f"Each line bounds one configuration's regions. `coopbench policy show` lists all {len(rule)}."
        )
        rule = _by_configuration(rule)
    return [textwrap.fill(" ".join(sentences), WIDTH), *([rule_table(rule)] if rule else []), _bound(outcome)]


def _by_configuration(rule: Sequence[Entry]) -> list[Entry]:
    """For each, an entry with the bounds of its regions, and the mean of their gains."""
    groups: dict[int, list[Entry]] = {}
    for entry, number in zip(rule, configuration_numbers(rule), strict=True):
        groups.setdefault(number, []).append(entry)
    merged = []
    for entries in groups.values():
        bounds = zip(*(entry.region for entry in entries if entry.region), strict=True)
        region = Region._make(pick(values) for pick, values in zip((min, max) * 3, bounds, strict=True))
        gains = [entry.gain_over_previous for entry in entries if entry.gain_over_previous]
        gain = statistics.geometric_mean(gains) if gains else None
        merged.append(replace(entries[0].serving(region), gain_over_previous=gain))
    return merged


def rule_table(rule: Sequence[Entry], is_shown: Callable[[Entry], bool] = lambda entry: True) -> Table:
    """Each configuration's knobs stand beside its first region, as far as they differ from the caption's."""
    names = dict.fromkeys(name for entry in rule for name in entry.knobs if name not in _SHAPE_NAMES)
    usual = {name: statistics.mode(entry.knobs[name] for entry in rule if name in entry.knobs) for name in names}
    caption = "Unless a line says otherwise: " + " ".join(f"{name}={value}" for name, value in usual.items())
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, caption=caption if usual else None)
    for heading in ("Aligned\nto", "Rows", "Width", "Gain"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Configuration", overflow="fold")
    seen: set[int] = set()
    for entry, number in zip(rule, configuration_numbers(rule), strict=True):
        if not (entry.region and is_shown(entry)):
            continue
        widths, rows, alignments = entry.region.texts()
        gain = f"{entry.gain_over_previous:.2f}×" if entry.gain_over_previous else "-"
        knobs = "" if number in seen else f": {knobs_text(entry.knobs, usual)}"
        table.add_row(alignments, rows, widths, gain, f"{number}{knobs}")
        seen.add(number)
    return table


def _bound(outcome: SpanOutcome) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("Shapes")
    for heading in (
        "Count",
        "Gain over before\n(mean)",
        "\n(least)",
        "Time over the best\ncandidate's (mean)",
        "\n(most)",
    ):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, is_held_out in (("Seen by the choice", False), ("Held out", True)):
        if results := [each for each in outcome.results if each.is_held_out == is_held_out]:
            gains = [each.before_ms / each.time_ms for each in results]
            losses = [each.time_ms / each.best_ms for each in results]
            figures = statistics.geometric_mean(gains), min(gains), statistics.geometric_mean(losses), max(losses)
            table.add_row(name, str(len(results)), *(f"{each:.2f}×" for each in figures))
    return table
