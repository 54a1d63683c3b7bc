"""The user's functions among a call's options: an operator, a `map` or a `key`."""

from typing import Any

import numpy as np

from coopbench.primitives.build.identity import identify

_LIBRARIES = "builtins", "_operator", "numpy", "cupy", "torch"
# NumPy's names, where another library has its own.
_UFUNC_NAMES = {"mul": "multiply", "sub": "subtract", "neg": "negative"}


class OwnFunction:
    """The user's function or `RawOp` in a cache's key. Two are equal while the code and what it reads are."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self._key = identify(function).key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnFunction) and self._key == other._key

    def _identity_parts(self, *, exact: bool) -> object:
        return self.function


def ufunc_name(function: Any) -> str | None:
    """Such as "absolute" for ``abs``, ``np.abs``, ``torch.abs`` or that name itself. A file of calls can hold it."""
    name = function
    if not isinstance(function, str):
        module = getattr(function, "__module__", None) or type(function).__module__
        name = getattr(function, "__name__", "").removeprefix("cupy_") if module.partition(".")[0] in _LIBRARIES else ""
    ufunc = vars(np).get(_UFUNC_NAMES.get(name, name))
    return ufunc.__name__ if isinstance(ufunc, np.ufunc) else None


def parse_item_function(keyword: str, function: Any) -> str | OwnFunction:
    """A `map` or a `key`, as one of a call's options."""
    if name := ufunc_name(function):
        return name
    if not callable(function):
        raise TypeError(f"{keyword}={function!r} is not a function. Pass one of single items, such as np.abs.")
    return OwnFunction(function)


def as_stated(option: Any) -> Any:
    return option.function if isinstance(option, OwnFunction) else option
