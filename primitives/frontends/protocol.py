"""What the rest of the package asks of a front end, and what a front end may ask of a wrapper."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from coopbench.primitives.build.calls import Argument, Shim
from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.build.kernels import BuiltKernel, CompiledKernel
from coopbench.primitives.build.needs import Block, CallSite, Dim
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.items.structs import DType
from coopbench.primitives.machine.targets import Arch

from .python_functions import PythonFunction
from .traits import Repair, Traits


class Collective(ABC):
    """A wrapper, as a front end sees it. It is a base class so that a compiler can tell a wrapper by its class."""

    _methods: tuple[str, ...]

    @property
    @abstractmethod
    def _signature(self) -> inspect.Signature: ...

    @property
    @abstractmethod
    def _type_name(self) -> str: ...

    @property
    @abstractmethod
    def _traits(self) -> Traits: ...

    @abstractmethod
    def _repaired(self, repair: Repair) -> "Collective": ...

    @abstractmethod
    def _struct_copier(self, dtype: DType) -> "Collective": ...

    @abstractmethod
    def _shim(self, arguments: Mapping[str, Argument]) -> Shim: ...

    @abstractmethod
    def _block(self) -> Block: ...

    @abstractmethod
    def _call_site(self, shim: Shim) -> CallSite: ...

    @abstractmethod
    def _simulate(self, blocks: Sequence[Mapping[str, Any]]) -> list[Any]: ...


class Declaration(NamedTuple):
    """A kernel of the front end's own, and the signatures that the user limited it to, if any."""

    kernel: Any
    signatures: tuple[Signature, ...] = ()


class FrontEnd(Protocol):
    is_simulator: bool
    #: The compiler's `cuda` module.
    cuda: Any
    #: The package that has the compiler's IR, which the analysis of a kernel reads.
    ir_package: str

    def wrapper_type(self, wrapper: Collective) -> object:
        """The compiler's type for a wrapper."""

    def lower_function(self, function: PythonFunction, /) -> ExternFunction:
        """A Python operator or callback, as C++ can call it."""

    def declare(self, function: Callable[..., Any], signatures: Any, options: Mapping[str, Any], /) -> Declaration:
        """The kernel for a function and the options of `@cuda.jit`, or for a kernel that exists. Nothing compiles."""

    def build(self, kernel: Any, signature: Signature, arch: Arch) -> BuiltKernel:
        """From the disk cache, or else compiled. No GPU is needed."""

    def compile(self, kernel: Any, signature: Any, arch: Arch) -> CompiledKernel:
        """`build` for `cb.compile`, whose signature is in the compiler's own terms."""

    def warm_up(self, arch: Arch) -> None:
        """Take the compiler through its first build, which is far slower than the rest."""

    def simulate(self, kernel: Any, grid: Dim, block: Dim, shared_bytes: int, arguments: Sequence[Any], /) -> None:
        """Run a kernel on the CPU, on NumPy arrays and in place."""

    def call_in_python(self, wrapper: Collective, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What a wrapper does in such a kernel."""
