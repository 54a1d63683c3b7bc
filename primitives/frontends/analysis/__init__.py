"""Reads a user's kernel, to keep its answer from depending on knobs that its author left open.

`interpreter` goes through the kernel once, with no arguments. From its findings, `repairs` decides how calls of
wrappers must change, and `rewriting` makes those changes for a compiler. Before a launch, `coverage` and `divergence`
put the launch's shapes into the findings, to see whether the tile holds what it must and all threads reach each call.

Whatever the analysis cannot follow it leaves as the source has it.
"""

import functools
import threading
from collections.abc import Hashable
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.identity.walk import COMPILERS

from .coverage import Shortfall, find_shortfalls
from .divergence import check_divergence
from .evaluation import KnownLaunch, Window, numbers_read
from .findings import Access, Findings, WrapperCall
from .inlining import InlinedKernel
from .interpreter import Interpreter
from .repairs import decide_repairs
from .rewriting import repaired_ir
from .values import Op, Value, index_parts, slices_of
from .walks import steps_by_tile

__all__ = ["Analysis", "Shortfall", "analyse", "install_repairs"]


class Analysis:
    """What the findings of one kernel say of its launches."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings

    def check(self, launch: KnownLaunch, *, is_tunable: bool = False) -> list[Shortfall]:
        """Refuse a launch that would be wrong. If other knobs can be had, give what they must cover instead."""
        if is_tunable and (shortfalls := find_shortfalls(self.findings, launch)):
            return shortfalls
        if not is_tunable and self._transfers_to_hold:
            for shortfall in find_shortfalls(self.findings, launch):
                if shortfall.refusal:
                    raise ValueError(shortfall.refusal)
        check_divergence(self.findings.calls, launch)
        return []

    @functools.cached_property
    def may_refuse(self) -> bool:
        """Whether there is any launch that `check` would refuse."""
        return bool(self._transfers_to_hold) or any(
            call.may_diverge or call.unshared_array for call in self.findings.calls
        )

    def numbers_checked(self, *, is_tunable: bool) -> set[int | str]:
        """What `check` reads of a launch beside its shapes: the positions of arguments, and "grid"."""
        calls = self.findings.calls
        values = [guard.condition for call in calls if call.may_diverge for guard in call.guards]
        if is_tunable:
            for access in self.findings.accesses:
                values += [*slices_of(access.array), *(guard.condition for guard in access.guards)]
                values += [access.array.parts[1]] if access.array.op is Op.INDEX else []
            return numbers_read([*values, *(fill.loop for fill in self.findings.buffer_fills)])
        # Each number costs every call some time, so those that can only excuse a load are left unknown.
        cuts = [cut for access in self._transfers_to_hold for cut in slices_of(access.array)]
        values += [cut.parts[1] for cut in cuts if not cut.parts[0].sources]
        guards = (guard for access in self._transfers_to_hold for guard in access.guards)
        values += [guard.condition for guard in guards if not guard.condition.sources]
        return numbers_read(values) | (numbers_read(cuts) - {"grid"})

    def arguments_of_width(self, width: int) -> list[Window | None]:
        """Stand-ins for a call's arguments, if its first array is loaded and has this length in its last axis."""
        accesses = [access for access in self.findings.accesses if access.array.root.op is Op.ARGUMENT]
        first = min((access.array.root.parts[0] for access in accesses), default=0)
        loaded = (access.array for access in accesses if access.call and access.array.root.parts[0] == first)
        if (array := next(loaded, None)) is None:
            return []
        return [*[None] * first, Window.of("x", [*[1] * _axes_picked(array), width])]

    @functools.cached_property
    def look_back_states(self) -> tuple[int, ...]:
        """The positions of the arguments that serve as the state of look-back scans, and as nothing else."""
        findings = self.findings
        scans = [call for call in findings.calls if call.traits.takes_look_back_state]
        states = [call.arguments["state"] for call in scans if _has_state_to_itself(call)]
        used = [*findings.lost_arrays, *(access.array for access in findings.accesses)]
        used_otherwise = {array.root for array in used if not any(_is_cut_from(state, array) for state in states)}
        roots = {state.root for state in states if state.root.op is Op.ARGUMENT} - used_otherwise
        return tuple(sorted(root.parts[0] for root in roots))

    @functools.cached_property
    def _transfers_to_hold(self) -> list[Access]:
        """The loads and stores that `check` may refuse."""
        transfers = (each for each in self.findings.accesses if each.call and each.array.root.op is Op.ARGUMENT)
        return [each for each in transfers if not steps_by_tile(each)]


_NOTHING = Analysis(Findings())
_analyses = WeakKeyDictionary[FunctionType, tuple[Hashable, Analysis]]()
_lock = threading.Lock()


def analyse(function: FunctionType, ir_package: str, *, needs_wrappers: bool = True) -> Analysis:
    """The kernels of `cb.ops` are left alone: their planner knows their tiles, and checks their arguments."""
    module = function.__module__ or ""
    if module.partition(".")[0] in COMPILERS or module.startswith(("coopbench.ops.", "coopbench.primitives.")):
        return _NOTHING
    identity = identify(function)
    if needs_wrappers and "coopbench" not in identity.packages:
        return _NOTHING
    # The findings hold the very wrappers, so equal ones will not do.
    key = identity.key, *identity.wrappers
    with _lock:
        known_key, analysis = _analyses.get(function, (None, _NOTHING))
        if known_key != key:
            analysis = _analyse_afresh(function, ir_package)
            _analyses[function] = key, analysis
    return analysis


def _analyse_afresh(function: FunctionType, ir_package: str) -> Analysis:
    try:
        kernel = InlinedKernel(function, ir_package)
    except Exception:
        # Numba has many errors for Python that it cannot read. A compiler then reports it, but the simulator runs it.
        return _NOTHING
    findings = Interpreter(kernel).run()
    decide_repairs(findings)
    return Analysis(findings)


def install_repairs(translation_pass: Any, ir_package: str) -> None:
    """Have a compiler's first pass, which turns bytecode into IR, give the repaired IR."""
    translate = translation_pass.run_pass

    @functools.wraps(translate)
    def translate_and_repair(self: Any, state: Any) -> Any:
        has_changed = translate(self, state)
        function = state["func_id"].func
        if code := repaired_ir(function, ir_package, analyse(function, ir_package).findings):
            code.func_id = state["func_id"]
            state["func_ir"] = code
        return has_changed

    translation_pass.run_pass = translate_and_repair


def _axes_picked(array: Value) -> int:
    """How many more axes its root has."""
    if array.op is not Op.INDEX:
        return 0
    whole, index = array.parts
    return _axes_picked(whole) + sum(part.op is not Op.SLICE for part in index_parts(index))


def _has_state_to_itself(scan: WrapperCall) -> bool:
    """False if it takes a fixed part of an array, or numbers its tiles on from those of an earlier launch."""
    state = scan.arguments["state"]
    is_row_of_block = state.op is Op.INDEX and not slices_of(state) and state.parts[1].sources
    return bool(state is state.root or is_row_of_block) and numbers_read([scan.arguments["tile"]]) <= {"grid"}


def _is_cut_from(part: Value, whole: Value) -> bool:
    return part is whole or (part.op is Op.INDEX and _is_cut_from(part.parts[0], whole))
