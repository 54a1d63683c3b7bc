"""The function that `cb.ops` exports for an operation. It sends the calls that PyTorch has to see through PyTorch.

Every call pays for the checks that come before it runs, so they are few. The run itself refuses a tensor that
needs a gradient, or that has no memory because it is batched or traced. That call is then made again, through PyTorch.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn, Protocol

from coopbench.primitives.runtime import bridges
from coopbench.primitives.runtime.arrays.torch_modes import may_be_watching
from coopbench.primitives.runtime.arrays.torch_state import is_autocast_enabled, is_compiling, is_tracked

_TORCH_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}

# The function is made from source so that it has the operation's own parameters. Passing on `*args` and `**kwargs`
# would take twice as long.
_SOURCE = """
def {name}({parameters}, **unknown):
    if unknown:
        refuse_keywords({name!r}, {names!r}, unknown)
    # Autocast changes only calls on the half types.
    if not (
        is_compiling()
        or may_be_watching()
        or (is_autocast_enabled() and getattr(x, "itemsize", 0) == 2){or_initial_is_tracked}
    ):
        try:
            return caller.run(caller.parse({arguments}))
        except (TypeError, ValueError, RuntimeError):
            if not any_tracked([{values}]):
                raise
    return bridges.through_torch({name!r}, dict({keywords}))
"""
# The run does not refuse a tracked `initial`. It reads the value, which loses the gradient.
_OR_INITIAL_IS_TRACKED = " or (initial is not None and is_tracked(initial))"


class _Caller(Protocol):
    parse: Callable[..., Any]


def public_function(caller: _Caller) -> Callable[..., Any]:
    parse = caller.parse
    name = parse.__name__
    parameters = inspect.signature(parse).parameters
    keyword_only = [each.name for each in parameters.values() if each.kind is each.KEYWORD_ONLY]
    positional = [each for each in parameters if each not in keyword_only]
    source = _SOURCE.format(
        name=name,
        names=tuple(parameters),
        parameters=", ".join([*positional, "*", *keyword_only]),
        arguments=", ".join([*positional, *(f"{each}={each}" for each in keyword_only)]),
        values=", ".join(parameters),
        keywords=", ".join(f"{each}={each}" for each in parameters),
        or_initial_is_tracked=_OR_INITIAL_IS_TRACKED if "initial" in parameters else "",
    )
    scope: dict[str, Any] = {
        "caller": caller,
        "bridges": bridges,
        "is_compiling": is_compiling,
        "is_autocast_enabled": is_autocast_enabled,
        "is_tracked": is_tracked,
        "may_be_watching": may_be_watching,
        "any_tracked": _any_tracked,
        "refuse_keywords": _refuse_keywords,
    }
    exec(compile(source, f"<cb.ops.{name}>", "exec"), scope)
    function: Callable[..., Any] = scope[name]
    function.__defaults__ = parse.__defaults__
    function.__kwdefaults__ = parse.__kwdefaults__
    functools.update_wrapper(function, parse, assigned=("__doc__", "__annotations__"))
    # Pickle finds the function by its module and name.
    function.__module__ = "coopbench.ops"
    return function


def _refuse_keywords(name: str, parameters: Collection[str], unknown: Iterable[str]) -> NoReturn:
    keyword = next(iter(unknown))
    if _TORCH_KEYWORDS.get(keyword) in parameters:
        raise TypeError(f"{name} has no {keyword}=. It follows NumPy's names, so use {_TORCH_KEYWORDS[keyword]}=.")
    raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}. It takes {', '.join(parameters)}.")


def _any_tracked(values: Iterable[Any]) -> bool:
    return any(_any_tracked(value) if isinstance(value, tuple | list) else is_tracked(value) for value in values)
