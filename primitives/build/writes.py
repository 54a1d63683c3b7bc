"""Finds the arrays that a kernel writes, by following its pointer parameters through its PTX.

The PTX is the front end's, before linking, so a wrapper's call is still a call of its shim. A pointer is also followed
through the stack slots in which unoptimised code keeps it. A write that the user's linked C++ makes is not seen.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from . import codegen
from .calls import Shim

#: A register or parameter, within a function.
Holder = tuple[str, str]

_FUNCTION = re.compile(r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_COPY = re.compile(r"\b(mov|cvta|selp|add|sub|mad)\.[\w.]+\s+(%\w+),([^;]*);")
_LOAD_PARAMETER = re.compile(r"\bld\.param\.\w+\s+(%\w+),\s*\[([%\w$]+)\]")
_SPILL = re.compile(r"\bst\.[\w.]+\s+\[%SP(?:\+(\d+))?\],\s*(%\w+|\{[^}]*\})")
_RELOAD = re.compile(r"\bld\.[\w.]+\s+(%\w+|\{[^}]*\}),\s*\[%SP(?:\+(\d+))?\]")
_WRITE = re.compile(r"\b(?:st|atom|red)\.(?!param)[^\[;]*\[(%\w+)")
_CALL = re.compile(r"\{ // callseq(.*?)\bcall(?:\.uni)?\s+(?:\([^)]*\)\s*,\s*)?([\w$]+)", re.DOTALL)
_PASS_PARAMETER = re.compile(r"\bst\.param\.\w+\s+\[param(\d+)(?:\+0)?\],\s*(%\w+)")


def written_parameters(ptx: str, entry: str, shims: Iterable[Shim]) -> tuple[int, ...]:
    """The numbers of the entry point's parameters that the address of some write comes from."""
    written = [_parameter(shim.symbol, number) for shim in shims for number in codegen.written_formals(shim)]
    written += [(function, register) for function, body in functions_of(ptx) for register in _WRITE.findall(body)]
    return Origins(ptx, entry).parameters_behind(written)


def functions_of(ptx: str) -> list[tuple[str, str]]:
    """The name and the text of each."""
    _, *functions = _FUNCTION.split(ptx)
    return list(zip(functions[::2], functions[1::2], strict=True))


class Origins:
    """Where each register may have got its value from, if that is a pointer."""

    def __init__(self, ptx: str, entry: str) -> None:
        self._prefix = f"{entry}_param_"
        origins: dict[Holder, list[Holder]] = defaultdict(list)
        for function, body in functions_of(ptx):
            for register, parameter in _LOAD_PARAMETER.findall(body):
                origins[function, register].append((function, parameter))
            for opcode, register, operands in _COPY.findall(body):
                origins[function, register] += [(function, each) for each in _pointer_operands(opcode, operands)]
            for offset, registers in _SPILL.findall(body):
                for slot, register in _slots(offset, registers):
                    origins[function, slot].append((function, register))
            for registers, offset in _RELOAD.findall(body):
                for slot, register in _slots(offset, registers):
                    origins[function, register].append((function, slot))
            for preparation, callee in _CALL.findall(body):
                for number, register in _PASS_PARAMETER.findall(preparation):
                    origins[_parameter(callee, number)].append((function, register))
        self._origins = origins

    def parameters_behind(self, holders: Iterable[Holder]) -> tuple[int, ...]:
        """The numbers of the entry point's parameters that any of these come from."""
        reached = set(holders)
        waiting = list(reached)
        while waiting:
            new = set(self._origins[waiting.pop()]) - reached
            reached |= new
            waiting += new
        names = (name for _, name in reached if name.startswith(self._prefix))
        return tuple(sorted(int(name.removeprefix(self._prefix)) for name in names))


def _parameter(function: str, number: int | str) -> Holder:
    return function, f"{function}_param_{number}"


def _slots(offset: str, registers: str) -> list[tuple[str, str]]:
    """Each stack slot of an access, with its register. A vector of pointers has one every eight bytes."""
    names = re.findall(r"%\w+", registers)
    return [(f"stack+{int(offset or 0) + 8 * number}", name) for number, name in enumerate(names)]


def _pointer_operands(opcode: str, operands: str) -> list[str]:
    """The operands that the result points into, if they are pointers."""
    names = [name.strip() for name in operands.split(",")]
    return {"sub": names[:1], "mad": names[-1:]}.get(opcode, names)
