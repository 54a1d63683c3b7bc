"""Applies a kernel's repairs on the simulator, which runs the kernel's own bytecode and so cannot be given new IR.

Each call of a wrapper is found among the analysed ones by its line, and those of the calls that lead to it.
"""

from collections import defaultdict
from collections.abc import Mapping
from types import FrameType, FunctionType
from typing import Any

from coopbench.primitives.frontends.analysis.findings import Findings, WrapperCall
from coopbench.primitives.frontends.protocol import Collective
from coopbench.primitives.frontends.traits import NO_REPAIR

_SIMULATOR_PACKAGES = "numba.cuda.simulator", __name__.rpartition(".")[0]


class RepairedCalls:
    """The calls of one kernel. It has none if no call needs a repair."""

    def __init__(self, kernel: FunctionType, findings: Findings) -> None:
        self._kernel_code = kernel.__code__
        self._callees = findings.callees
        self._by_place: dict[object, list[WrapperCall]] = defaultdict(list)
        if any(call.repair != NO_REPAIR for call in findings.calls):
            for call in findings.calls:
                self._by_place[call.site.lines, call.wrapper, *call.arguments].append(call)

    def find(self, wrapper: Collective, arguments: Mapping[str, Any], frame: FrameType) -> WrapperCall | None:
        """`arguments` are those that are not None. `frame` is that of the function which makes the call."""
        found = self._by_place.get((self._lines(frame), wrapper, *arguments)) if self._by_place else None
        if not found:
            return None
        # One line may call a wrapper on several tiles.
        tile = arguments.get("items", arguments.get("keys"))
        return next((call for call in found if frame.f_locals.get(call.tile_variable) is tile), found[0])

    def _lines(self, innermost: FrameType) -> tuple[int, ...]:
        """A function that is defined inside another counts as part of that one."""
        lines = []
        is_call_of_callee = True
        frame: FrameType | None = innermost
        while frame:
            if is_call_of_callee and not frame.f_globals.get("__name__", "").startswith(_SIMULATOR_PACKAGES):
                lines.append(frame.f_lineno)
                is_call_of_callee = False
            if frame.f_code is self._kernel_code:
                break
            is_call_of_callee |= frame.f_code in self._callees
            frame = frame.f_back
        return tuple(reversed(lines))
