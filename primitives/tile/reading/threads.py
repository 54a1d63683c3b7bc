"""What one thread does for its program, and the way down to code for each thread."""

from types import SimpleNamespace
from typing import Any

from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.formulas import is_fp8
from coopbench.primitives.tile.graph.nodes import FLOAT64, Memory, Node
from coopbench.primitives.tile.interpreter import ATOMICS
from coopbench.primitives.tile.language import PerThreadFunction

from . import arrays, moves
from .broadcasting import UNEQUAL
from .builder import Builder
from .scalars import as_node
from .values import Array, Method, Reader, Scalar, Tile, UnsupportedError, describe, dtype_of, is_constant

_WORDS = "int32", "uint32", "int64", "uint64"
_ATOMIC_DTYPES: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("add", "sub", "min", "max", "nanmin", "nanmax"), (*_WORDS, "float32", "float64")
)
_ATOMIC_DTYPES |= dict.fromkeys(("inc", "dec"), ("uint32", "uint64"))


def of_cuda(name: str) -> Any:
    if name == "atomic":
        return SimpleNamespace(**{each: Method(f"cuda.atomic.{each}", Reader(_atomic, each)) for each in ATOMICS})
    remedy = "Use NumPy's functions on tiles, or tile.per_thread for a thread's own code."
    if name in ("blockIdx", "grid"):
        remedy = "Use tile.program_id()."
    elif name.startswith(("sync", "threadfence")):
        remedy = "Leave it out, since barriers are added where they are needed."
    raise UnsupportedError(f"cuda.{name} is not supported in a tile kernel, whose threads are a knob. {remedy}")


def _atomic(builder: Builder, name: str, array: Any, index: Any, *operands: Any) -> Scalar:
    if not isinstance(array, Array):
        raise TypeError(f"cuda.atomic.{name} takes an array, an index and a value; got {describe(array)} first.")
    if array.dtype.name not in (dtypes := _ATOMIC_DTYPES.get(name, _WORDS)):
        raise TypeError(f"cuda.atomic.{name} takes {', '.join(dtypes)}; got {array.dtype}.")
    line, at = arrays.locate(builder, array, index)
    if not isinstance(at, Scalar) or any(isinstance(each, Tile | Array) for each in operands):
        raise TypeError(f"cuda.atomic.{name} changes one item by a scalar. For tiles, use tile.atomic_add.")
    if len(operands) != (wanted := 2 if name == "cas" else 1):
        raise TypeError(f"cuda.atomic.{name} takes an array, an index and {wanted} more.")
    values = tuple(as_node(builder, each, array.dtype) for each in operands)
    return Scalar(builder.add(nodes.Atomic(name, line, at.node, values, dtype=array.dtype)))


def print_once(builder: Builder, *values: Any) -> None:
    def printed(value: Any) -> Node | str:
        if isinstance(value, Tile | Array):
            raise UnsupportedError("a GPU prints only scalars. Run the kernel with .interpret to print a tile.")
        if not isinstance(value, Scalar):
            return str(value)
        return as_node(builder, value, nodes.INT64 if dtype_of(value).kind in "biu" else FLOAT64)

    builder.add(nodes.Print(tuple(map(printed, values))))


def per_thread(builder: Builder, function: PerThreadFunction, t: Any, *others: Any, **options: Any) -> Tile:
    tile = moves.as_tile(builder, t, "a per_thread function")
    if not is_constant(tuple(options.values())):
        raise TypeError("the keywords of a per_thread function are constants. Pass other values by position.")

    def passed(value: Any) -> Node | Memory | None:
        if value is None:
            return None
        if is_fp8(dtype_of(value)):
            raise TypeError("a thread's own code cannot compute with FP8. Convert it to float32 first.")
        if isinstance(value, Tile):
            builder.require_equal_lengths(tile.length, value.length, UNEQUAL)
        if not isinstance(value, Array):
            return as_node(builder, value)
        if not _is_whole(builder, value):
            raise UnsupportedError("a per_thread function takes whole arrays. Pass the array and the index apart.")
        return value.memory

    arguments = tuple(map(passed, (tile, *others)))
    step = nodes.PerThread(function.make, arguments, options, dtype=tile.dtype, length=tile.length)
    return Tile.of(builder.add(step))


def _is_whole(builder: Builder, array: Array) -> bool:
    view = array.memory.view
    assert view
    if array.order != tuple(range(len(view.shape))):
        return False
    zero, one = builder.constant(0), builder.constant(1)
    pairs = zip(array.spans, view.shape, strict=True)
    return all(span[:2] == (zero, one) and builder.ranges.exact(span.length) == length for span, length in pairs)
