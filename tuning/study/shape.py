"""One shape of a study: a workload at one dtype and size, with its space, its data, and its runner."""

from collections.abc import Sequence

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.results.policy import Knobs
from coopbench.tuning.measure.estimate import EstimateRunner
from coopbench.tuning.measure.gpu_runner import GpuRunner
from coopbench.tuning.measure.interpreted import check_against_numpy
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.measure.uploaded_cases import Residents
from coopbench.tuning.search.advice import advise, advise_on_tiles
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.estimator.ranking import Estimator
from coopbench.tuning.search.prior import Prior, earlier_studies
from coopbench.tuning.search.samplers.base import Advice, warm_start_trials
from coopbench.tuning.space.configurations import Space
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.workload.call_arguments import describe_arguments
from coopbench.tuning.workload.tile_workload import TileWorkload
from coopbench.tuning.workload.workload import Workload

from .trial_log import TrialLog, study_identity


class Shape:
    """Making one starts the slow work: other threads make the inputs, and build the untuned call.

    The shapes of a span share their `residents`. With no GPU, the runner estimates.
    """

    def __init__(
        self,
        context: StudyContext,
        workload: Workload,
        dtype: ItemType,
        size: int | None,
        residents: Residents | None = None,
    ) -> None:
        self._context = context
        self.space_builder, self.case = context.space_and_case(workload, dtype, size)
        self.workload = workload = self.space_builder.workload
        self.problem = workload.problem(dtype, size)
        if not (workload.collective or workload.code or workload.call):
            # Inputs that a user makes up have the types of the calls that they stand for, but not the lengths.
            given = self.case.layout.arguments
            arguments = [given[name] for name in self.space_builder.parameters if name in given]
            self.problem = self.problem._replace(arguments=describe_arguments(arguments, with_lengths=False) or None)
        self.runner = (
            GpuRunner(context, self.space_builder, self.case, residents)
            if context.gpu
            else EstimateRunner(context, self.space_builder, self.case)
        )

    def open_log(self, method: object, settings: Settings) -> TrialLog:
        """It resumes an earlier study whose `method` was the same."""
        identity = study_identity(self.workload, self.problem, self.case, self._context.target, method)
        return TrialLog(self.workload.name, identity, settings)

    def smallest_tile(self) -> Knobs | None:
        """A configuration to try on a real call, since it is the likeliest to show a need that the code does not."""
        workload = self.workload
        if isinstance(workload, TileWorkload) or workload.call is None or workload.code or workload.constraints:
            return None
        return self.space_builder.nearest({THREADS.name: min(THREADS.searched), ITEMS.name: 1})

    def check_against_numpy(self) -> str | None:
        """Compare a tile kernel's untuned call with its interpretation. Gives a note for the user, if there is one."""
        if isinstance(self.workload, TileWorkload) and isinstance(self.runner, GpuRunner):
            return check_against_numpy(self.workload, self.case, self.runner.untuned_items)
        return None

    def advice(
        self, space: Space, log: TrialLog, max_trials: int, extra_tiles: Sequence[int] = (), *, learns: bool = True
    ) -> Advice:
        """For a sampler of that space. If it `learns`, its first guesses come from earlier studies."""
        builder, context = self.space_builder, self._context
        if isinstance(builder, TileSpace):
            return advise_on_tiles(builder, space, max_trials)
        prior: Prior | Estimator
        if isinstance(self.runner, EstimateRunner):
            # An estimate spends all its trials on guesses.
            prior, guess_count = self.runner.start_estimator(space), max_trials
        else:
            records = context.past_studies
            if records is None:
                records = earlier_studies(self.problem, but=log.path) if learns else []
            prior = Prior(space, builder.defaults, self.problem, context.target.gpu, records)
            guess_count = warm_start_trials(max_trials)
        return advise(builder, space, prior, extra_tiles, guess_count)
