"""`cb.jit`: a Numba kernel on coopbench's runtime."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, overload

from coopbench.primitives import frontends
from coopbench.primitives.build.identity import Identity, identify, watch
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.protocol import Declaration
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.arrays.torch_state import break_graph, is_compiling
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding
from coopbench.primitives.runtime.launch_config import parse_block, parse_grid, parse_shared_bytes
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.runtime import Runtime, default_runtime
from coopbench.primitives.runtime.tracing import current_tracing, trace_launch
from coopbench.primitives.runtime.user_kernel import UserKernel, declaration_of
from coopbench.recording import current_recorder

from .caller import KernelCaller, Prepare, recorded
from .variant import Variant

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
        self._variant: _JitVariant | None = None
        self._launch_for = functools.lru_cache(KEPT_BINDINGS)(self._new_launch)
        self._prepare: Prepare = self._bind
        if recorder := current_recorder():
            from coopbench.recording.storing import store_jit_call

            self._prepare = recorded(
                self._bind,
                self,
                self._caller.parameters,
                recorder,
                lambda call, *_: store_jit_call(call),
                lambda config: {"block": config[1], "shared_bytes": config[2]},
            )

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
        is_traced = current_tracing()
        if type(configuration) is int and not is_traced:
            return self._launch_for(configuration)
        name = self.__name__
        parts = configuration if type(configuration) is tuple else (configuration,)
        if not 1 <= len(parts) <= 4:
            raise ValueError(f"{name} is launched as {name}[grid, block, stream, shared_bytes]; got {configuration}.")
        grid, block, stream, shared_bytes, *_ = *parts, None, None, None
        block = None if block is None else parse_block(block, name)
        shared_bytes = 0 if shared_bytes is None else parse_shared_bytes(shared_bytes, name)
        if not is_traced:
            config = parse_grid(grid, name), block, shared_bytes
            return functools.partial(self._caller.call, self._prepare, config, stream)
        if stream is not None and stream != 0:
            raise ValueError(f"the launch of {name} names a stream, but all launches are on the call's. Leave it out.")

        def launch(*args: Any, **kwargs: Any) -> None:
            arguments = dict(zip(self._caller.parameters, self._caller.in_order(args, kwargs), strict=True))
            trace_launch(self._variant_now().callee, name, arguments, grid, block, shared_bytes)

        return launch

    def _new_launch(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._caller.call, self._prepare, (parse_grid(grid, self.__name__), None, 0), None)

    def _plan(self, call: Call, target: Target | None) -> Plan:
        arguments = self._caller.by_name(call.arguments)
        return replace(call, callee=self._variant_now().callee, arguments=arguments).plan(target)

    def _bind(
        self,
        config: _Config,
        arguments: Sequence[Any],
        values: Sequence[Any],
        device: int | None,
        layouts: Sequence[Any],
        words: Sequence[int],
    ) -> tuple[Binding, Dim]:
        grid, block, shared_bytes = config
        variant = self._variant
        if variant is None or variant.has_changed():
            variant = self._variant_now()
        numbers_of = variant.numbers_of if values is arguments else variant.callee.checked_numbers(layouts, False).of
        numbers = numbers_of(values, grid) if numbers_of else ()
        return variant.bind(block, shared_bytes, numbers, device, *layouts), grid

    def _variant_now(self) -> "_JitVariant":
        """For the values that the kernel's globals have now."""
        identity = identify(self._declaration.kernel)
        variant = self._variant
        if variant is None or variant.key != identity.key:
            kernel = UserKernel(self._declaration, self.__name__)
            variant = _JitVariant(self._runtime, kernel, self._caller.parameters, identity)
        variant.has_changed = watch(identity)
        self._variant = variant
        return variant


class _JitVariant(Variant):
    """`key` is the identity of its code. `numbers_of` is for a call with no tuples, and None if it would read none."""

    callee: UserKernel

    def __init__(self, runtime: Runtime, kernel: UserKernel, parameters: Sequence[str], identity: Identity) -> None:
        super().__init__(runtime, kernel, parameters, watch(identity))
        self.key = identity.key
        checked = kernel.checked_arguments(False)
        self.numbers_of = checked.of if any(checked) else None

        @functools.lru_cache(KEPT_BINDINGS)
        def bind(block: Dim | None, shared_bytes: int, numbers: Any, device: int | None, *layouts: Any) -> Binding:
            return self.dispatcher.bind((block, False), (shared_bytes, *numbers), device, layouts)

        self.bind = bind


def _rebuild(declaration: Declaration) -> JitKernel:
    return JitKernel(declaration, default_runtime())
