"""A Python operator or callback, and what the compilers' front ends share in compiling one."""

import hashlib
import inspect
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from coopbench.primitives.build.calls import Argument
from coopbench.primitives.build.externs import ArrayOf
from coopbench.primitives.build.identity import Identity, identify
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import OLDEST, Arch, lookup_target

#: A function's symbol until its code is known, from which the real symbol is made.
PLACEHOLDER = "coopbench_python_function"


class PythonFunction:
    """A plain function or a device function, given to a factory as `keyword`, with the types that C++ calls it on."""

    def __init__(self, keyword: str, given: Any, arguments: Sequence[ItemType | ArrayOf], result: ItemType) -> None:
        self.given = given
        self.python = getattr(given, "py_func", given)
        self.name = f"{keyword}={self.python.__name__}"
        self.fastmath = getattr(given, "targetoptions", {}).get("fastmath", False)
        self.arguments = tuple(arguments)
        self.result = result

    @property
    def arch(self) -> Arch:
        """A function is lowered once, when its wrapper is made. Its code then serves any architecture."""
        target = lookup_target()
        return target.arch if target else OLDEST

    def identity(self) -> Identity:
        return identify(self.python, self.fastmath, self.arguments, self.result)

    def compile_error(self, error: Exception) -> ValueError:
        types = ", ".join(str(getattr(argument, "dtype", argument)) for argument in self.arguments)
        return ValueError(f"{self.name} does not compile for ({types}): {error}")

    def check_result(self, returned: Argument) -> None:
        result = self.result
        if not returned.converts_to(result.numpy):
            hint = "one of its arguments, or a tuple of all the fields" if result.is_struct else "a value of that kind"
            raise ValueError(f"{self.name} returns {returned.description}, which is not {result}. Return {hint}.")

    def with_defaults_bound(self, jit: Callable[[Any], Any]) -> Any:
        """A function of two arguments, for one that has more with defaults, as in ``def op(a, b, cap=4)``.

        `jit` makes a device function.
        """
        python = self.python
        code = python.__code__
        count = code.co_argcount + code.co_kwonlyargcount
        parameters = list(inspect.signature(python, follow_wrapped=False).parameters.values())[2:]
        if not parameters or count != 2 + len(parameters) or any(each.default is each.empty for each in parameters):
            return python
        # Numba has no keyword-only parameters, so a copy takes them all by position. Each default becomes a global.
        positional = FunctionType(
            code.replace(co_argcount=count, co_kwonlyargcount=0), python.__globals__, closure=python.__closure__
        )
        defaults = {f"default_{number}": each.default for number, each in enumerate(parameters)}
        scope = {"__name__": python.__module__, "function": jit(positional), **defaults}
        return eval(f"lambda a, b: function(a, b, {', '.join(defaults)})", scope)


def renumbered(code: str, serial: re.Pattern[str]) -> str:
    """The code with each of a compiler's serial numbers replaced by its rank, so that equal code has equal text."""
    ranks: dict[str, str] = {}
    return serial.sub(lambda found: ranks.setdefault(found[0], f"#{len(ranks)}"), code)


def symbol_and_digest(code: str, serial: re.Pattern[str], fastmath: object) -> tuple[str, str]:
    digest = hashlib.sha256(repr((renumbered(code, serial), fastmath)).encode()).hexdigest()[:16]
    return f"coopbench_function_{digest}", digest


def accessible(dtype: structs.DType) -> structs.DType:
    """Numba cannot read a misaligned field, so a packed struct is shown to the function unpacked."""
    return structs.cpp_layout(dtype) if any(at % leaf.alignment for at, leaf in structs.leaves(dtype)) else dtype
