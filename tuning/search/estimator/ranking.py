"""Scores a workload's configurations for a card that is not here.

Distances between configurations are in steps. A step is a doubling of a number, or another name for a choice.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.machine.gpu_models import Card
from coopbench.primitives.machine.targets import Arch, parse_arch
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.search.model import Sample, SlowdownModel, Values, knob_columns
from coopbench.tuning.search.prior import spread_over_shapes
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.configurations import Rows, Space

from .cub_policies import cubs_choice

# What each step costs, as a log slowdown: from the nearest configuration known to be good, and from CUB's choice.
_RISK_PER_STEP = 0.02
_CUB_PULL_PER_STEP = 0.02
# What it costs to have fewer threads resident, or more bytes spilled, by a factor of e.
_OCCUPANCY_COST = 0.15
_SPILL_COST = 0.03
_SMALL_SPILL_BYTES = 8
# A prefetch that runs further ahead than this share of the L2 cache may be evicted before its use, and read twice.
_PREFETCH_KNOB = "ahead_kib"
_MAX_PREFETCHED_SHARE = 0.25
_EVICTION_COST = 0.3

# How much slower than this a configuration is says little about the good ones.
_MAX_LOG_SLOWDOWN = 1.0
_GOOD_LOG_SLOWDOWN = 0.15
_MAX_GOOD_SAMPLES = 200
_LEADERS = 6
_RANDOM_CANDIDATES = 2000


class Estimator:
    """A score is a log slowdown to expect, with a margin for doubt. It orders configurations, and is not a time.

    Args:
        card: The card to estimate for, which has the architecture of `space_builder`.
        samples: The measurements of this workload, if there are any, and of the built-in ones.
    """

    is_empty = False

    def __init__(self, space_builder: SpaceBuilder, space: Space, card: Card, samples: Sequence[Sample]) -> None:
        self._space_builder = space_builder
        self._space = space
        self._card = card
        problem = space_builder.workload.problem(space_builder.dtype, space_builder.size)
        arch = space_builder.arch
        own = _of_nearest_arch([sample for sample in samples if sample.problem.is_like(problem)], arch)
        others = [sample for sample in samples if not sample.problem.is_like(problem)]
        self._model = SlowdownModel(space, space_builder.defaults, problem, None, _MAX_LOG_SLOWDOWN)
        if others:
            self._model.learn_from_others(others)
        if own:
            # With single samples for leaves, a configuration that was measured gets its own figure back.
            self._model.learn(own, samples_per_leaf=1)

        good = [sample for sample in own if sample.log_slowdown <= _GOOD_LOG_SLOWDOWN]
        good.sort(key=lambda sample: (_steps_between_problems(problem, sample.problem), sample.log_slowdown))
        self._good = good[:_MAX_GOOD_SAMPLES]
        self._good_columns = knob_columns([sample.trial for sample in self._good], space_builder.defaults)
        self._steps_to_problems = np.array([_steps_between_problems(problem, sample.problem) for sample in self._good])
        self._cubs_choice = cubs_choice(space_builder, arch)
        self._cubs_choice_where_measured = (
            cubs_choice(space_builder, parse_arch(self._good[0].study.arch)) if self._good else {}
        )

    def suggest(self, rows: Rows, count: int) -> list[int]:
        """Up to `count` of these rows to build: the best by its knobs, the nearest to CUB's choice, then the rest."""
        if not rows.size or count <= 0:
            return []
        workload = self._space_builder.workload
        starts = [self._cubs_choice, *(sample.trial.knobs for sample in self._good[:_LEADERS])]
        if workload.guess:
            starts.append(workload.guess(self._space_builder.dtype, self._space_builder.size))
        start_rows = [_nearest_row(self._space, rows, {**self._space_builder.defaults, **knobs}) for knobs in starts]
        # A large space is only sampled, so the starts and their neighbours are added.
        sample = np.random.default_rng(0).choice(rows, min(rows.size, _RANDOM_CANDIDATES), replace=False)
        neighbours = [rows[self._space.distances(self._space[row])[rows] <= 1] for row in set(start_rows)]
        candidates = np.unique(np.concatenate([sample, *neighbours]))
        ranked = candidates[np.argsort(self.predict_rows(candidates), kind="stable")].tolist()
        order = dict.fromkeys([ranked[0], start_rows[0], *ranked])
        return spread_over_shapes(self._space, list(order), count)

    def predict_rows(self, rows: Rows) -> NDArray[np.float64]:
        """The scores of rows of the space, from their knobs alone. A build can only raise them."""
        return self._scores(self._space.columns(rows))

    def predict_builds(self, trials: Sequence[Trial]) -> NDArray[np.float64]:
        """The scores of configurations, from their knobs and the resources that their builds use."""
        columns = knob_columns(trials, self._space_builder.defaults)
        nearest: Sequence[Sample | None] = [None] * len(trials)
        if self._good:
            nearest = [self._good[index] for index in self._steps_to_good(columns).argmin(axis=1)]
        arch = self._space_builder.arch
        costs = [_cost_of_build(trial, arch, like) for trial, like in zip(trials, nearest, strict=True)]
        scores: NDArray[np.float64] = self._scores(columns) + np.array(costs)
        return scores

    def _scores(self, columns: Mapping[str, Values]) -> NDArray[np.float64]:
        scores = self._model.predict(columns)
        if self._good:
            # Nothing is expected to beat what won where it was measured.
            scores = np.maximum(scores, 0) + _RISK_PER_STEP * self._steps_to_good(columns).min(axis=1)
        # The measurements already show how far CUB's choice is from the best. They leave only its change to follow.
        steps_where_measured = _steps_from(self._cubs_choice_where_measured, columns)
        scores += _CUB_PULL_PER_STEP * (_steps_from(self._cubs_choice, columns) - steps_where_measured)
        if _PREFETCH_KNOB in columns:
            scores += _EVICTION_COST * (columns[_PREFETCH_KNOB] > _MAX_PREFETCHED_SHARE * 1024 * self._card.l2_mib)
        return scores

    def _steps_to_good(self, columns: Mapping[str, Values]) -> NDArray[np.float64]:
        """A row for each configuration, and a column for each good sample."""
        steps = self._steps_to_problems
        for name, good_values in self._good_columns.items():
            values, codes = np.unique(columns[name], return_inverse=True)
            steps = steps + _steps_between(values[:, None], good_values)[codes]
        return steps


def _cost_of_build(trial: Trial, arch: Arch, like: Sample | None) -> float:
    """For the resident threads that a build has lost and the spills that it has gained, against one that was good."""
    spill_ratio = (_SMALL_SPILL_BYTES + (trial.spill_bytes or 0)) / _SMALL_SPILL_BYTES
    thread_ratio = 1.0
    if like and like.trial.occupancy and trial.occupancy:
        spill_ratio *= _SMALL_SPILL_BYTES / (_SMALL_SPILL_BYTES + (like.trial.spill_bytes or 0))
        threads_where_measured = like.trial.occupancy * parse_arch(like.study.arch).limits.threads
        thread_ratio = threads_where_measured / (trial.occupancy * arch.limits.threads)
    return _OCCUPANCY_COST * math.log(max(thread_ratio, 1)) + _SPILL_COST * math.log(max(spill_ratio, 1))


def _of_nearest_arch(samples: Sequence[Sample], arch: Arch) -> list[Sample]:
    """Where several architectures have measured a problem, only the nearest to the target's speaks for it."""
    gaps = [abs(parse_arch(sample.study.arch).number - arch.number) for sample in samples]
    least: dict[Problem, int] = {}
    for sample, gap in zip(samples, gaps, strict=True):
        least[sample.problem] = min(gap, least.get(sample.problem, gap))
    return [sample for sample, gap in zip(samples, gaps, strict=True) if gap == least[sample.problem]]


def _steps_between_problems(problem: Problem, other: Problem) -> float:
    steps = abs(math.log2(problem.item_bytes / other.item_bytes))
    pairs = (problem.size, other.size), (problem.rows, other.rows), (problem.value_bytes, other.value_bytes)
    for mine, theirs in pairs:
        if mine and theirs:
            steps += abs(math.log2(mine / theirs))
        elif mine != theirs:
            steps += 1
    if problem != other:
        steps += 0.5
    return steps


def _steps_between(values: Values, other: Any) -> NDArray[np.float64]:
    """From each of a knob's values to another. `other` may be an array that broadcasts."""
    differs: NDArray[np.float64] = (values != other).astype(float)
    if values.dtype.kind not in "iu":
        return differs
    has_sizes = (values > 0) & (other > 0)
    octaves = np.abs(np.log2(np.maximum(values, 1) / np.maximum(other, 1)))
    # A number that is near another can still be far slower, through bank conflicts or alignment.
    return np.where(has_sizes, np.maximum(octaves, differs / 2 + octaves / 2), differs)


def _steps_from(knobs: Knobs, columns: Mapping[str, Values]) -> NDArray[np.float64]:
    """For each configuration in `columns`. Only the knobs that both have count."""
    total = np.zeros(len(next(iter(columns.values()))))
    for name in sorted(knobs.keys() & columns.keys()):
        total += _steps_between(columns[name], knobs[name])
    return total


def _nearest_row(space: Space, rows: Rows, knobs: Knobs) -> int:
    """Each value's steps are worked out once, since a space may have millions of rows."""
    total = np.zeros(len(space), np.float32)
    for codes, (name, values) in zip(space.codes.T, space.parameters.items(), strict=True):
        if name in knobs:
            total += _steps_between(np.array(values), knobs[name]).astype(np.float32)[codes]
    return int(rows[np.argmin(total[rows])])
