"""A wrapper whose C++ and whose simulation are both made for one step of one kernel."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall, Parameter
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.wrapper import Wrapper
from coopbench.results.policy import Knobs


@dataclass(frozen=True)
class StepPrimitive(Primitive):
    """All the threads of a team call it, though none of them waits for another unless it is a barrier.

    Attributes:
        in_numpy: Takes the arguments of the team's threads, as a primitive's `simulate` does.
    """

    cpp: CppCall
    in_numpy: Callable[[Mapping[str, Any]], Any] = field(compare=False, repr=False)

    name = "tile step"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def call(self, knobs: Knobs, **arguments: Argument) -> CppCall:
        def typed(parameter: Parameter) -> Parameter:
            if parameter.kind != "span":
                return parameter
            span = calls.span(parameter.name, arguments[parameter.name], parameter.dtype, writes=parameter.writes)
            return replace(parameter, kind=span.kind)

        return replace(self.cpp, parameters=tuple(map(typed, self.cpp.parameters)))

    def simulate(self, knobs: Knobs, **arguments: Any) -> Any:
        return self.in_numpy(arguments)

    def simulate_cluster(self, knobs: Knobs, blocks: Sequence[Mapping[str, Any]]) -> list[Any]:
        return list(map(self.in_numpy, blocks))

    def _identity_parts(self, *, exact: bool) -> object:
        return repr(self)


class InterleavedStep(StepPrimitive):
    is_interleaved = True


class StepWrapper(Wrapper):
    _primitive: StepPrimitive

    @functools.cached_property
    def _signature(self) -> inspect.Signature:  # type: ignore[override]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(each.name, kind) for each in self._primitive.cpp.parameters])
