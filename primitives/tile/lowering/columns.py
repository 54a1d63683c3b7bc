"""The reduction and the scan of programs that run side by side. graph/columns.py says which do."""

from dataclasses import dataclass
from typing import Any, ClassVar

from coopbench.primitives.block.reduce import Reduce
from coopbench.primitives.block.scan import Scan
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.policy.knobs import Knob, thread_count
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.wrappers.operators import OperatorPrimitive, parse_operator
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.results.policy import Knobs


class _OfColumn(OperatorPrimitive):
    """Its `lanes` are interleaved with those of the block's other programs."""

    workload = ""
    knobs: ClassVar[tuple[Knob, ...]] = ()
    is_interleaved = True
    objection = Primitive.objection
    is_duplicate = Primitive.is_duplicate

    def scratch_bytes(self, knobs: Knobs) -> int:
        levels = self.threads(knobs)
        groups = thread_count(knobs) // levels
        band = 1 if WARP % groups else min(WARP // groups, levels)
        return levels // band * self.op.most_bytes if levels > 1 else 0

    def suits_elastic_block(self, knobs: Knobs) -> bool:
        return False

    def _collective(self, knobs: Knobs) -> str:
        return "coopbench::ColumnFold<E, B, GROUPS>"


@dataclass(frozen=True)
class ColumnReduce(_OfColumn, Reduce):
    name = "column reduce"

    def _needs_broadcast(self, knobs: Knobs) -> bool:
        return False


@dataclass(frozen=True)
class ColumnScan(_OfColumn, Scan):
    name = "column scan"


def column_primitive(factory: str, dtype: DType, op: Any, levels: int) -> OperatorPrimitive:
    """In place of the wrapper of that name."""
    item = parse_dtype(dtype)
    if factory == "reduce":
        return ColumnReduce(item, parse_operator(op, item), lanes=levels)
    return ColumnScan(item, parse_operator(op, item), factory == "exclusive_scan", lanes=levels)
