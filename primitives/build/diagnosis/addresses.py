"""Lists a kernel's loads and stores from its PTX, with each address as a sum of multiples of registers."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from coopbench.primitives.build.writes import Origins, functions_of

#: A factor for each unknown value, which goes by its register. The key `_ONE` has the constant term.
_Sum = dict[str, int]
_ONE = ""

_INSTRUCTION = re.compile(r"^\s*(?:@!?%\w+\s+)?([a-z][\w.:]*)\s+([^;]*);", re.MULTILINE)
_ADDRESS = re.compile(r"\[(%\w+)(?:\+(-?\d+))?\]")
_OTHER_SPACES = ("param", "shared", "local", "const")


class Access(NamedTuple):
    """One load or store of global memory. Its address is the sum of its `terms`, plus its `offset`.

    Attributes:
        parameters: The numbers of the entry point's parameters that the address comes from.
        terms: Registers and their factors. Two accesses with equal terms lie a known distance apart.
        width: In bytes, as is `offset`.
    """

    is_store: bool
    parameters: tuple[int, ...]
    terms: frozenset[tuple[str, int]]
    offset: int
    width: int


def global_accesses(ptx: str, entry: str, unit_parameters: Iterable[int]) -> Iterator[Access]:
    """`unit_parameters` are the numbers of those of the entry point's parameters that are known to be 1."""
    origins = Origins(ptx, entry)
    ones = {f"[{entry}_param_{number}]" for number in unit_parameters}
    for function, body in functions_of(ptx):
        instructions = _INSTRUCTION.findall(body)
        registers = _Registers(instructions)
        for opcode, operands in instructions:
            name, *modifiers = opcode.split(".")
            address = _ADDRESS.search(operands)
            target, _, source = operands.partition(",")
            if source.strip() in ones:
                registers.assign("mov", f"{target}, 1")
            elif name not in ("ld", "st"):
                registers.assign(opcode, operands)
            elif address and not any(each.startswith(_OTHER_SPACES) for each in modifiers):
                terms = dict(registers.sum_in(address[1]))
                offset = terms.pop(_ONE, 0) + int(address[2] or 0)
                parameters = origins.parameters_behind([(function, address[1])])
                own_terms = frozenset((f"{function} {register}", factor) for register, factor in terms.items())
                yield Access(name == "st", parameters, own_terms, offset, _width(modifiers))


def _width(modifiers: list[str]) -> int:
    """From those of an instruction such as `ld.global.v4.f32`."""
    count = next((int(each[1:]) for each in modifiers if re.fullmatch(r"v\d", each)), 1)
    return count * int(re.sub(r"\D", "", modifiers[-1])) // 8


class _Registers:
    """Follows one function's integer arithmetic. It takes it that nothing overflows, and that no index is negative."""

    def __init__(self, instructions: list[tuple[str, str]]) -> None:
        self._assignments = Counter(operands.partition(",")[0].strip() for _, operands in instructions)
        self._sums: dict[str, _Sum] = {}

    def sum_in(self, operand: str) -> _Sum:
        if re.fullmatch(r"-?\d+", operand):
            return _scaled({_ONE: 1}, int(operand))
        return self._sums.get(operand, {operand: 1})

    def assign(self, opcode: str, operands: str) -> None:
        target, *sources = (each.strip() for each in operands.split(","))
        if target in self._sums or re.search(r"\.b?f\d", opcode):
            return
        result = _evaluate(opcode, [self.sum_in(each) for each in sources])
        if result is not None:
            # A register that is assigned again, as a loop's is, has its first value and an unknown amount more.
            self._sums[target] = result if self._assignments[target] == 1 else _added(result, {target: 1})


def _evaluate(opcode: str, sources: list[_Sum]) -> _Sum | None:
    """None if the result is no sum of the sources' terms. A false predicate is zero, which is the empty sum."""
    name, *modifiers = opcode.split(".")
    match name, sources:
        case "mov" | "cvt" | "cvta", [a]:
            return a
        case "add", [a, b]:
            return _added(a, b)
        case "sub", [a, b]:
            return _added(a, _scaled(b, -1))
        case "or", [a, b] if _is_constant(b):
            # The compiler writes a sum so where the bits of the two do not overlap.
            return _added(a, b)
        case "shl", [a, b] if _is_constant(b):
            return _scaled(a, 1 << b.get(_ONE, 0))
        case "mul" | "mad", [a, b, *addend] if (_is_constant(a) or _is_constant(b)) and "hi" not in modifiers:
            value, factor = (a, b) if _is_constant(b) else (b, a)
            return _added(_scaled(value, factor.get(_ONE, 0)), *addend)
        # The other cases undo Numba's test for a negative index, which it would count from the array's end.
        case "shr", [_, b] if (modifiers[-1], b) in (("s64", {_ONE: 63}), ("s32", {_ONE: 31})):
            return {}
        case "and", [a, b] if not (a and b):
            return {}
        case "setp", [_, b] if modifiers[0] == "lt" and modifiers[-1].startswith("s") and _is_constant(b):
            return {} if b.get(_ONE, 0) <= 0 else None
        case "selp", [_, otherwise, condition] if not condition:
            return otherwise
    return None


def _is_constant(value: _Sum) -> bool:
    return value.keys() <= {_ONE}


def _added(*values: _Sum) -> _Sum:
    total: Counter[str] = Counter()
    for value in values:
        total.update(value)
    return {term: factor for term, factor in total.items() if factor}


def _scaled(value: _Sum, by: int) -> _Sum:
    return {term: factor * by for term, factor in value.items() if by}
