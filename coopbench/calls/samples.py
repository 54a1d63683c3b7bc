"""Makes samples of real calls, and gathers those that one rule would serve into a span."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.kernels.autotune import Autotuned
from coopbench.ops.core.operation import Operation
from coopbench.ops.core.rows import call_size_of
from coopbench.ops.core.whole_calls import WholeCallPlanner
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Scalar
from coopbench.results.entries import Problem
from coopbench.results.policy import Policy
from coopbench.results.rules import Position, position_of
from coopbench.results.wording import counted
from coopbench.tile.calls import TileCall
from coopbench.tile.kernel import TileKernel
from coopbench.tile.tuning import job_for
from coopbench.tuning.space.policy_choice import ChoosePolicy, choose_policy
from coopbench.tuning.study.fleet import Job
from coopbench.tuning.study.summary import study_name
from coopbench.tuning.workload.span import Sample, Span
from coopbench.tuning.workload.workload import ServedCalls, Workload

from .examples import example_of
from .loading import description_of
from .made_up_data import kernel_arguments, operation_arguments, views_of

MakeArguments = Callable[[], Mapping[str, Any]]

# For a call whose kernel no table has a time for: what any launch takes, and a large GPU's bandwidth.
_LAUNCH_MS = 0.002
_BYTES_PER_MS = 2e9


class Member(NamedTuple):
    """A call, as a sample of one of the kernels that it uses. `cost_ms` is a guess at its time in the program."""

    sample: Sample
    position: Position
    cost_ms: float
    size_bytes: int


class SpanJob(NamedTuple):
    """`cost_ms` is that of all its members."""

    job: Job
    cost_ms: float


class Sampler:
    """For calls on one target, by the tables as they are now."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._from_tables: ChoosePolicy = functools.cache(choose_policy)

    def members(self, call: Call, make_arguments: MakeArguments | None = None, **fields: Any) -> list[Member]:
        """None if the call is empty, or its kernels have no knobs. By default its data is made up.

        The `fields` are those of a `Sample`.
        """
        callee, views = call.callee, views_of(call)
        if not any(view.size for view in views):
            return []
        make_kernels = make_arguments or functools.partial(kernel_arguments, call)
        if isinstance(callee, Operation):
            make = make_arguments or functools.partial(operation_arguments, callee, call)
            jobs = list(self._of_operation(callee, call, make))
        elif isinstance(callee, TileKernel):
            assert isinstance(call, TileCall)
            jobs = [(job_for(callee._planner_now(), call, make_kernels), guessed_ms(call))]
        else:
            assert isinstance(callee, Autotuned)
            jobs = [(callee._job_for(call.arguments, make_kernels), guessed_ms(call))]
        members = []
        for (workload, dtype, size), cost_ms in jobs:
            assert workload.call
            position = position_of(workload.problem(dtype, size), size, workload.call.size)
            sample = Sample(workload=workload, dtype=dtype, size=size, example=example_of(call), **fields)
            members.append(Member(sample, position, cost_ms, bytes_of(call)))
        return members

    def _of_operation(self, operation: Operation, call: Call, make: MakeArguments) -> Iterator[tuple[Job, float]]:
        """A job for each policy that the call looks up. They share its cost equally."""
        looked_up: dict[Job, Policy] = {}

        def choose(workload: Workload, dtype: ItemType, size: int | None, *more: Any) -> Policy:
            policy = looked_up[workload, dtype, size] = self._from_tables(workload, dtype, size, *more)
            return policy

        replace(call, callee=replace(operation, choose_policy=choose)).plan(self._target)
        x = call["x"]
        stated = operation.as_stated(call).arguments
        options = {name: value for name, value in stated.items() if name not in operation.input_names}
        if isinstance(stated.get("count"), Scalar):
            # The call waits for its count, and has only the address of the case's array.
            options["count"] = None
        real_call = ServedCalls(description_of(call), call_size_of(x))
        for (workload, dtype, size), policy in looked_up.items():
            entry = policy._entry
            time_ms = max(entry.cost * int(x.size), _LAUNCH_MS) if entry and entry.time_ms else guessed_ms(call)
            program = WholeCallPlanner(operation, [workload.name], lambda size: options, call.overlaps)
            # The workload's own reference and tolerances are for its own inputs.
            whole_call = replace(workload, program=program, reference=None, rtol=None, atol=None)
            yield (whole_call.on_real_call(real_call, make), dtype, size), time_ms / len(looked_up)


def by_rule(members: Sequence[Member]) -> list[list[Member]]:
    """Those that one rule would serve, in their order."""
    groups: dict[Problem, list[Member]] = defaultdict(list)
    for member in members:
        groups[member.position.problem].append(member)
    return list(groups.values())


def span_jobs(groups: Sequence[Sequence[Member]], most_kernels: int) -> list[SpanJob]:
    """A study for each group, the costliest first."""
    jobs = []
    names = Counter[str]()
    for members in groups:
        first, (problem, _, width_bits), _, _ = members[0]
        names[name := study_name(problem)] += 1
        name += f" ({names[name]})" if names[name] > 1 else ""
        span = Span(
            name=name,
            problem=problem,
            samples=_with_distinct_points([member.sample for member in members]),
            places=[member.position.place for member in members],
            width_bits=width_bits,
            most_kernels=most_kernels,
        )
        call = first.workload.call._replace(description=f"{name} at {counted(len(members), 'shape')}", span=span)
        job = replace(first.workload, call=call), first.dtype, first.size
        jobs.append(SpanJob(job, sum(member.cost_ms for member in members)))
    return sorted(jobs, key=lambda each: each.cost_ms, reverse=True)


def _with_distinct_points(samples: Sequence[Sample]) -> list[Sample]:
    """If a kernel is called in several ways at one point, a further axis counts those."""
    counts = Counter[str]()
    numbered = []
    for sample in samples:
        counts[text := repr(sample.point)] += 1
        numbered.append(replace(sample, point={**sample.point, "call": counts[text]}))
    return numbered if max(counts.values()) > 1 else list(samples)


def bytes_of(call: Call) -> int:
    return sum(int(view.size) * view.item.size for view in (*views_of(call), *call.out))


def guessed_ms(call: Call) -> float:
    return _LAUNCH_MS + bytes_of(call) / _BYTES_PER_MS


def room_on_host() -> int:
    """The bytes that the data of a study's samples may take."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3
