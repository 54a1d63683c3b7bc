"""Has the builders read a winner's code for what is likely to make it slow."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.primitives.build.compiled import CompiledKernel
from coopbench.primitives.build.diagnosis.evidence import Finding
from coopbench.primitives.build.diagnosis.resources import Occupancy
from coopbench.primitives.runtime.launch_config import parse_shared_bytes
from coopbench.primitives.runtime.plan import Launch, Plan
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.measure.runner import StudyContext, StudySpace
from coopbench.tuning.workers import builders
from coopbench.tuning.workload.candidate import KernelCandidate, ProgramCandidate
from coopbench.tuning.workload.workload import names_for


class KernelReport(NamedTuple):
    """What the code of one of a winner's kernels shows."""

    name: str
    occupancy: Occupancy
    findings: Sequence[Finding]


class _ReportedProgram(NamedTuple):
    """What a builder gives back in place of a candidate's program."""

    plan: Plan
    reports: Sequence[KernelReport]


#: Gives a report for each kernel of one configuration, while the study's builders are open. It may raise RuntimeError.
Reporter = Callable[[], Sequence[KernelReport]]


def reporter_for(context: StudyContext, space: StudySpace, case: Case, knobs: Knobs) -> Reporter:
    """For the kernels that these knobs launch on the case. Nothing is built yet, and the case's arrays are not kept.

    Only the process that builds a kernel can read its code. So a builder is asked for a program, whose planner builds
    the real candidate and reports on it.
    """
    workload = space.workload
    problem = space.dtype, space.size, [case.layout], context.target
    shared_bytes = 0
    if workload.shared_bytes and not workload.program:
        offered = names_for(space.dtype, space.size, knobs) | case.arguments
        shared_bytes = parse_shared_bytes(workload.shared_bytes(offered), workload.name)
    # A block workload has no user's code, so its second link is saved unless it spills.
    planner: Any = functools.partial(
        _build_and_report, builders.Recipe.of(workload, *problem), shared_bytes, workload.collective is None
    )
    recipe = builders.Recipe.of(replace(workload, program=planner), *problem)
    return functools.partial(_ask, context.builders, recipe, knobs)


def _ask(pool: builders.Pool, recipe: builders.Recipe, knobs: Knobs) -> list[KernelReport]:
    trial, candidate = pool.build(recipe, knobs, threading.Event())
    if candidate is None:
        raise RuntimeError(trial.reason)
    programs: Sequence[Any] = candidate.programs if isinstance(candidate, ProgramCandidate) else ()
    return [report for _, program in programs for report in program.reports]


def _build_and_report(
    recipe: builders.Recipe, shared_bytes: int, has_users_code: bool, policy: Policy, *_: object
) -> _ReportedProgram:
    _trial, candidate = builders.build(recipe, policy.knobs)
    if isinstance(candidate, KernelCandidate):
        plan = Plan(recipe.target, 0)
        plan.launches.append(Launch(candidate.kernel, (1, 1, 1), candidate.block, (), shared_bytes))
    else:
        plan = candidate.programs[0][1].plan
    reports = []
    # A kernel that ships as PTX has no evidence to gather.
    for launch in {launch.kernel: launch for launch in plan.launches if launch.kernel.gather_evidence}.values():
        kernel = CompiledKernel(launch.kernel, recipe.target.arch, math.prod(launch.block), int(launch.shared_bytes))
        findings = kernel.findings if has_users_code or kernel.spill_bytes else ()
        reports.append(KernelReport(kernel.name, kernel.occupancy, findings))
    return _ReportedProgram(plan, reports)
