"""Builds a configuration once, and times it at many shapes."""

import threading
from collections.abc import Sequence
from queue import SimpleQueue

from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.measure.runner import StudyContext

from .sampled_shape import SampledShape
from .serving import Serving

#: One configuration's trial at each of some shapes.
Trials = dict[SampledShape, Trial]


class SpanTimer:
    """Several threads use it at once. Each turn at a shape has a cost, so they share their turns."""

    def __init__(self, context: StudyContext, serving: Serving) -> None:
        self._builders = context.builders
        self._serving = serving
        self._waiting: SimpleQueue[Trials] = SimpleQueue()
        self._turn = threading.Lock()
        self._abandoned = threading.Event()
        #: It ended a turn, and so ends all who had a share in that.
        self._error: Exception | None = None

    def abandon(self) -> None:
        """Cut short all that is under way or to come."""
        self._abandoned.set()
        self._builders.interrupt()

    def build(self, knobs: Knobs, shapes: Sequence[SampledShape]) -> Trials:
        """If it fails its check, it is tried nowhere else, since a fault costs the GPU its data."""
        built = self._builders.build_each([(shape.runner.recipe, knobs) for shape in shapes], self._abandoned)
        trials = {shape: shape.runner.keep(each) for shape, each in zip(shapes, built, strict=True)}
        for shape in self._serving.to_check(shapes, knobs):
            is_worth_checking = trials[shape].status == "ok" and not self._abandoned.is_set()
            trial = shape.runner.verify(trials[shape]) if is_worth_checking else trials[shape]
            if trial.status != "ok":
                return {shape: trial}
        return trials

    def evaluate(self, knobs: Knobs, shapes: Sequence[SampledShape]) -> Trials:
        self._waiting.put(trials := self.build(knobs, shapes))
        with self._turn:
            if self._error:
                raise self._error
            try:
                self.time([self._waiting.get() for _ in range(self._waiting.qsize())])
            except Exception as error:
                self._error = error
                raise
        return trials

    def time(self, configurations: Sequence[Trials]) -> None:
        """Each of these built trials is replaced by its timing."""
        for shape in dict.fromkeys(shape for trials in configurations for shape in trials):
            if self._abandoned.is_set():
                return
            here = {trials[shape].key: trials for trials in configurations if shape in trials}
            for trial in shape.time_briefly([trials[shape] for trials in here.values()]):
                here[trial.key][shape] = trial
