"""Runs a user's step at each point, and takes copies of the calls that it makes.

To launch a call is to compile its kernel, and one process would take minutes over a span's. So the step runs to its end
only at a few points, which show what calls it makes. At the others it is stopped before its last is launched.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from coopbench import recording
from coopbench.kernels.caller import KernelCaller
from coopbench.kernels.studies import refuse_simulator
from coopbench.ops.core.operation import Operation, Parsed
from coopbench.primitives.runtime.arguments import map_leaves
from coopbench.primitives.runtime.arrays.library import Loan, is_array
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.overlaps import OverlapCheck
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.scalars import INTEGER_TYPES
from coopbench.primitives.runtime.snapshots import take_snapshot
from coopbench.tile.calls import call_on_host
from coopbench.tile.kernel import TileKernel

from .made_up_data import operation_arguments, without_data
from .samples import MakeArguments

# A round runs the step at this many points, whatever they take.
_FEWEST_POINTS = 10


class Heard(NamedTuple):
    """A call, with copies of its arguments."""

    call: Call
    make_arguments: MakeArguments
    runtime: Runtime
    device: int


class _StopStep(BaseException):
    """It is no Exception, so that the step does not catch it."""


class StepAtPoint:
    """
    Attributes:
        heard: The distinct calls that the step has made there so far.
        has_ended: Whether it has run to its end.
    """

    def __init__(self, step: Callable[..., object], point: Mapping[str, Any]) -> None:
        self._run = functools.partial(step, **point)
        self.point = point
        self.heard: list[Heard] = []
        self.has_ended = False

    @property
    def callees(self) -> list[Any]:
        return [each.call.callee for each in self.heard]

    def run(self, until: Sequence[Any] = ()) -> None:
        """Stop the step once it has called just these callees, before the last of them is launched."""
        self._until = list(until)
        self._thread = threading.get_ident()
        self._seen: set[Hashable] = set()
        with _listening(self), contextlib.suppress(_StopStep):
            self._run()
            self.has_ended = True

    def hear_kernel(self, caller: KernelCaller, config: Any, arguments: Sequence[Any], stream: Any) -> None:
        kernel: Any = caller.tunable
        is_tile_kernel = isinstance(kernel, TileKernel)
        if is_tile_kernel and 0 in config:
            return

        def take(loans: Sequence[Loan]) -> Heard:
            values, device = take_snapshot(caller.runtime, loans, stream)
            copies = dict(zip(caller.parameters, values, strict=True))
            if is_tile_kernel:
                call: Call = call_on_host(kernel, copies, config)
            else:
                call = Call(kernel, {name: map_leaves(without_data, value) for name, value in copies.items()})
            return Heard(call, lambda: copies, caller.runtime, device)

        refuse_simulator(caller.runtime, caller.name)
        self._hear((kernel, config), caller.lend(arguments), take)

    def hear_operation(self, operation: Operation, runtime: Runtime, parsed: Parsed) -> None:
        inputs, counts, options, out, stream = parsed
        results = [] if out is None else [*out] if isinstance(out, tuple | list) else [out]
        given = [*inputs.values(), *results]

        def take(loans: Sequence[Loan]) -> Heard:
            # An array that comes through DLPack has no layout yet.
            arrays = [at for at, loan in enumerate(loans) if loan.layout is None or is_array(loan.layout)]
            copies, device = take_snapshot(runtime, [loans[at] for at in arrays], stream)
            values = list(given)
            for at, copy in zip(arrays, copies, strict=True):
                values[at] = copy
            views = [without_data(values[at]) if at in arrays else None for at in range(len(values))]
            addresses = [values[at].ctypes.data if at in arrays else 0 for at in range(len(values))]
            overlaps = OverlapCheck(views, len(inputs)).find(addresses) or ()
            call = operation.describe_values((tuple(inputs), options, overlaps), counts, views)
            real = {role: value for role, value, view in zip(inputs, values, views, strict=False) if view}
            return Heard(call, functools.partial(operation_arguments, operation, call, real), runtime, device)

        refuse_simulator(runtime, f"ops.{operation.name}")
        self._hear((operation, counts, options), [runtime.arrays.lend(value) for value in given], take)

    def _hear(self, kind: Hashable, loans: Sequence[Loan], take: Callable[[Sequence[Loan]], Heard]) -> None:
        integers = [int(loan.value) for loan in loans if isinstance(loan.value, INTEGER_TYPES)]
        key = kind, *(loan.layout or tuple(getattr(loan.value, "shape", ())) for loan in loans), *integers
        if key in self._seen:
            return
        self._seen.add(key)
        if len(self._seen) > len(self.heard):
            self.heard.append(take(loans))
        # PyTorch makes the calls of a backward pass in a thread of its own, which cannot stop the step.
        if self.callees[: len(self._seen)] == self._until and threading.get_ident() == self._thread:
            raise _StopStep


def hear_all(
    steps: Sequence[StepAtPoint], has_room: Callable[[float], bool], build_ahead: Callable[[list[Heard]], None]
) -> int:
    """Run the steps, in a round for each of their calls. Gives the count of those that were heard to their last call.

    Args:
        has_room: Whether the work so far is within that share of what all the rounds may take.
        build_ahead: Compiles the calls of one round, which the next must launch.
    """
    firsts = {repr([each for each in step.point.values() if type(each) is not int]): step for step in reversed(steps)}
    largest = max(steps, key=lambda step: math.prod(each for each in step.point.values() if type(each) is int))
    probes = list(dict.fromkeys([*reversed(firsts.values()), largest]))
    for step in probes:
        step.run()
    expected = probes[0].callees if all(step.callees == probes[0].callees for step in probes) else []
    rounds = len(expected) or 1
    going = [step for step in steps if not step.has_ended]
    for count in range(1, rounds + 1):
        if count > 1 and (going := [step for step in going if not step.has_ended]):
            build_ahead([step.heard[count - 2] for step in going])
        for number, step in enumerate(going):
            if number >= _FEWEST_POINTS and not has_room(count / rounds):
                del going[number:]
                break
            step.run(expected[:count])
    return sum(step.has_ended or step in going for step in steps)


@contextlib.contextmanager
def _listening(listener: StepAtPoint) -> Iterator[None]:
    recording.listeners.append(listener)
    try:
        yield
    finally:
        recording.listeners.remove(listener)
