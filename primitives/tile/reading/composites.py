"""NumPy's functions that are written in the tile language itself. Each is read into the kernel that calls it."""

from typing import Any

import numpy as np

from coopbench.primitives.tile import language as tile

from .values import UnsupportedError


def flatnonzero(a: Any) -> Any:
    return np.arange(a.size)[a.ravel() != 0]


def nonzero(a: Any) -> Any:
    return (flatnonzero(a),) if a.ndim == 1 else np.divmod(flatnonzero(a), a.shape[1])


def take(a: Any, indices: Any) -> Any:
    return a.ravel()[indices]


def diff(a: Any, *, prepend: Any = None, append: Any = None) -> Any:
    def edge(given: Any) -> Any:
        return given if np.ndim(np.asarray(given)) else np.full((*a.shape[:-1], 1), given)

    if prepend is not None:
        a = concatenate((edge(prepend), a), -1)
    if append is not None:
        a = concatenate((a, edge(append)), -1)
    return a[..., 1:] != a[..., :-1] if a.dtype == np.bool else a[..., 1:] - a[..., :-1]


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None and a.ndim == 2:
        return roll(a.ravel(), shift).reshape(a.shape)
    count = a.shape[axis or 0]
    indices = (np.arange(count) - int(shift)) % max(count, 1)
    return a[:, indices] if a.ndim == 2 and axis in (1, -1) else a[indices]


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if np.ndim(repeats):
        raise UnsupportedError("np.repeat takes one count here. Gather with np.searchsorted(counts.cumsum(), ...).")
    items = a.ravel() if axis is None else a
    indices = np.arange(items.shape[axis or 0] * int(repeats)) // repeats
    return items[:, indices] if items.ndim == 2 and axis in (1, -1) else items[indices]


def tile_(a: Any, reps: Any) -> Any:
    return a[..., np.arange(a.shape[-1] * int(reps)) % a.shape[-1]]


def concatenate(arrays: Any, axis: Any = 0) -> Any:
    arrays = [np.asarray(each) for each in arrays]
    first = arrays[0]
    is_along_rows = first.ndim == 2 and axis in (1, -1)
    total = sum([each.shape[axis] for each in arrays])
    shape = (first.shape[0], total) if is_along_rows else (total, *first.shape[1:])
    joined, start = np.zeros(shape, np.result_type(*[each.dtype for each in arrays])), 0
    for each in arrays:
        stop = start + each.shape[axis]
        part = (..., slice(start, stop)) if is_along_rows else slice(start, stop)
        if each.ndim != first.ndim or (each.ndim == 2 and each.shape[axis - 1] != first.shape[axis - 1]):
            raise ValueError("the tiles to join differ in another axis. Slice them to one shape.")
        joined[part] = each
        start = stop
    return joined


def stack(arrays: Any, axis: Any = 0) -> Any:
    return concatenate([each[:, None] if axis in (1, -1) else each[None, :] for each in arrays], axis)


def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    count = ary.shape[axis]
    if np.ndim(np.asarray(indices_or_sections)):
        bounds = [0, *indices_or_sections, count]
    elif count % indices_or_sections:
        raise ValueError("the length does not split into that many equal parts. Slice the tile instead.")
    else:
        bounds = [each * (count // indices_or_sections) for each in range(indices_or_sections + 1)]
    parts = [slice(*pair) for pair in zip(bounds[:-1], bounds[1:], strict=True)]  # noqa: RUF007
    return [ary[..., part] if axis in (1, -1) else ary[part] for part in parts]


def outer(a: Any, b: Any) -> Any:
    return a.ravel()[:, None] * b.ravel()


def isin(element: Any, test_elements: Any) -> Any:
    found = np.zeros_like(element, np.bool)
    for index in range(len(test_elements)):
        found = found | (element == np.copy(test_elements[index]))
    return found


def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    # Here a Python number keeps its own type.
    v = np.copy(v)

    def is_before(item: Any) -> Any:
        """NaN is the largest value."""
        return (item <= v) | (v != v) if side == "right" else (item < v) | ((v != v) & (item == item))

    if np.ndim(v) == 0:
        return np.count_nonzero(is_before(a))
    found, step = np.zeros(v.shape, np.int64), len(a)
    while step:
        further = np.minimum(found + (step + 1) // 2, len(a))
        found = np.where(is_before(a[further - 1]), further, found)
        step //= 2
    return found


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind == "c":
        raise UnsupportedError("np.nan_to_num takes real numbers here. Apply it to t.real and t.imag.")
    if x.dtype.kind != "f":
        return x.copy()
    number, largest = x.dtype.type, np.finfo(x.dtype).max
    finite = np.where(x == np.inf, number(largest if posinf is None else posinf), x)
    finite = np.where(x == -np.inf, number(-largest if neginf is None else neginf), finite)
    return np.where(x != x, number(nan), finite)


def round_(a: Any, decimals: Any = 0) -> Any:
    if decimals < 0:
        raise UnsupportedError("decimals cannot be negative here. Use np.rint(t / 100) * 100.")
    if a.dtype.kind in "iu":
        return a.copy()
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


def norm(x: Any, *, axis: Any = None, keepdims: Any = False) -> Any:
    size = abs(x.astype(np.float64) if x.dtype.kind in "biu" else x)
    return np.sqrt((size * size).sum(axis, keepdims=keepdims))


def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


def nansum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.where(a == a, a, np.zeros_like(a)).sum(axis, keepdims=keepdims)


def median(a: Any) -> Any:
    ordered = np.sort(a.ravel())
    middle = ordered[(a.size - 1) // 2 : a.size // 2 + 1].mean()
    # A sort puts any NaN last.
    return middle.dtype.type(np.nan) if a.size and ordered[-1] != ordered[-1] else middle


def _row_numbers(a: Any) -> Any:
    return (np.arange(a.size) // a.shape[1]).astype(np.int32)


def sort_rows(a: Any) -> Any:
    """The second sort is stable, and so keeps each row's items in order."""
    keys, rows = tile.sort(a.ravel(), _row_numbers(a))
    return tile.sort(rows, keys)[1].reshape(a.shape)


def argsort_rows(a: Any) -> Any:
    rows, columns = np.divmod(np.argsort(a.ravel()).astype(np.int32), a.shape[1])
    return tile.sort(rows, columns)[1].astype(np.int64).reshape(a.shape)


def scan_rows(a: Any, ufunc: Any) -> Any:
    def within_row(before: Any, own: Any) -> Any:
        """Each is a total, and whether a row starts among its items."""
        return own[0] if own[1] else ufunc(before[0], own[0]), before[1] | own[1]

    starts_row = np.arange(a.size) % a.shape[1] == 0
    return tile.scan((a.ravel(), starts_row), within_row)[0].reshape(a.shape)


FUNCTIONS: dict[Any, Any] = {
    **{getattr(np, each.__name__): each for each in (flatnonzero, nonzero, take, diff, roll, repeat, concatenate)},
    **{getattr(np, each.__name__): each for each in (stack, outer, isin, searchsorted, nan_to_num)},
    **{getattr(np, each.__name__): each for each in (split, ptp, nansum, median)},
    np.tile: tile_,
    np.round: round_,
    np.around: round_,
    np.linalg.norm: norm,
}
