"""Hooks into `@cuda.jit`. A kernel that reaches no wrapper is compiled and launched exactly as it would be without."""

import functools
import threading
from typing import Any

from numba_cuda_mlir import descriptor, mlir_optimization
from numba_cuda_mlir.mlir_lowering import get_mlir_module_str

from coopbench.primitives.frontends.analysis.plain_launches import PlainLaunchCheck
from coopbench.primitives.machine.targets import Arch, parse_arch

from . import IR_PACKAGE
from .linking import ModuleLink
from .lowering import call_sites

_LINK = "coopbench_link"
# The `kernel` that this thread is launching, and its `arguments`. The compiler tells a launch configuration neither.
_launching = threading.local()


def install() -> None:
    """The compiler has no hooks for a kernel's link or launch, so the functions that do those are wrapped."""
    optimize = mlir_optimization.optimize
    get_lto_ptx = mlir_optimization.get_lto_ptx
    launch = descriptor._ArgMarshaller._launch

    @functools.wraps(optimize)
    def optimize_and_link(result: Any) -> None:
        if call_sites(get_mlir_module_str(result.metadata)):
            _take_over(result)
        else:
            optimize(result)

    @functools.wraps(get_lto_ptx)
    def get_linked_ptx(result: Any, *args: Any, **kwargs: Any) -> Any:
        link = result.metadata.get(_LINK)
        return link.ptx(_arch_of(result)) if link else get_lto_ptx(result, *args, **kwargs)

    @functools.wraps(launch)
    def launch_known_kernel(marshaller: Any, types: Any, arguments: Any, values: Any = None) -> Any:
        _launching.kernel = marshaller._dispatcher
        _launching.arguments = arguments if values is None else values
        try:
            return launch(marshaller, types, arguments, values)
        finally:
            _launching.arguments = ()

    mlir_optimization.optimize = optimize_and_link
    mlir_optimization.get_lto_ptx = get_linked_ptx
    descriptor._ArgMarshaller._launch = launch_known_kernel
    descriptor.LaunchConfiguration = GuardedLaunch


def _arch_of(result: Any) -> Arch:
    return parse_arch(result.metadata["gpu_target"]["linker_arch"])


def _take_over(result: Any) -> None:
    """Fill in the metadata that the compiler's `optimize` would."""
    metadata = result.metadata
    options = metadata["targetoptions"]
    name = result.fndesc.qualname.rpartition(".")[2]
    if options.get("cache"):
        raise ValueError(
            f"{name} has cache=True, but numba-cuda-mlir's cache would not notice a wrapper's new knobs. "
            "Use @cb.jit, which has a cache of its own, or leave cache=True out."
        )
    if options.get("_compile_output"):
        raise ValueError(f"{name} calls wrappers, whose C++ cuda.compile would leave out. Use cb.compile.")
    if options.get("device"):
        # Each kernel that calls it takes in its MLIR, and links the shims.
        metadata.update(cubin=None, ptx="", func_name=None)
        return
    link = ModuleLink(metadata)
    cubin, _ = link.cubin(_arch_of(result))
    metadata.update({_LINK: link}, cubin=cubin.image, ptx="", func_name=link.entry, mlir_module_optimized=link.text)
    result.library._mlir_str = link.text


class GuardedLaunch:
    """Stands in for the compiler's launch configuration. It checks the block, and adds the wrappers' scratch."""

    native = descriptor.LaunchConfiguration

    def __init__(self, native_kernel: Any, grid: Any, block: Any, stream: Any, shared_bytes: Any, cluster: Any) -> None:
        self._grid = grid
        self._block = block
        self._configure = functools.partial(self.native, native_kernel, grid, block, stream)
        self._cluster = cluster
        self._as_asked = self._configure(shared_bytes, cluster)
        # The compiler gives each set of argument types a token.
        self._by_token: dict[int | None, Any] = {}
        self._check_arguments: PlainLaunchCheck | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        token = kwargs.get("_dispatch_token")
        if token not in self._by_token:
            self._by_token[token] = self._checked(args)
        if self._check_arguments:
            self._check_arguments(self._grid, self._block, _launching.arguments)
        return self._by_token[token](*args, **kwargs)

    def _checked(self, args: tuple[Any, ...]) -> Any:
        kernel = _launching.kernel
        # The native launcher is about to ask for this, and then finds it compiled.
        cubin, *_ = kernel._compile(list(args))
        for result in (*kernel.overloads.values(), *kernel._launch_config_overloads.values()):
            if result.metadata.get("cubin") is cubin and (link := result.metadata.get(_LINK)):
                link.check_launch(kernel.__name__, self._grid, self._block)
                self._check_arguments = PlainLaunchCheck(kernel.py_func, IR_PACKAGE)
                if scratch_bytes := link.scratch_bytes(_arch_of(result)):
                    return self._configure(scratch_bytes, self._cluster)
        return self._as_asked
