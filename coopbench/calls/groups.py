"""Groups a program's recorded calls by the table entry that would serve them, with the costliest group first."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from coopbench.kernels.autotune import Autotuned
from coopbench.ops.core.operation import Operation
from coopbench.ops.core.whole_calls import WholeCallPlanner
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Scalar
from coopbench.results.arguments import rounded
from coopbench.results.entries import CallSize
from coopbench.results.policy import Policy
from coopbench.tile.calls import TileCall
from coopbench.tile.kernel import TileKernel
from coopbench.tile.tuning import job_for
from coopbench.tuning.space.policy_choice import ChoosePolicy, choose_policy
from coopbench.tuning.study.fleet import Job
from coopbench.tuning.workload.call_arguments import describe_briefly
from coopbench.tuning.workload.tile_workload import TileWorkload
from coopbench.tuning.workload.workload import ServedCalls, Workload

from .loading import Recorded, description_of
from .made_up_data import kernel_arguments, operation_arguments, views_of

#: Only this many distinct calls are looked at: those that move the most bytes in all.
MAX_CALLS = 2000
# For a call whose kernel no table has a time for: what any launch takes, and a large GPU's bandwidth.
_LAUNCH_MS = 0.002
_BYTES_PER_MS = 2e9


class Group(NamedTuple):
    """Near calls, and the study of the costliest of them. `cost_ms` is a guess at their total time in the program."""

    job: Job
    cost_ms: float


class _Member(NamedTuple):
    """One call, as a study of one of the kernels that it uses."""

    workload: Workload
    dtype: ItemType
    size: int | None
    items: int
    cost_ms: float


def group_calls(calls: Sequence[Recorded], target: Target) -> tuple[list[Group], list[str]]:
    """The groups, and a sentence for each reason why calls were left out."""
    tunable = [each for each in calls if isinstance(each.call.callee, Operation | Autotuned | TileKernel)]
    tunable.sort(key=lambda each: each.times * _guessed_ms(each.call), reverse=True)
    left_out = Counter(
        {"they are not of an operation, a tile kernel or an autotuned kernel": len(calls) - len(tunable)}
    )
    left_out[f"only the costliest {MAX_CALLS:,} are looked at"] = len(tunable[MAX_CALLS:])
    members_of: dict[object, list[_Member]] = defaultdict(list)
    choose = functools.cache(choose_policy)
    for call, times in tunable[:MAX_CALLS]:
        callee = call.callee
        if isinstance(callee, Autotuned | TileKernel):
            try:
                of_kernel: Any = _of_kernel if isinstance(callee, Autotuned) else _of_tile_kernel
                members = list(of_kernel(callee, call, times))
            # The user's function may raise anything.
            except Exception as error:
                left_out[f"{callee.__name__} makes no kernel ({error})"] += 1
                continue
            if any(isinstance(each.workload, TileWorkload) and each.workload.loads_ragged_rows for each in members):
                left_out["the lengths of their tiles are in their data, which is not recorded. Use tune_on"] += 1
                continue
        elif call.arguments.get("offsets"):
            left_out["their speed depends on their offsets, which are not recorded"] += 1
            continue
        else:
            members = list(_of_operation(cast(Operation, callee), call, times, target, choose))
        if not members:
            left_out["they are empty, or their kernels have no knobs"] += 1
        for member in members:
            # An operation has a kernel for each of its sizes, and a user's winner serves the sizes near its own.
            size = member.size if member.workload.code else None
            problem = member.workload.problem(member.dtype, size)
            members_of[problem._replace(arguments=problem.arguments and rounded(problem.arguments))].append(member)
    groups = sorted(map(_as_group, members_of.values()), key=lambda group: group.cost_ms, reverse=True)
    notes = [f"{count} of the calls are not tuned: {reason}." for reason, count in left_out.items() if count]
    return groups, notes


def _as_group(members: Sequence[_Member]) -> Group:
    """The winner is tried on the next costliest call too, and on the smallest and the largest."""
    first, *others = sorted(members, key=lambda member: member.cost_ms, reverse=True)
    by_items = sorted(others, key=lambda member: member.items)
    tried = {id(member): member for member in (*others[:1], *by_items[:1], *by_items[-1:])}
    assert first.workload.call
    call = first.workload.call._replace(neighbours=[(member.workload, member.size) for member in tried.values()])
    if others:
        call = call._replace(description=f"{call.description} and {len(others)} like it")
    job = replace(first.workload, call=call), first.dtype, first.size
    return Group(job, sum(member.cost_ms for member in members))


def _of_kernel(kernel: Autotuned, call: Call, times: int) -> Iterator[_Member]:
    caller = kernel._caller_for(call.arguments.values())
    # A call is looked up by its first array, and a tool that rewrites JSON may have put another first.
    call = replace(call, arguments=caller.by_name(call.arguments))
    dtype, size, call_size = caller.problem_of(call.arguments)
    items = max((int(view.size) for view in views_of(call)), default=0)
    if call_size and items:
        real_call = ServedCalls(describe_briefly(kernel.__name__, call.arguments), call_size, only_near=True)
        workload = kernel._workload.on_real_call(real_call, functools.partial(kernel_arguments, call))
        yield _Member(workload, dtype, size, items, times * _guessed_ms(call))


def _of_tile_kernel(kernel: TileKernel, call: TileCall, times: int) -> Iterator[_Member]:
    if items := max((int(view.size) for view in call.views), default=0):
        job = job_for(kernel._planner_now(), call, functools.partial(kernel_arguments, call), only_near=True)
        yield _Member(*job, items, times * _guessed_ms(call))


def _of_operation(
    operation: Operation, call: Call, times: int, target: Target, from_tables: ChoosePolicy
) -> Iterator[_Member]:
    """A member for each policy that the call looks up. They share its cost equally."""
    looked_up: dict[tuple[Workload, ItemType, int | None], Policy] = {}

    def choose(workload: Workload, dtype: ItemType, size: int | None, *more: Any) -> Policy:
        policy = looked_up[workload, dtype, size] = from_tables(workload, dtype, size, *more)
        return policy

    replace(call, callee=replace(operation, choose_policy=choose)).plan(target)
    x = call["x"]
    stated = operation.as_stated(call).arguments
    options = {name: value for name, value in stated.items() if name not in operation.input_names}
    if isinstance(stated.get("count"), Scalar):
        # The call waits for its count, and has only the address of the case's array.
        options["count"] = None
    real_call = ServedCalls(description_of(call), CallSize.of(x.shape), only_near=True)
    for (workload, dtype, size), policy in looked_up.items():
        entry = policy._entry
        time_ms = max(entry.cost * int(x.size), _LAUNCH_MS) if entry and entry.time_ms else _guessed_ms(call)
        program = WholeCallPlanner(operation, [workload.name], lambda size: options, call.overlaps)
        # The workload's own reference and tolerances are for its own inputs.
        whole_call = replace(workload, program=program, reference=None, rtol=None, atol=None)
        whole_call = whole_call.on_real_call(real_call, functools.partial(operation_arguments, operation, call))
        yield _Member(whole_call, dtype, size, int(x.size), times * time_ms / len(looked_up))


def _guessed_ms(call: Call) -> float:
    size = sum(int(view.size) * view.item.size for view in views_of(call))
    return _LAUNCH_MS + size / _BYTES_PER_MS
