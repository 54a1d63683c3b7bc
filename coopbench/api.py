"""The public functions beside the factories."""

from typing import Any

from .primitives import frontends
from .primitives.build.compiled import CompiledKernel
from .primitives.machine.targets import parse_arch
from .primitives.policy.knobs import SHAPE_KNOBS
from .primitives.wrappers.policies import all_knobs, resolve_policy
from .results.policy import Policy
from .workloads.kernels import find_collective


def find_policy(
    workload: str, dtype: Any, *, size: int | None = None, arch: str | None = None, **pinned: Any
) -> Policy:
    """The policy that a wrapper would use.

    Args:
        workload: A built-in one, such as ``copy``, ``scan``, ``sort`` or ``topk``.
        dtype: The item type.
        size: The tile size. By default it is 2,048 for a sort, and otherwise whatever is fastest.
        arch: The target, such as ``"sm_80"``. By default this machine's GPU, else ``COOPBENCH_ARCH``.
        pinned: Knobs that are fixed, by their names in a policy; also ``op`` or ``value_dtype``.

    >>> find_policy("scan", "int32", size=2048, threads_per_block=128).knobs["items_per_thread"]
    16
    """
    pinned = {name: value for name, value in pinned.items() if value is not None}
    size = pinned.pop("tile_size", size)
    meaning = {name: pinned.pop(name) for name in ("op", "value_dtype") if name in pinned}
    primitive = find_collective(workload, dtype, **meaning)
    names = {knob.keyword: knob.name for knob in (*SHAPE_KNOBS, *primitive.knobs)}
    given = {names.get(name, name): value for name, value in pinned.items()}
    known = [knob.name for knob in all_knobs(primitive)]
    if unknown := [name for name in given if name not in known]:
        raise TypeError(f"{workload} has no knob {unknown[0]!r}. Its knobs are {', '.join(known)}.")
    return resolve_policy(primitive, given, tile=size, arch=arch)


def compile(kernel: Any, signature: Any, *, arch: str) -> CompiledKernel:
    """Build and link a kernel for ``arch``. No GPU is needed.

    Args:
        kernel: A ``@cb.jit`` or ``@cuda.jit`` kernel, a plain function, or a tile kernel with or without its grid.
        signature: Its argument types, such as ``"void(int32[::1], int32[::1])"`` or a tuple of its compiler's types.
            A tile kernel depends on its arrays' shapes, so for one give the arguments of a call, with NumPy arrays.
            Types alone stand for 1,024 items along each axis.
        arch: ``"sm_75"`` or later.

    Returns:
        An object with ``ptx``, ``cubin``, ``registers``, ``shared_bytes``, ``local_bytes``, ``occupancy`` and
        ``findings``. Print it to see what is likely to make the kernel slow. That of a tile kernel also has the
        ``source`` of the Numba kernel that it is lowered to, and its ``policy``.
    """
    if compile_example := getattr(kernel, "_compile_example", None):
        compiled: CompiledKernel = compile_example(signature, arch)
        return compiled
    return frontends.of(kernel, getattr(signature, "args", signature)).compile(kernel, signature, parse_arch(arch))
