"""A workload's inputs and their right outputs, checked and made ready for the GPU's worker."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from coopbench.primitives import frontends, layout
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.dtypes import ItemType, kind_of, supported_dtype
from coopbench.primitives.runtime.kernel_calls import parse_grid, parse_shared_bytes
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Knobs
from coopbench.tuning.candidate import Candidate, CandidateLaunch
from coopbench.tuning.workload import Workload, names_for

Array = NDArray[Any]

#: Prime, so that the last tile of any size is partial.
CHECKED_ITEMS = 500_009
_RTOL = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-10}


@dataclass(frozen=True)
class HostArray:
    """An array of any strides, as the bytes that it spans. An output that the kernel need not read has none.

    The view's offset counts from the lowest of those bytes.
    """

    view: View
    data: NDArray[np.uint8] | None

    @property
    def span(self) -> int:
        low, high = self.view.extent()
        return high - low


@dataclass(frozen=True)
class Field:
    """One scalar of an output's items, and how closely it must match."""

    offset: int
    dtype: np.dtype[Any]
    rtol: float = 0
    atol: float = 0


@dataclass(frozen=True)
class Expected:
    """The start of one output. The rest of it must be left alone."""

    values: Array
    fields: tuple[Field, ...]


class Case:
    """One set of a kernel's arguments. The user's own arrays are only ever read."""

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int) -> None:
        self._workload = workload
        self._dtype = dtype
        self._size = size
        made = workload.inputs({"rng": np.random.default_rng(0), "items": items, **names_for(dtype, size, {})})
        if not isinstance(made, Mapping):
            raise ValueError(f"inputs returned a {type(made).__name__}. Return a dict of the kernel's arguments.")
        self.arguments = {name: _on_host(name, value) for name, value in made.items()}
        self.arrays = {name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)}
        #: The reference's last result, with the `reference_key` that it is for.
        self._latest: tuple[object, dict[str, Expected]] | None = None
        self._lock = threading.Lock()

    def grid(self, knobs: Knobs) -> Dim:
        grid = self._workload.grid(self._offered(knobs))
        try:
            if 0 not in (dim := parse_grid(grid, self._workload.name)):
                return dim
        except ValueError:
            pass
        raise ValueError(f"grid returned {grid!r}. Return a count of blocks, or a tuple of two or three.")

    def launch(self, candidate: Candidate, knobs: Knobs) -> CandidateLaunch:
        if shared_bytes := self._workload.shared_bytes:
            size = parse_shared_bytes(shared_bytes(self._offered(knobs)), self._workload.name)
            candidate = candidate._replace(shared_bytes=size)
        return CandidateLaunch(candidate, self.grid(knobs))

    def reference_key(self, knobs: Knobs) -> object:
        """Equal for two configurations that have the same right output."""
        offered = names_for(self._dtype, self._size, knobs)
        return [offered[name] for name in self._workload.reference.names if name in offered.keys() - self.arguments]

    def expected(self, knobs: Knobs) -> dict[str, Expected]:
        with self._lock:
            if self._latest is None or self._latest[0] != self.reference_key(knobs):
                self._latest = self.reference_key(knobs), self._compute(knobs)
            return self._latest[1]

    @property
    def items(self) -> int:
        return max(array.size for array in self.arrays.values())

    def bytes_moved(self, like: "Case", knobs: Knobs) -> int:
        """Inputs read once and outputs written once. `like` shows how much of each output is, and may be smaller."""
        outputs = like.expected(knobs)
        moved = 0.0
        for name, array in self.arrays.items():
            written_share = outputs[name].values.size / max(like.arrays[name].size, 1) if name in outputs else 0
            moved += array.nbytes * written_share
            if not written_share or name in self._workload.reference.names:
                moved += array.nbytes
        return round(moved)

    def for_gpu(self, outputs: Mapping[str, Any]) -> dict[str, HostArray | np.generic]:
        """An output that the reference does not take is one that the kernel only writes."""
        blank = outputs.keys() - self._workload.reference.names
        return self.arguments | {name: _spanned(array, name in blank) for name, array in self.arrays.items()}

    def _offered(self, knobs: Knobs) -> dict[str, Any]:
        """What the user's functions may ask for."""
        return names_for(self._dtype, self._size, knobs) | self.arguments

    def _compute(self, knobs: Knobs) -> dict[str, Expected]:
        found = self._workload.reference(self._offered(knobs))
        if not isinstance(found, Mapping) or not found:
            raise ValueError("reference must return a dict from the names of the output arrays to their right values.")
        return {name: self._output(name, np.asarray(_on_host(name, values))) for name, values in found.items()}

    def _output(self, name: str, values: Array) -> Expected:
        if (array := self.arrays.get(name)) is None:
            raise ValueError(f"reference returned {name!r}, which is none of the arrays: {', '.join(self.arrays)}.")
        values = np.atleast_1d(values)
        if values.shape[1:] != array.shape[1:] or len(values) > len(array):
            raise ValueError(f"reference gave {name} the shape {values.shape}, but that array has {array.shape}.")
        if not array.flags.c_contiguous:
            raise ValueError(f"the output {name} is not C-contiguous. Make it with np.empty or np.ascontiguousarray.")
        values = np.ascontiguousarray(values, array.dtype)
        return Expected(values, tuple(self._field(values, *leaf) for leaf in _real_leaves(array.dtype)))

    def _field(self, values: Array, offset: int, dtype: np.dtype[Any]) -> Field:
        if kind_of(dtype) != "f":
            return Field(offset, dtype)
        rtol = _RTOL[dtype.name] if self._workload.rtol is None else self._workload.rtol
        atol = self._workload.atol
        if atol is None:
            # Sums that cancel are off by a share of their terms, not of their result.
            sample = values.ravel()[:: values.size // 65536 | 1].copy().view(np.uint8).reshape(-1, values.itemsize)
            sizes = np.abs(sample[:, offset : offset + dtype.itemsize].copy().view(dtype).astype(np.float64))
            sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
            atol = rtol * float(np.median(sizes)) if sizes.size else 0
        return Field(offset, dtype, rtol, atol)


def _real_leaves(dtype: np.dtype[Any]) -> list[tuple[int, np.dtype[Any]]]:
    found = []
    for offset, leaf in layout.leaves(dtype):
        part = np.dtype(f"f{leaf.itemsize // 2}") if leaf.kind == "c" else leaf
        found += [(start, part) for start in range(offset, offset + leaf.itemsize, part.itemsize)]
    return found


def _on_host(name: str, value: Any) -> Any:
    """A NumPy scalar, or an array that cannot be written to."""
    if hasattr(value, "__cuda_array_interface__"):
        cuda = frontends.active().cuda
        cuda.synchronize()  # It may still be in the making, on any stream.
        value = cuda.as_cuda_array(value).copy_to_host()
    if isinstance(value, bool | int | float | complex):
        value = np.array(value)[()]
    if not isinstance(value, np.ndarray | np.number | np.bool) or not supported_dtype(value.dtype):
        what = f"has dtype {value.dtype}" if isinstance(value, np.ndarray) else f"is a {type(value).__name__}"
        raise ValueError(f"{name} {what}. Use a number, or a NumPy or GPU array of a dtype that the wrappers take.")
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _spanned(array: Array, is_blank: bool) -> HostArray:
    view = View.of_numpy(array)
    low, high = view.extent()
    data = None
    if not is_blank and array.size:
        lowest = np.atleast_1d(array)[tuple(slice(-1, None) if step < 0 else slice(1) for step in array.strides)]
        data = as_strided(lowest.reshape(1).view(np.uint8), (high - low,), (1,), writeable=False)
    return HostArray(view._replace(offset=-low), data)
