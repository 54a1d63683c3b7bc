"""Works out which of its arguments an operator returned.

In Numba a record is an address, so `return a if ... else b` chooses between two addresses. NVVM keeps
whatever is read through such a choice in local memory. A number that follows the address through the
function's variables lets each argument be read directly instead, and so stay in registers.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils

_TAG = ir.IntType(8)
UNKNOWN = -1


class Origins:
    def __init__(self) -> None:
        #: The arguments' addresses, as the function first sees them.
        self.addresses: list[Any] = []
        self._questions: list[tuple[Any, Any]] = []
        self._shadows: dict[Any, Any] = {}

    def ask(self, builder: Any, address: Any) -> Any:
        """The index in `addresses` that this one came from, or `UNKNOWN`. `answer` fills it in."""
        asked = builder.load(cgutils.alloca_once_value(builder, _TAG(UNKNOWN)))
        self._questions.append((asked, address))
        return asked

    def answer(self) -> None:
        """Call once the whole function is lowered."""
        for asked, address in self._questions:
            instructions = [instruction for block in asked.function.blocks for instruction in block.instructions]
            tag, builder = self._tag(address, instructions), ir.IRBuilder()
            builder.position_before(asked)
            builder.store(tag, asked.operands[0])

    def _tag(self, address: Any, instructions: Sequence[Any]) -> Any:
        if not (isinstance(address, ir.LoadInstr) and isinstance(variable := address.operands[0], ir.AllocaInstr)):
            return _TAG(next((i for i, known in enumerate(self.addresses) if known is address), UNKNOWN))
        uses = [use for use in instructions if any(operand is variable for operand in use.operands)]
        if not all(isinstance(use, ir.LoadInstr | ir.StoreInstr) and use.operands[-1] is variable for use in uses):
            return _TAG(UNKNOWN)
        builder = ir.IRBuilder()
        if variable not in self._shadows:
            builder.position_after(variable)
            self._shadows[variable] = builder.alloca(_TAG)
            for store in (use for use in uses if isinstance(use, ir.StoreInstr)):
                tag = self._tag(store.operands[0], instructions)
                builder.position_after(store)
                builder.store(tag, self._shadows[variable])
        builder.position_after(address)
        return builder.load(self._shadows[variable])
