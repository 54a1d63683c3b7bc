"""Runs the compiler for a named architecture, with no GPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from numba_cuda_mlir import mlir_compiler, tools
from numba_cuda_mlir.descriptor import mlir_target
from numba_cuda_mlir.numba_cuda.core.compiler_lock import global_compiler_lock

from coopbench.primitives.build.identity import identify
from coopbench.primitives.machine.targets import Arch

from . import freshness


@contextmanager
def pretend_device(arch: Arch) -> Iterator[None]:
    """The compiler asks the driver for the architecture, even where it has been given one."""

    def capability(as_type: type = str) -> object:
        return divmod(arch.number, 10) if as_type is tuple else str(arch)

    with global_compiler_lock:
        real = tools.get_gpu_compute_capability
        tools.get_gpu_compute_capability = capability
        try:
            yield
        finally:
            tools.get_gpu_compute_capability = real


def lower_to_mlir(
    function: Any, argument_types: Sequence[Any], result_type: Any, options: Mapping[str, Any], arch: Arch
) -> Any:
    """The compiler's result, whose module no pass has run on yet. With None as `result_type`, that is inferred."""
    with pretend_device(arch), freshness.compiling_afresh(identify(function).jitted, arch):
        mlir_target.ensure_initialized()
        return mlir_compiler.compile_mlir(function, result_type, tuple(argument_types), {**options, "chip": str(arch)})
