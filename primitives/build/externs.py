"""The user's own functions, in Python or C++, as something that a shim can call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch

from .headers import CppSource


@dataclass(frozen=True)
class ExternFunction:
    """An ``extern "C"`` function of pointers: one for each argument, and the last for the result.

    Attributes:
        digest: A hash of its own code. The headers and files that it needs are not in that.
        build: Gives its LTO-IR for an architecture.
        python: What the simulator calls.
        files: What numba-cuda must link for it.
        source: Its C++, if it was written in that.
        build_files: Gives the objects for those files, for a kernel of another front end.
    """

    symbol: str
    digest: str
    arity: int
    build: Callable[[Arch], Any] = field(compare=False, repr=False)
    python: Callable[..., Any] = field(compare=False, repr=False)
    files: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    source: CppSource | None = field(default=None, compare=False, repr=False)
    build_files: Callable[[Arch], list[Any]] | None = field(default=None, compare=False, repr=False)

    def functor(self, result: str) -> str:
        """A C++ expression for it."""
        return f"coopbench::Extern<{result}, {self.symbol}>{{}}"


@dataclass(frozen=True)
class ArrayOf:
    """Marks an argument as a 1-D array."""

    dtype: ItemType
