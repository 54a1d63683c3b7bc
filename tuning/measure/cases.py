"""A workload's inputs and their right outputs, checked and made ready for the GPU's worker."""

import threading
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives import frontends
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.items import fp8
from coopbench.primitives.items.dtypes import FP8_DTYPES, ItemType, supported_dtype
from coopbench.primitives.runtime.arguments import make_tuple, tuple_class
from coopbench.primitives.runtime.launch_checks import with_clean_states
from coopbench.primitives.runtime.launch_config import parse_grid, parse_shared_bytes
from coopbench.primitives.runtime.plan import Argument, Launch, Members, Plan
from coopbench.primitives.runtime.scalars import constant
from coopbench.primitives.runtime.snapshots import array_in
from coopbench.primitives.runtime.user_kernel import written_views
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.results.policy import Knobs
from coopbench.tuning.workload.candidate import Candidate, CandidateProgram, CaseLayout, ProgramCandidate
from coopbench.tuning.workload.workload import Workload, names_for

from .expected import Expected, Tolerance, is_float, real_leaves
from .host_arrays import PackedArrays, bytes_from, pack


class Case:
    """One set of a kernel's arguments. The user's own arrays are only ever read.

    Attributes:
        arguments: Numbers, NumPy arrays and tuples of those, by the kernel's names for them.
        arrays: The arrays among them. One in a tuple has a name such as `pair[0]`.
    """

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int) -> None:
        assert workload.inputs
        self.workload = workload
        self._dtype = dtype
        self._size = size
        made = workload.inputs({"rng": np.random.default_rng(0), "items": items, **names_for(dtype, size, {})})
        if not isinstance(made, Mapping):
            raise ValueError(f"inputs returned a {type(made).__name__}. Return a dict of the kernel's arguments.")
        self.arguments = {name: _on_host(name, value) for name, value in made.items()}
        self.arrays: dict[str, NDArray[Any]] = {}
        arguments = {name: self._as_argument(name, value) for name, value in self.arguments.items()}
        self.layout = CaseLayout(arguments, tuple(self.arrays))
        self.tolerance = Tolerance(workload.rtol, workload.atol)
        self.tolerance.check_names(self.arrays, "kernel's arrays")
        #: The reference's last result, with the `reference_key` that it is for.
        self._latest: tuple[object, dict[str, Expected]] | None = None
        self._lock = threading.Lock()

    def with_items(self, items: int) -> "Case":
        """This very case, unless the workload's `inputs` take a number of items."""
        takes_items = self.workload.inputs and "items" in self.workload.inputs.names
        return Case(self.workload, self._dtype, self._size, items) if takes_items else self

    def grid(self, knobs: Knobs) -> Dim:
        """For a workload of one launch."""
        assert self.workload.grid
        grid = self.workload.grid(self._offered(knobs))
        try:
            if 0 not in (dim := parse_grid(grid, self.workload.name)):
                return dim
        except ValueError:
            pass
        raise ValueError(f"grid returned {grid!r}. Return a count of blocks, or a tuple of two or three.")

    def program(self, candidate: Candidate, knobs: Knobs) -> CandidateProgram:
        """The candidate's launches on these arguments."""
        if isinstance(candidate, ProgramCandidate):
            return next(program for layout, program in candidate.programs if layout == self.layout)
        kernel = candidate.kernel
        shared_bytes = kernel.scratch_bytes
        if not shared_bytes and (callback := self.workload.shared_bytes):
            shared_bytes = parse_shared_bytes(callback(self._offered(knobs)), self.workload.name)
        plan = Plan(None, len(self.arrays))
        given = [self.layout.arguments[name] for name in candidate.parameters]
        arguments = with_clean_states(plan, kernel.look_back_states, given)
        plan.launches.append(Launch(kernel, self.grid(knobs), candidate.block, arguments, shared_bytes))
        plan.written = [view.slot for _, view in written_views(kernel, arguments) if view.slot >= 0]
        return CandidateProgram(plan, self.layout.arrays)

    def reference_key(self, knobs: Knobs) -> object:
        """Equal for two configurations that have the same right output."""
        offered = names_for(self._dtype, self._size, knobs)
        return [offered[name] for name in self._taken_by_reference() if name in offered.keys() - self.arguments]

    def expected(self, knobs: Knobs) -> dict[str, Expected]:
        """What the workload's reference gives. Empty if it has none."""
        with self._lock:
            if self._latest is None or self._latest[0] != self.reference_key(knobs):
                self._latest = self.reference_key(knobs), self._compute(self._offered(knobs))
            return self._latest[1]

    def expected_for(self, changed: Mapping[str, NDArray[np.uint8]]) -> dict[str, Expected]:
        """What a reference that takes no knobs gives if these arrays have other bytes."""

        def with_changes(name: str, value: Any) -> Any:
            if isinstance(value, tuple):
                members = [with_changes(f"{name}[{index}]", member) for index, member in enumerate(value)]
                return make_tuple(tuple_class(value), members)
            if name not in changed:
                return value
            view = View.of_numpy(value)
            return array_in(changed[name], view, -view.extent()[0])

        arguments = {name: with_changes(name, value) for name, value in self.arguments.items()}
        return self._compute(self._offered({}) | arguments)

    def needs_untuned_call(self, knobs: Knobs) -> bool:
        """Whether the check learns anything from the untuned call. `knobs` are any configuration's."""
        if self.workload.reference is None:
            return True
        if self.reference_key(knobs) != self.reference_key({}):
            # The untuned call then has other right outputs than a candidate has.
            return False
        outputs = self.expected(knobs)
        inputs = (self.arrays[name] for name in self.arrays.keys() - self._blank(outputs))
        has_float_inputs = any(is_float(dtype) for array in inputs for _, dtype in real_leaves(array.dtype))
        allows_rounding = any(field.allows_rounding for output in outputs.values() for field in output.fields)
        return (has_float_inputs and allows_rounding) or self._blank(outputs) != outputs.keys()

    @property
    def items(self) -> int:
        return max((array.size for array in self.arrays.values()), default=0)

    def bytes_moved(self, like: "Case", knobs: Knobs) -> int:
        """Inputs read once and outputs written once. `like` shows how much of each output is, and may be smaller."""
        outputs = like.expected(knobs)
        shares = {name: min(each.values.size / max(like.arrays[name].size, 1), 1) for name, each in outputs.items()}
        return self.bytes_moved_by(shares, self._taken_by_reference())

    def bytes_moved_by(self, written_shares: Mapping[str, float], read_outputs: Collection[str]) -> int:
        moved = 0.0
        for name, array in self.arrays.items():
            written_share = written_shares.get(name, 0)
            moved += array.nbytes * written_share
            if not written_share or name in read_outputs:
                moved += array.nbytes
        return round(moved)

    def for_gpu(self, outputs: Iterable[str]) -> PackedArrays:
        is_real, unread = self.workload.call is not None, self.workload.unread_slots
        return pack(self.arrays, self._blank(outputs), keeps_placement=is_real, unread=unread)

    def _blank(self, outputs: Iterable[str]) -> set[str]:
        """An output that the reference does not take is one that the kernel only writes."""
        return set(outputs).difference(self._taken_by_reference())

    def _as_argument(self, name: str, value: Any) -> Argument:
        """Each array that it meets gets the next slot."""
        if isinstance(value, tuple):
            members = (self._as_argument(f"{name}[{index}]", member) for index, member in enumerate(value))
            return Members(tuple_class(value), tuple(members))
        if number := constant(value):
            return number
        misalignment = value.ctypes.data % VECTOR_BYTES if self.workload.call else 0
        view = View.of_numpy(value)._replace(slot=len(self.arrays), misalignment=misalignment)
        self.arrays[name] = value
        return view

    def _taken_by_reference(self) -> tuple[str, ...]:
        return self.workload.reference.names if self.workload.reference else ()

    def _offered(self, knobs: Knobs) -> dict[str, Any]:
        """What the user's functions may ask for."""
        return names_for(self._dtype, self._size, knobs) | self.arguments

    def _compute(self, offered: Mapping[str, Any]) -> dict[str, Expected]:
        if self.workload.reference is None:
            return {}
        found = self.workload.reference(offered)
        if not isinstance(found, Mapping) or not found:
            raise ValueError("reference must return a dict from the names of the output arrays to their right values.")
        self.tolerance.check_names(found, "reference's outputs")
        return {name: self._output(name, np.asarray(_on_host(name, values))) for name, values in found.items()}

    def _output(self, name: str, values: NDArray[Any]) -> Expected:
        if (array := self.arrays.get(name)) is None:
            raise ValueError(f"reference returned {name!r}, which is none of the arrays: {', '.join(self.arrays)}.")
        values = np.atleast_1d(values)
        array = np.atleast_1d(array)
        if values.shape[1:] != array.shape[1:] or len(values) > len(array):
            raise ValueError(f"reference gave {name} the shape {values.shape}, but that array has {array.shape}.")
        if array.dtype in FP8_DTYPES:
            values = fp8.astype(values, array.dtype)
        if array.flags.c_contiguous:
            return Expected.of(name, np.ascontiguousarray(values, array.dtype), self.tolerance)
        if not self.workload.call:
            raise ValueError(f"the output {name} is not C-contiguous. Make it with np.empty or np.ascontiguousarray.")
        # What lies between the items of a strided output must stay as it is.
        view = View.of_numpy(array)
        low, high = view.extent()
        spanned = bytes_from(array, high - low).copy()
        array_in(spanned, view, -low)[: len(values)] = values
        return Expected.of(name, spanned.view(array.dtype), self.tolerance)


def _on_host(name: str, value: Any) -> Any:
    """A NumPy scalar, None, an enum's member, an array that cannot be written to, or a tuple of those."""
    if isinstance(value, tuple):
        return make_tuple(tuple_class(value), [_on_host(name, member) for member in value])
    if hasattr(value, "__cuda_array_interface__"):
        cuda = frontends.active().cuda
        cuda.synchronize()  # The array may still be in the making, on any stream.
        value = cuda.as_cuda_array(value).copy_to_host()
    if type(value) in (bool, int, float, complex):
        value = np.array(value)[()]
    if not isinstance(value, np.ndarray | np.generic) and constant(value):
        return value
    is_array = isinstance(value, np.ndarray)
    if not (is_array or constant(value)) or not supported_dtype(value.dtype):
        what = f"has dtype {value.dtype}" if is_array else f"is a {type(value).__name__}"
        raise ValueError(f"{name} {what}. Use a number, or a NumPy or GPU array of a dtype that the wrappers take.")
    if is_array:
        value = value.view()
        value.flags.writeable = False
    return value
