"""What the front ends of the two real compilers do alike: declare a kernel, and build it through the disk cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from coopbench.primitives.build.compiled import CompiledKernel
from coopbench.primitives.build.diagnosis.evidence import Evidence
from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.build.identity import Identity, identify
from coopbench.primitives.build.kernels import BuiltKernel, cached_kernel
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.machine.targets import Arch

from .analysis import analyse
from .evidence import LoweredKernel as LoweredKernel
from .evidence import gather_evidence
from .numba_types import NumbaTypes
from .protocol import Collective, Declaration
from .python_functions import PythonFunction


class CompilerFrontEnd(ABC):
    """A subclass sets the attributes, and lowers kernels. The simulator has the same public names."""

    is_simulator = False
    name: str
    cuda: Any
    #: The package that has the compiler's IR, which the analysis of a kernel reads.
    ir_package: str
    wrapper_type: Callable[[Collective], object]
    lower_function: Callable[[PythonFunction], ExternFunction]
    _types: NumbaTypes
    _compiler_lock: Any
    #: Takes a function and the options of `@cuda.jit`, and gives a kernel that has compiled nothing yet.
    _jit: Callable[..., Any]
    #: What stands for some code and its entry point in any process. None if only its lowered form can.
    _disk_key: Callable[[Identity, Any], object]

    @abstractmethod
    def _lower(self, kernel: Any, argument_types: tuple[Any, ...], arch: Arch, **options: Any) -> LoweredKernel: ...

    def _launch_options(self, kernel: Any, argument_types: tuple[Any, ...]) -> dict[str, Any]:
        """The options of `_lower` that make a kernel suit coopbench's launcher."""
        return {}

    def _kernel_for(self, given: Any) -> Any:
        is_device_function = getattr(given, "targetoptions", {}).get("device")
        if is_device_function or not hasattr(getattr(given, "py_func", given), "__code__"):
            raise TypeError(f"compile needs a @cuda.jit kernel or a plain function; got {given!r}.")
        return given

    def declare(self, function: Callable[..., Any], given: Any, options: Mapping[str, Any], /) -> Declaration:
        """The kernel for a function and the options of `@cuda.jit`, or for a kernel that exists. Nothing compiles."""
        if hasattr(function, "targetoptions"):
            kernel: Any = function
            declared = [] if kernel._can_compile else kernel.signatures
        else:
            kernel = self._jit(function, **options)
            listed = [] if given is None else given if isinstance(given, list) else [given]
            declared = [self._types.parse_signature(each) for each in listed]
        if kernel.targetoptions.get("extensions"):
            raise TypeError(
                f"{kernel.__name__} has extensions=, which only {self.name}'s own launcher applies. "
                "Use @cuda.jit for it."
            )
        return Declaration(kernel, tuple(tuple(map(self._types.from_numba, each)) for each in declared))

    def build(self, kernel: Any, signature: Signature, arch: Arch) -> BuiltKernel:
        """From the disk cache, or else compiled. No GPU is needed."""
        argument_types = tuple(map(self._types.to_numba, signature))
        return self._build(self._kernel_for(kernel), argument_types, arch, for_launch=True)

    def compile(self, kernel: Any, signature: Any, arch: Arch) -> CompiledKernel:
        """`build` for `cb.compile`, whose signature is in the compiler's own terms."""
        kernel = self._kernel_for(kernel)
        argument_types = self._types.parse_signature(tuple(signature) if isinstance(signature, list) else signature)
        built = self._build(kernel, argument_types, arch, for_launch=False)
        bounds = getattr(kernel, "targetoptions", {}).get("launch_bounds")
        return CompiledKernel(built, arch, bounds[0] if isinstance(bounds, tuple | list) else bounds)

    def warm_up(self, arch: Arch) -> None:
        """Take the compiler through its first build, which is far slower than the rest."""

        def kernel(array: Any) -> None:
            array[1:][0] = 1

        argument_types = self._types.parse_signature("void(int32[::1])")
        self._lower(self._kernel_for(kernel), argument_types, arch).link.cubin(arch)

    def simulate(self, *_: Any) -> NoReturn:
        raise RuntimeError(f"{self.name} has no simulator. Import cuda from numba, or unset NUMBA_ENABLE_CUDASIM.")

    call_in_python = simulate

    def _build(self, kernel: Any, argument_types: tuple[Any, ...], arch: Arch, *, for_launch: bool) -> BuiltKernel:
        """`for_launch` makes a kernel for our launcher, and refuses one that only the compiler's own can launch."""
        function = getattr(kernel, "py_func", kernel)
        options = self._launch_options(kernel, argument_types) if for_launch else {}

        def lower_and_link() -> BuiltKernel:
            link, has_callbacks, fields, *_ = self._lower(kernel, argument_types, arch, **options)
            if for_launch and has_callbacks:
                raise TypeError(
                    f"{function.__name__} links code with a setup or teardown callback, which only {self.name}'s own "
                    "launcher calls. Use @cuda.jit for it."
                )
            return link.built(arch, look_back_states=analyse(function, self.ir_package).look_back_states, **fields)

        def gather() -> Evidence:
            with self._compiler_lock:
                if identify(kernel, argument_types).key != identity.key:
                    raise RuntimeError(
                        f"{function.__name__} uses a value that has changed since it was compiled, so its PTX and "
                        "findings would be those of other code. Compile it again, or read them before the change."
                    )
                lowered = self._lower(kernel, argument_types, arch, **options)
                analysis = analyse(function, self.ir_package)
                return gather_evidence(lowered, function, argument_types, self._types, analysis, arch)

        # Under the lock, no other thread's build changes the compiler's state between the identity and the lowering.
        with self._compiler_lock:
            identity = identify(kernel, argument_types)
            if (key := self._disk_key(identity, kernel)) is None:
                built = lower_and_link()
            else:
                built = cached_kernel(("kernel", key, function.__name__, str(arch), options), lower_and_link)
        return replace(built, gather_evidence=gather)
