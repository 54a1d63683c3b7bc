"""The user's functions, which ask for what they need by their parameters' names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


class Callback:
    """`role` names it in messages. The first `skip` parameters are passed by position."""

    def __init__(self, role: str, function: Callable[..., Any], skip: int = 0) -> None:
        if not callable(function):
            raise TypeError(f"{role} must be a function; got {function!r}.")
        parameters = list(inspect.signature(function).parameters.values())
        if len(parameters) < skip:
            raise TypeError(f"{role} must take the policy as its first argument.")
        parameters = parameters[skip:]
        if odd := [p for p in parameters if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]:
            raise TypeError(f"{role} takes {odd[0]}, but its arguments are passed by name. Name each one.")
        self.role, self.function = role, function
        self.names = tuple(parameter.name for parameter in parameters)
        self._required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]

    def __call__(self, offered: Mapping[str, Any], *first: Any) -> Any:
        return self.function(*first, **self.pick(offered))

    def pick(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in self._required if name not in offered]:
            raise ValueError(f"{self.role} takes {missing[0]!r}, which is unknown. It may take {', '.join(offered)}.")
        return {name: offered[name] for name in self.names if name in offered}
