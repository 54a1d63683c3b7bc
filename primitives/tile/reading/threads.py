"""What one thread does for its program, and the way down to code for each thread."""

from types import SimpleNamespace
from typing import Any

from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.formulas import is_fp8
from coopbench.primitives.tile.graph.nodes import FLOAT64, Memory, Node
from coopbench.primitives.tile.interpreter import ATOMICS
from coopbench.primitives.tile.language import PerThreadFunction

from . import indexing, moves
from .builder import Builder
from .elementwise import UNEQUAL
from .scalars import as_node
from .values import Array, Method, Scalar, Span, Tile, UnsupportedError, describe, dtype_of

_WORDS = "int32", "uint32", "int64", "uint64"
_ATOMIC_DTYPES: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("add", "sub", "min", "max", "nanmin", "nanmax"), (*_WORDS, "float32", "float64")
)
_ATOMIC_DTYPES |= dict.fromkeys(("inc", "dec"), ("uint32", "uint64"))


def of_cuda(name: str) -> Any:
    if name == "atomic":
        return SimpleNamespace(**{each: _atomic(each) for each in ATOMICS})
    remedy = (
        "tile.program_id()" if name in ("blockIdx", "grid") else "tiles, or tile.per_thread for a thread's own code"
    )
    raise UnsupportedError(f"cuda.{name} has no meaning in a tile kernel, whose threads are a knob. Use {remedy}.")


def _atomic(name: str) -> Method:
    def read(builder: Builder, array: Any, index: Any, *operands: Any) -> Scalar:
        if not isinstance(array, Array):
            raise TypeError(f"cuda.atomic.{name} takes an array first; got {describe(array)}.")
        if array.dtype.name not in (dtypes := _ATOMIC_DTYPES.get(name, _WORDS)):
            raise TypeError(f"cuda.atomic.{name} takes {', '.join(dtypes)}; got {array.dtype}.")
        line, at = indexing.locate(builder, array, index)
        if not isinstance(at, Scalar) or any(isinstance(each, Tile | Array) for each in operands):
            raise TypeError(f"cuda.atomic.{name} changes one item by a scalar. For tiles, use tile.atomic_add.")
        if len(operands) != (wanted := 2 if name == "cas" else 1):
            raise TypeError(f"cuda.atomic.{name} takes an array, an index and {wanted} more.")
        values = tuple(as_node(builder, each, array.dtype) for each in operands)
        return Scalar(builder.add(nodes.Atomic(name, line, at.node, values, dtype=array.dtype)))

    return Method(read)


def print_once(builder: Builder, *values: Any) -> None:
    def printed(value: Any) -> Node | str:
        if isinstance(value, Tile | Array):
            raise UnsupportedError("a GPU prints only scalars. Run the kernel with .interpret to print a tile.")
        if not isinstance(value, Scalar):
            return str(value)
        return as_node(builder, value, nodes.INT64 if dtype_of(value).kind in "biu" else FLOAT64)

    builder.add(nodes.Print(tuple(map(printed, values))))


def per_thread(builder: Builder, function: PerThreadFunction, t: Any, *others: Any) -> Tile:
    tile = moves.as_tile(builder, t, "a per_thread function")

    def passed(value: Any) -> Node | Memory:
        if is_fp8(dtype_of(value)):
            raise TypeError("a thread's own code cannot compute with FP8. Convert it to float32 first.")
        if isinstance(value, Tile):
            builder.require_equal_lengths(tile.length, value.length, UNEQUAL)
        if not isinstance(value, Array):
            return as_node(builder, value)
        if not all(isinstance(axis, Span) and isinstance(axis.length, nodes.Given) for axis in value.axes):
            raise UnsupportedError("a per_thread function takes whole arrays. Pass the array and the index apart.")
        return value.memory

    arguments = tuple(map(passed, (tile, *others)))
    return Tile.of(builder.add(nodes.PerThread(function.make, arguments, dtype=tile.dtype, length=tile.length)))
