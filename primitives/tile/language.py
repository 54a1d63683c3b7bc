"""The functions of a tile kernel. Each body is the function's meaning in NumPy, and is what `interpret` runs."""

import contextvars
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.block.ordinal import ordinals_of
from coopbench.primitives.items.dtypes import kind_of, parse_dtype
from coopbench.primitives.wrappers.simulation import stable_order

from .graph.formulas import is_narrow_float, saturated
from .operators import accumulate, as_columns, named_ufunc

Tile = NDArray[Any]


class Running(NamedTuple):
    """The program that the interpreter is in."""

    program: tuple[int, int, int]
    grid: tuple[int, int, int]


running = contextvars.ContextVar[Running]("running")


def _running(name: str, axis: int) -> Running:
    if axis not in (0, 1, 2):
        raise ValueError(f"axis={axis!r} is not an axis of the grid. Use 0, 1 or 2.")
    if (now := running.get(None)) is None:
        raise RuntimeError(f"tile.{name} is for a @tile.jit kernel. Launch that as kernel[programs](...).")
    return now


def _one_axis(name: str, array: Any) -> Tile:
    if np.ndim(array) != 1:
        raise ValueError(f"tile.{name} takes a 1-D array; got shape {np.shape(array)}. Pass a row, such as x[row].")
    return np.asarray(array)


def program_id(axis: int = 0) -> int:
    """This program's place along an axis of the grid."""
    return _running("program_id", axis).program[axis]


def num_programs(axis: int = 0) -> int:
    """The count of programs along an axis of the grid."""
    return _running("num_programs", axis).grid[axis]


def load(a: Any, dtype: Any = None) -> Tile:
    """All of a 1-D array, of any length and stride. Half and FP8 types become float32, unless ``dtype`` is given."""
    array = _one_axis("load", a)
    if dtype is None:
        return array.astype(np.float32 if is_narrow_float(array.dtype) else array.dtype)
    return array.astype(parse_dtype(dtype).numpy)


def store(a: Any, t: Any) -> None:
    """Write a tile to a 1-D array of the same length. It converts as ``astype`` does, except that FP8 saturates."""
    if np.shape(t) != _one_axis("store", a).shape:
        raise ValueError(f"a tile of shape {np.shape(t)} cannot be stored in {len(a)} items. Make the lengths equal.")
    a[:] = saturated(t, a.dtype)


def prefetch(a: Any) -> None:
    """Start to bring a 1-D array into the L2 cache, for a later program. It changes only the speed."""
    _one_axis("prefetch", a)


def arange(*bounds: int, dtype: Any = None) -> Tile:
    """The indices from 0 to ``n - 1``, as int64 unless ``dtype`` is given. It also takes the bounds of a ``range``."""
    indices = range(*bounds)
    return np.arange(indices.start, indices.stop, indices.step).astype(parse_dtype(dtype or np.int64).numpy)


def chunks(n: int) -> Iterator[slice]:
    """Slices that cover ``range(n)`` in order. There is only one, unless their length is sure to change no result."""
    if n > 0:
        yield slice(0, operator.index(n))


def reduce(t: Any, op: Any = "+", *, dtype: Any = None) -> Any:
    """Fold a tile with an associative operator: a name such as ``"max"``, a function, or a `RawOp`.

    ``t`` may be a tuple of tiles. A function then takes two tuples of their items, and returns one. With a
    ``dtype``, the items are converted to it, and a sum or a product does not widen.
    """
    ufunc = named_ufunc(op)
    if ufunc and isinstance(t, tuple):
        return tuple(reduce(each, op, dtype=dtype) for each in t)
    t = _converted(t, dtype)
    if ufunc:
        return _converted(ufunc.reduce(_one_axis("reduce", t)), dtype)
    if not len(as_columns(t)[0]):
        raise ValueError("an empty tile cannot be reduced with an operator that has no identity.")
    totals = [column[-1] for column in accumulate(t, op, None)]
    return tuple(totals) if isinstance(t, tuple) else totals[0]


def scan(
    t: Any, op: Any = "+", *, exclusive: bool = False, reverse: bool = False, initial: Any = None, dtype: Any = None
) -> Any:
    """The running results of an operator, as for `reduce`, from ``initial`` on if that is given.

    An ``exclusive`` scan leaves out each result's own item. A ``reverse`` one starts at the last item, so the
    operator's first argument has the later items.
    """
    step = -1 if reverse else 1
    columns = [column[::step] for column in as_columns(_converted(t, dtype))]
    results = accumulate(tuple(columns) if isinstance(t, tuple) else columns[0], op, initial, needs_start=exclusive)
    count = len(columns[0])
    # With a start, there is one result more than there are items.
    kept = slice(count) if exclusive else slice(len(results[0]) - count, None)
    results = [_converted(result[kept][::step], dtype) for result in results]
    return tuple(results) if isinstance(t, tuple) else results[0]


def _converted(t: Any, dtype: Any) -> Any:
    if dtype is None:
        return t
    return tuple(_converted(each, dtype) for each in t) if isinstance(t, tuple) else t.astype(parse_dtype(dtype).numpy)


def sort(keys: Any, *values: Any, descending: bool = False) -> Any:
    """The sorted keys, or a tuple of those and the values. Equal keys keep their order, and NaN is the largest."""
    keys, *others = as_columns((keys, *values))
    order = stable_order(keys, is_float=kind_of(keys.dtype) == "f", descending=descending)
    return (keys[order], *(each[order] for each in others)) if others else keys[order]


def ordinal(t: Any, *, descending: bool = False) -> Any:
    """For each key of a tile, or for one key, an unsigned number that orders as `sort` does. See `block.ordinal`."""
    return ordinals_of(np.asarray(t), descending=descending)[()]


def topk(t: Any, k: int, *, largest: bool = True, out: Any = None) -> tuple[Tile, Tile]:
    """The ``k`` best items and their int64 indices, the best first. The earlier of equals wins.

    They are also stored in ``out``, a tuple of two 1-D arrays, which is quicker than to store them afterwards.
    """
    if not 0 <= k <= len(t):
        raise ValueError(f"k={k} is not from 0 to the tile's length, {len(t)}.")
    values, indices = sort(t, arange(len(t)), descending=largest)
    if out is not None:
        for array, result in zip(out, (values, indices), strict=True):
            store(array, result[:k])
    return values[:k], indices[:k]


def bincount(t: Any, bins: int) -> Tile:
    """How many items equal each integer from 0 to ``bins - 1``, as int64. Other items are not counted."""
    items = _one_axis("bincount", t).astype(np.int64, casting="same_kind")
    return np.bincount(items[(items >= 0) & (items < bins)], minlength=bins)


def atomic_add(a: Any, t: Any, at: Any = None) -> None:
    """Add to a 1-D array that other programs add to: to all of it, or ``at`` an index or a tile of indices."""
    np.add.at(_one_axis("atomic_add", a), arange(len(a)) if at is None else at, np.asarray(t).astype(a.dtype))


@dataclass(frozen=True)
class PerThreadFunction:
    """What `per_thread` returns."""

    make: Callable[..., Any]
    meaning: Callable[..., Any] | None

    def __call__(self, t: Any, *arguments: Any, **options: Any) -> Tile:
        if self.meaning is None:
            raise NotImplementedError(f"{self.make.__name__} has no meaning in NumPy. Give tile.per_thread one.")
        tile = _one_axis("per_thread", t)
        return np.asarray(self.meaning(tile.copy(), *arguments, **options)).astype(tile.dtype)


def per_thread(meaning: Callable[..., Any] | None) -> Callable[[Callable[..., Any]], PerThreadFunction]:
    """Make a function of a tile from code that works on a thread's own items, and may call any wrapper.

    Decorate a function that takes a policy and a dtype, builds its wrappers from those, and returns a device function
    ``step(items, valid, *others)``. That changes ``items``, its thread's part of a blocked tile of ``valid`` items. The
    others are the call's further arguments: numbers, None, whole arrays, and the thread's items of equally long tiles.
    The call's keywords are constants, and go to the decorated function.

    Args:
        meaning: The same function in NumPy, from the call's arguments to the new tile. `interpret` runs it, and
            so does a study's check. With None, the kernel can only be launched.
    """
    return functools.partial(PerThreadFunction, meaning=meaning)
