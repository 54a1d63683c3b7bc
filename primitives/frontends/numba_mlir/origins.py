"""Works out which of its arguments an operator returned.

A record is an address, so `return a if ... else b` chooses between two addresses. NVVM keeps a record in local memory
if it is read through such a choice, or if its address is compared. A flag that follows the address through the
function lets each argument be read directly instead, and so stay in registers.
"""

import math
from typing import Any

from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import llvm

from . import modules, values

_QUESTION = "coopbench.origin"


def chosen_copy(chosen: Any, first: Any, second: Any, size: int) -> Any:
    """A copy of whichever of two records `chosen` is the address of. It compares addresses until `answer` has run."""
    is_first = llvm.icmp(llvm.ICmpPredicate.eq, chosen, first)
    is_first.owner.attributes[_QUESTION] = ir.UnitAttr.get()
    copy = values.new_slot(size)
    word = math.gcd(size, 4)
    for start in range(0, size, word):
        words = (llvm.load(values.integer_type(8 * word), values.offset(record, start)) for record in (first, second))
        llvm.store(llvm.select(is_first, *words), values.offset(copy, start))
    return copy


def answer(module: Any) -> None:
    """Replace those comparisons with flags. Call it once the module is in the LLVM dialect."""
    for function in modules.members(module, "llvm.func"):
        blocks = list(function.regions[0].blocks)
        for question in [each for block in blocks for each in block if _QUESTION in each.attributes]:
            chosen, first = question.operands
            with ir.InsertionPoint(question):
                question.result.replace_all_uses_with(_Flags(blocks, first).of(chosen))
            question.erase()


class _Flags:
    """Whether each address in a function is that of one slot. The flags pass through variables of their own."""

    def __init__(self, blocks: list[Any], slot: Any) -> None:
        self._blocks = blocks
        self._slot = slot
        self._shadows: dict[Any, Any] = {}

    def of(self, address: Any) -> Any:
        source = address.owner
        if isinstance(source, ir.Block):
            if source != self._blocks[0]:
                return self._of_block_argument(ir.BlockArgument(address))
        elif isinstance(source, llvm.LoadOp) and _is_variable(source.addr):
            return self._of_load(source)
        elif isinstance(source, llvm.SelectOp):
            return llvm.select(source.condition, self.of(source.trueValue), self.of(source.falseValue))
        elif isinstance(source, llvm.AllocaOp | llvm.UndefOp | llvm.PoisonOp):
            return llvm.mlir_constant(ir.BoolAttr.get(address == self._slot))
        return llvm.icmp(llvm.ICmpPredicate.eq, address, self._slot)

    def _of_load(self, load: Any) -> Any:
        if load.addr not in self._shadows:
            shadow = self._new_shadow(load.addr)
            for store in [use.owner for use in load.addr.uses if isinstance(use.owner, llvm.StoreOp)]:
                with ir.InsertionPoint(store):
                    llvm.store(self.of(store.value), shadow)
        with ir.InsertionPoint(load):
            return llvm.load(values.integer_type(1), self._shadows[load.addr])

    def _of_block_argument(self, argument: Any) -> Any:
        if argument not in self._shadows:
            shadow = self._new_shadow(argument)
            for jump in [block.operations[-1] for block in self._blocks]:
                if argument.owner in list(jump.successors):
                    with ir.InsertionPoint(jump):
                        llvm.store(self._passed_by(jump, argument), shadow)
        with ir.InsertionPoint.at_block_begin(argument.owner):
            return llvm.load(values.integer_type(1), self._shadows[argument])

    def _new_shadow(self, holder: Any) -> Any:
        with ir.InsertionPoint.at_block_begin(self._blocks[0]):
            one = llvm.mlir_constant(ir.IntegerAttr.get(values.integer_type(), 1))
            self._shadows[holder] = llvm.alloca(llvm.PointerType.get(), one, values.integer_type(1))
        return self._shadows[holder]

    def _passed_by(self, jump: Any, argument: Any) -> Any:
        if isinstance(jump, llvm.BrOp):
            return self.of(jump.destOperands[argument.arg_number])
        edges = zip(jump.successors, (jump.trueDestOperands, jump.falseDestOperands), strict=True)
        flags = [self.of(operands[argument.arg_number]) for block, operands in edges if block == argument.owner]
        return llvm.select(jump.condition, *flags) if len(flags) == 2 else flags[0]


def _is_variable(slot: Any) -> bool:
    """Whether it is a stack slot for one address, which is only loaded and stored."""
    if not isinstance(slot.owner, llvm.AllocaOp) or not isinstance(slot.owner.elem_type.value, llvm.PointerType):
        return False
    return all(
        isinstance(use.owner, llvm.LoadOp) or (isinstance(use.owner, llvm.StoreOp) and use.owner.value != slot)
        for use in slot.uses
    )
