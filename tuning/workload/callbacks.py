"""The user's functions, which ask for what they need by their parameters' names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class Callback:
    """`role` names it in messages. Its first `skip` parameters are passed by position."""

    def __init__(self, role: str, function: Callable[..., Any], skip: int = 0) -> None:
        if not callable(function):
            raise TypeError(f"{role} must be a function; got {function!r}.")
        parameters = list(inspect.signature(function).parameters.values())
        if len(parameters) < skip:
            raise TypeError(f"{role} must take the policy as its first argument.")
        parameters = parameters[skip:]
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{role} takes {parameter}, but its arguments are passed by name. Name each one.")
        self.role = role
        self.function = function
        self.names = tuple(parameter.name for parameter in parameters)
        self._required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
        self._positional = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]

    def __call__(self, offered: Mapping[str, Any], *first: Any) -> Any:
        return self.function(*first, **self.pick(offered))

    def pick(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the offered values that it takes, in the order of its parameters."""
        if missing := [name for name in self._required if name not in offered]:
            raise ValueError(f"{self.role} takes {missing[0]!r}, which is unknown. It may take {', '.join(offered)}.")
        return {name: offered[name] for name in self.names if name in offered}

    def by_position(self, names: Sequence[str]) -> Callable[..., Any]:
        """The function, as one that takes these arguments in this order. That is far quicker to call."""
        is_plain = inspect.isfunction(self.function) and not hasattr(self.function, "__wrapped__")
        if is_plain and list(names) == self._positional[: len(names)]:
            return self.function
        return lambda *values: self.function(**dict(zip(names, values, strict=True)))
