"""`cb.jit`: a Numba kernel on coopbench's runtime."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

from coopbench.primitives import frontends
from coopbench.primitives.build.identity import identify, watch
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.protocol import Declaration
from coopbench.primitives.runtime.arrays.torch_state import break_graph, is_compiling
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding
from coopbench.primitives.runtime.kernel_calls import KernelCaller, parse_block, parse_grid, parse_shared_bytes
from coopbench.primitives.runtime.runtime import Runtime, default_runtime
from coopbench.primitives.runtime.tracing import current_tracer
from coopbench.primitives.runtime.user_kernel import UserKernel
from coopbench.results import paths

# A launch's grid, its block if it names one, and its bytes of dynamic shared memory.
_Config = tuple[Dim, Dim | None, int]


@overload
def jit(func_or_sig: Callable[..., Any], **options: Any) -> "JitKernel": ...
@overload
def jit(func_or_sig: Any = None, **options: Any) -> Callable[[Callable[..., Any]], "JitKernel"]: ...
def jit(func_or_sig: Any = None, **options: Any) -> Any:
    """Make a kernel, as ``@cuda.jit`` does and with its arguments, or from a kernel that it made.

    The compiler is numba-cuda or numba-cuda-mlir, whichever the function takes its ``cuda`` from.

    The kernel takes the arrays of PyTorch, CuPy, Numba, JAX or any library with DLPack as they are, runs on that
    library's current stream, can be captured in a CUDA graph, and is cached on disk.

    Launch it as ``kernel[grid](...)``, where the block is that of the wrappers that it calls, or as
    ``kernel[grid, block, stream, shared_bytes](...)``.
    """
    is_function = hasattr(getattr(func_or_sig, "py_func", func_or_sig), "__code__")
    signatures = None if is_function else func_or_sig
    if not isinstance(signatures, str | tuple | list | None) and not hasattr(signatures, "return_type"):
        raise TypeError(f"jit goes on a function or a @cuda.jit kernel, or takes a signature; got {func_or_sig!r}.")

    def decorate(function: Callable[..., Any]) -> Any:
        if options.get("device"):
            return frontends.of(function).cuda.jit(signatures, **options)(function)
        if hasattr(function, "py_func") and (options or signatures is not None):
            raise TypeError(f"{function.__name__} is a kernel already. Give these options where it is defined.")
        if getattr(function, "targetoptions", {}).get("device"):
            raise TypeError(f"{function.__name__} is a device function. Call it from a kernel as it is.")
        return JitKernel(declaration_of(function, signatures, **options), default_runtime())

    return decorate(func_or_sig) if is_function else decorate


def declaration_of(function: Callable[..., Any], signatures: Any = None, /, **options: Any) -> Declaration:
    if isinstance(function, JitKernel):
        return function._declaration
    return frontends.of(function).declare(function, signatures, options)


class JitKernel:
    """A kernel that ``cb.jit`` has made. Launch it as ``kernel[grid](...)``."""

    __name__: str

    def __init__(self, declaration: Declaration, runtime: Runtime) -> None:
        self.py_func = declaration.kernel.py_func
        self.targetoptions = getattr(declaration.kernel, "targetoptions", {})
        functools.update_wrapper(self, self.py_func, updated=())
        self._declaration = declaration
        self._caller = KernelCaller(runtime, self.__name__, inspect.signature(self.py_func, follow_wrapped=False))
        self._runtime = runtime
        self._compiled: _Compiled | None = None
        self._launch_for = functools.lru_cache(KEPT_BINDINGS)(self._new_launch)
        if path := paths.calls_file():
            from coopbench.recording.hooks import around_jit

            vars(self)["_prepare"] = around_jit(path, self._prepare, self, self._caller.parameters)

    def __repr__(self) -> str:
        return f"<cb.jit kernel {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._declaration,)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        name = self.__name__
        raise TypeError(f"{name} is a kernel, and needs a grid: {name}[blocks](...), or {name}[grid, block](...).")

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        """Configure a launch with ``[grid, block, stream, shared_bytes]``. Any but the grid may be left out or None."""
        if is_compiling():
            break_graph(self.__name__)
        if tracer := current_tracer():
            return tracer.launcher(self._up_to_date().kernel, self._caller, configuration)
        if type(configuration) is int:
            return self._launch_for(configuration)
        if type(configuration) is not tuple:
            return self._new_launch(configuration)
        name = self.__name__
        if not 1 <= len(configuration) <= 4:
            raise ValueError(f"{name} is launched as {name}[grid, block, stream, shared_bytes]; got {configuration}.")
        grid, block, stream, shared_bytes, *_ = *configuration, None, None, None
        config = (
            parse_grid(grid, name),
            None if block is None else parse_block(block, name),
            0 if shared_bytes is None else parse_shared_bytes(shared_bytes, name),
        )
        return functools.partial(self._caller.call, self._prepare, config, stream)

    def _new_launch(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._caller.call, self._prepare, (parse_grid(grid, self.__name__), None, 0), None)

    def _prepare(
        self, config: _Config, arguments: Sequence[Any], device: int | None, layouts: Sequence[Any]
    ) -> tuple[Binding, Dim]:
        grid, block, shared_bytes = config
        compiled = self._compiled
        if compiled is None or compiled.has_changed():
            compiled = self._up_to_date()
        numbers = compiled.numbers_of(arguments, grid) if compiled.numbers_of else ()
        return compiled.bind(block, shared_bytes, numbers, device, *layouts), grid

    def _up_to_date(self) -> "_Compiled":
        """The kernel for the values that its globals have now."""
        identity = identify(self._declaration.kernel)
        compiled = self._compiled
        if compiled is None or compiled.key != identity.key:
            compiled = _Compiled(UserKernel(self._runtime, self._declaration, self.__name__), identity.key)
        compiled.has_changed = watch(identity)
        self._compiled = compiled
        return compiled


class _Compiled:
    """A kernel for some values of its globals, whose identity is `key`, with the bindings of its latest calls."""

    __slots__ = ("bind", "has_changed", "kernel", "key", "numbers_of")
    has_changed: Callable[[], bool]

    def __init__(self, kernel: UserKernel, key: object) -> None:
        @functools.lru_cache(KEPT_BINDINGS)
        def bind(
            block: Dim | None, shared_bytes: int, numbers: Sequence[int], device: int | None, *layouts: Any
        ) -> Binding:
            return kernel.bind(block, shared_bytes, numbers, device, layouts)

        self.kernel = kernel
        self.key = key
        self.bind = bind
        checked = kernel.checked_numbers(False)
        self.numbers_of = checked.of if any(checked) else None


def _rebuild(declaration: Declaration) -> JitKernel:
    return JitKernel(declaration, default_runtime())
