"""`torch.ops.coopbench.launch`, which stands for the launch of any tile kernel in a traced graph.

`integers` has the grid, and then all that the arguments take from it, in order. `constants` is JSON, with the kernel's
name and handle, the dtype of each tensor that is a carrier, and a **source** for each of the flattened arguments. That
is a list of a kind and its details. `are_apart` is set once PyTorch has made the graph functional. From then on the
tensors that are read count as lying apart from the written ones, wherever a compiler puts them.
`originals` may then have the written tensors again, as they are before the launch.

The graph holds no compiled kernel. It launches the kernel as Python would, so it follows the tables and the globals.
"""

import functools
import itertools
import json
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental.symbolic_shapes import statically_known_true

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.arguments import Opening, flattened, unflattened
from coopbench.primitives.runtime.dispatch import Binding
from coopbench.primitives.runtime.launch_config import parse_grid
from coopbench.tile.kernel import TileKernel
from coopbench.torch import handles

from . import aliases, carriers, guards
from .writes import written_tensors

_SCHEMA = (
    "launch(Tensor(a!)[] written, Tensor[] read, SymInt[] integers, str constants, bool are_apart, Tensor[] originals)"
    " -> ()"
)
_KEPT_LAUNCHES = 1024


def missing_gradient(subject: str) -> ValueError:
    return ValueError(
        f"{subject} requires a gradient, and a launch has none. Launch the kernel in a torch.autograd.Function, "
        "pass .detach(), or use torch.no_grad()."
    )


def call(handle: str, name: str, grid: Sequence[Any], arguments: Sequence[Any], written: Sequence[Tensor]) -> None:
    bases: list[Tensor] = []
    for tensor in written:
        if not any(aliases.share_storage(tensor, base) for base in bases):
            bases.append(aliases.base_of(tensor))
    read: list[Tensor] = []
    integers = [*grid]

    def source_of_tensor(tensor: Tensor) -> list[Any]:
        for number, base in enumerate(bases):
            if not aliases.share_storage(tensor, base):
                continue
            if aliases.are_alike(tensor, base):
                return ["written", number]
            if not aliases.are_alike(aliases.base_of(tensor), base):
                raise ValueError(
                    f"{name} writes a tensor that shares memory with another argument, and PyTorch cannot trace how. "
                    "Make both as slices of one tensor in the traced function, after any .detach() or .view(dtype)."
                )
            integers.extend([*base.stride(), *aliases.place_in(base, tensor)])
            return ["view", number, _dtype_name(tensor), tensor.ndim]
        read.append(tensor)
        return ["read", len(read) - 1]

    def source_of(value: Any) -> list[Any]:
        if isinstance(value, Tensor):
            return source_of_tensor(value)
        if isinstance(value, torch.SymInt):
            integers.append(value)
            return ["integer"]
        if isinstance(value, Opening):
            return ["tuple", value.member_count, None if value.kind is tuple else handles.handle_of(value.kind)]
        return ["constant", value if value is None or type(value) in (bool, int, float) else handles.handle_of(value)]

    sources = [source_of(value) for argument in arguments for value in flattened(argument)]
    tensors = [*bases, *read]
    dtypes = {number: _dtype_name(each) for number, each in enumerate(tensors) if carriers.needs_carrier(each)}
    for number in dtypes:
        # PyTorch would go from a written view back to its base, so the carrier is a copy.
        carrier = carriers.carrier_of(tensors[number])
        tensors[number] = carrier.clone() if number < len(bases) else carrier
    constants = json.dumps([name, handle, list(dtypes.items()), sources])
    _launch(tensors[: len(bases)], tensors[len(bases) :], integers, constants, False, [])
    for number in dtypes.keys() & range(len(bases)):
        carriers.carrier_of(bases[number]).copy_(tensors[number])


def _dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class _TracedLaunch:
    """One launch of a graph, as its `constants` describe it."""

    def __init__(self, constants: str) -> None:
        self._name, handle, self._carried_dtypes, sources = json.loads(constants)
        self._kernel: TileKernel = handles.resolve(handle)()
        self._sources = [(kind, *map(handles.resolve, details)) for kind, *details in sources]
        self._tensor_kinds = [kind for kind, *_ in sources if kind in ("read", "written", "view")]
        self._checked_programs: weakref.WeakSet[Any] = weakref.WeakSet()

    def run(self, written: list[Tensor], read: list[Tensor], integers: list[int], are_apart: bool) -> None:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*written, *read)):
            raise missing_gradient(f"an argument of {self._name}")
        if are_apart:
            read = [aliases.apart_from(written, tensor) for tensor in read]
        if self._carried_dtypes:
            tensors = [*written, *read]
            for number, dtype in self._carried_dtypes:
                tensors[number] = carriers.carried(tensors[number], getattr(torch, dtype))
            written, read = tensors[: len(written)], tensors[len(written) :]
        self._launch(written, read, integers)

    def _launch(self, written: list[Tensor], read: list[Tensor], integers: list[int]) -> None:
        remaining = iter(integers)
        grid = parse_grid(_take(remaining, 3), self._name)
        values: list[Any] = []
        for source in self._sources:
            match source:
                case "read", number:
                    values.append(read[number])
                case "written", number:
                    values.append(written[number])
                case "constant", value:
                    values.append(value)
                case ("integer",):
                    values.append(next(remaining))
                case "tuple", member_count, kind:
                    values.append(Opening(kind or tuple, member_count))
                case "view", number, dtype, ndim:
                    base = written[number]
                    strides = _take(remaining, base.ndim)
                    if not _has_strides(base, strides):
                        return self._launch_on_copy(written, read, integers, number, strides)
                    values.append(aliases.view_at(base, getattr(torch, dtype), _take(remaining, 1 + 2 * ndim)))
        return self._kernel._caller.call(self._prepare, grid, None, *unflattened(values))

    def _launch_on_copy(
        self, written: list[Tensor], read: list[Tensor], integers: list[int], number: int, strides: Sequence[int]
    ) -> None:
        """A view's place holds only in a base with the strides that were traced."""
        base = written[number]
        copy = base.new_empty_strided(base.shape, strides).copy_(base)
        self._launch([copy if each is base else each for each in written], read, integers)
        base.copy_(copy)

    def _prepare(self, grid: Dim, arguments: Sequence[Any], *others: Any) -> tuple[Binding, Dim]:
        """As the kernel's own, and it checks each new plan against what PyTorch was told."""
        binding, grid = self._kernel._prepare(grid, arguments, *others)
        if 0 not in grid and binding.program not in self._checked_programs:
            if any(self._tensor_kinds[number] == "read" for number in written_tensors(self._kernel, grid, arguments)):
                raise RuntimeError(
                    f"{self._name} now writes a tensor that it only read when this graph was traced, as it may after a "
                    "global has changed. Trace it again; for torch.compile, call torch.compiler.reset()."
                )
            self._checked_programs.add(binding.program)
        return binding, grid


def _take(integers: Iterator[int], count: int) -> tuple[int, ...]:
    return tuple(itertools.islice(integers, count))


def _has_strides(tensor: Tensor, strides: Sequence[int]) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return all(stride == wanted or length <= 1 for length, stride, wanted in axes)


_traced_launch = functools.lru_cache(_KEPT_LAUNCHES)(_TracedLaunch)


def _run(
    written: list[Tensor], read: list[Tensor], integers: list[int], constants: str, are_apart: bool, originals: Any
) -> None:
    for tensor, original in zip(written, originals, strict=False):
        if tensor.data_ptr() != original.data_ptr():
            tensor.copy_(original)
    _traced_launch(constants).run(written, read, integers, are_apart)


def _run_on_fakes(written: list[Tensor], read: list[Tensor], *others: Any) -> None:
    """Dynamo meets the operator itself when it compiles a graph that was traced before."""
    guards.guard_overlaps(written, read)


def _make_functional(mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    written, read, integers, constants, *_ = arguments
    tensors = [*written, *read]
    if any(aliases.share_storage(each, other) for after, each in enumerate(written, 1) for other in tensors[after:]):
        raise ValueError(
            f"{json.loads(constants)[0]} writes a tensor that shares memory with another argument, and did not when "
            "this graph was traced. Trace it again with such arguments, or compile the function itself."
        )
    # If an older Inductor copies an input for an operator to write, it takes the input's offset twice.
    has_offset = not all(statically_known_true(each.storage_offset() == 0) for each in written)
    originals = written if has_offset and torch.__version__ < "2.13" else []
    return mode.__torch_dispatch__(operator, types, (written, read, integers, constants, True, originals), {})


def _note_writes(keys: Any, written: list[Tensor], *others: Any) -> None:
    """Autograd then refuses to use a tensor that it saved before the launch, in a trace as in a run."""
    torch._C._increment_version(written)
    _launch.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, written, *others)


# `torch.library.custom_op` would do all this, but takes over twice as long to pass a call on.
_library = torch.library.Library("coopbench", "FRAGMENT")
_library.define(_SCHEMA, tags=[torch.Tag.pt2_compliant_tag])
_library.impl("launch", _note_writes, "ADInplaceOrView", with_keyset=True)
_library.impl("launch", _run, "CompositeExplicitAutograd")
torch.library.register_fake("coopbench::launch", _run_on_fakes, lib=_library)
torch.library.register_torch_dispatch("coopbench::launch", FunctionalTensorMode, _make_functional, lib=_library)
_launch = torch.ops.coopbench.launch.default
