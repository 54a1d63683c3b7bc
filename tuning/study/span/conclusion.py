"""Ends the study of a span: its rule goes into a table, and its measured bound into the records."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from coopbench.results.benchmark_records import AFTER, BEFORE, BEST, problem_at, recordable_point, save_point
from coopbench.results.entries import Entry, Key, key_of
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.results.regions import Region
from coopbench.results.rules import configuration_numbers, rules_in
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.outcome import entry_of, speed_up, store_winners
from coopbench.tuning.study.real_calls import ATOMICS_WARNING, depends_on_atomics, serves_only_as_checked
from coopbench.tuning.study.trial_log import open_mirror
from coopbench.tuning.workload.span import Span
from coopbench.tuning.workload.tile_workload import TileWorkload

from .choice import Conclusion
from .outcome import ShapeResult, SpanOutcome
from .sampled_shape import SampledShape


def conclude(
    span: Span,
    shapes: Sequence[SampledShape],
    conclusion: Conclusion,
    settings: Settings,
    resumed: int,
    notes: Sequence[str],
) -> SpanOutcome:
    workload = shapes[0].workload
    trials = [trial for shape in shapes for trial in shape.trials.values()]
    served = {shape: _with_gain(shape, knobs) for shape, knobs in conclusion.given.items() if knobs}
    notes = [
        *notes,
        *(
            f"{shape.workload.call.description} is left as it was: {shape.fault}"
            for shape in shapes
            if shape.fault and shape.workload.call
        ),
    ]
    if depends_on_atomics(workload, trials):
        notes.append(f"{ATOMICS_WARNING}, so no rule is stored")
        served = {}
    # The knobs of operations and tile kernels leave the answer as it is, whichever call they serve.
    if not (workload.code or isinstance(workload, TileWorkload)) and serves_only_as_checked(workload, trials):
        notes.append(
            "warning: some knobs change the answer, so the winners serve only the very calls that were checked"
        )
        entries = [
            replace(entry_of(shape.header, trial), only_as_checked=True, only_near=True)
            for shape, trial in served.items()
        ]
    else:
        entries = [_rules_entry(span, region, knobs, served) for region, knobs in conclusion.rule if served]
        entries = [entry for rule in rules_in(entries) for entry in rule]
    table = store_winners(workload, entries) if entries else None

    for shape, trial in served.items():
        shape.log.add(replace(trial, winner=True))
    numbers = dict(zip((key_of(entry.knobs) for entry in entries), configuration_numbers(entries), strict=True))
    results = [
        _save_result(span, shape, served.get(shape), numbers, conclusion.withdrawn.get(shape))
        for shape in conclusion.given
    ]
    _save_for_optuna(list(conclusion.given), settings)
    return SpanOutcome(
        name=span.name,
        study=next(iter(conclusion.given)).header,
        results=results,
        entries=entries,
        kernel_count=len({image for shape, trial in served.items() for image in shape.runner.images_of(trial)}),
        trials=trials,
        resumed=resumed,
        notes=notes,
        table=table,
    )


def _with_gain(shape: SampledShape, knobs: Knobs) -> Trial:
    trial = shape.finals[key_of(knobs)]
    return replace(trial, gain_over_previous=speed_up(trial, shape.before))


def _rules_entry(span: Span, region: Region, knobs: Knobs, served: Mapping[SampledShape, Trial]) -> Entry:
    """Its time is that of one shape with these knobs, and its gain the mean of any in its region."""
    shapes = [shape for shape, trial in served.items() if trial.knobs == knobs]
    inside = [shape for shape in shapes if region.holds(shape.place)]
    gains = [shape.before.cost / served[shape].cost for shape in inside]
    shape = (inside or shapes)[0]
    gain = round(statistics.geometric_mean(gains), 3) if gains else None
    entry = entry_of(shape.header, served[shape]).serving(region)
    return replace(entry, problem=span.problem, gain_over_previous=gain, example=shape.sample.example)


def _save_result(
    span: Span, shape: SampledShape, served: Trial | None, numbers: Mapping[Key, int], withdrawn: float | None
) -> ShapeResult:
    """To a report, each shape is a point of a benchmark of three entrants."""
    before = shape.before
    best = min((trial for trial in shape.finals.values() if trial.status == "ok"), key=lambda trial: trial.cost)
    reason = None if withdrawn is None else f"the rule was withdrawn here, where it {_loss(withdrawn)}"
    entrants = {BEFORE: before, AFTER: served or replace(before, knobs={}, reason=reason), BEST: best}
    point = recordable_point(shape.sample.point)
    header = shape.header
    study = replace(
        header,
        problem=problem_at(span.name, point, header.problem.dtype, header.problem.item_bytes),
        point=point or None,
        first_entrant=BEFORE,
        cache="warm" if header.latency else "cold",
    )
    save_point(study, [replace(trial, entrant=name, final=False, elapsed_s=None) for name, trial in entrants.items()])
    times = before.cost, (served or before).cost, best.cost
    return ShapeResult(
        shape.sample.point, shape.sample.is_held_out, *times, numbers[served.key] if served else None, withdrawn
    )


def _loss(ratio: float) -> str:
    return "failed" if ratio == math.inf else f"took {ratio:.2f} times as long as before"


def _save_for_optuna(shapes: Sequence[SampledShape], settings: Settings) -> None:
    """A trial for each configuration. Its value is the geometric mean of its times over the times before."""
    firsts = {key: trial for shape in reversed(shapes) for key, trial in shape.trials.items()}
    values: dict[str, dict[Any, None]] = {}
    for trial in firsts.values():
        for name, value in trial.knobs.items():
            values.setdefault(name, {})[value] = None
    distributions: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(list(each)) for name, each in values.items()
    }
    mirror = open_mirror(shapes[0].log.path.stem, shapes[0].header, distributions, settings.storage)
    for key, trial in firsts.items():
        ratios = [ratio for shape in shapes if (ratio := shape.ratios.get(key, math.inf)) < math.inf]
        mirror.add(Trial(knobs=trial.knobs, score=statistics.geometric_mean(ratios)) if ratios else trial)
    mirror.close()
