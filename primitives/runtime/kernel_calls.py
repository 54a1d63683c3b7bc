"""Calls of a user's kernel: its arguments, its launch configuration, and the plan of its one launch."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.policy.knobs import MAX_THREADS

from .arrays.library import Loan
from .arrays.torch_modes import may_be_watching, refuse_unseen_launch
from .arrays.torch_state import is_compiling, untraced
from .dispatch import Binding
from .exchange import Exchange
from .runtime import Runtime

Config = TypeVar("Config")

MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_NESTING = 16


class Opening(NamedTuple):
    """Among a call's values, it says that the next `member_count` arguments are the members of a tuple of class `kind`.

    With `np.void` as the class, the next value is a 0-d array that holds a record.
    """

    kind: type
    member_count: int


def parse_grid(grid: Any, name: str) -> Dim:
    """A count of blocks, or up to three. A count of 0 launches nothing."""
    if type(grid) is int and 0 <= grid <= MAX_GRID[0]:
        return grid, 1, 1
    if dim := _parse_dim(grid, 0, MAX_GRID):
        return dim
    raise ValueError(
        f"the grid of {name} is {grid!r}. Use a count of blocks up to {MAX_GRID[0]:,}, or a tuple of two or three "
        f"whose later ones are at most {MAX_GRID[1]:,}."
    )


def parse_block(block: Any, name: str) -> Dim:
    if (dim := _parse_dim(block, 1, _MAX_BLOCK)) and math.prod(dim) <= MAX_THREADS:
        return dim
    raise ValueError(
        f"the block of {name} is {block!r}. Use one to three positive integers whose product is at most "
        f"{MAX_THREADS}, the third at most {_MAX_BLOCK[2]}."
    )


def parse_shared_bytes(size: Any, name: str) -> int:
    if isinstance(size, Integral) and int(size) >= 0:
        return int(size)
    raise ValueError(f"the dynamic shared memory of {name} is {size!r}. Use a count of bytes.")


def _parse_dim(given: Any, least: int, most: Dim) -> Dim | None:
    counts = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(counts) <= 3:
        return None
    for count, limit in zip(counts, most, strict=False):
        if not (type(count) is int or isinstance(count, Integral)) or not least <= int(count) <= limit:
            return None
    x, y, z, *_ = *map(int, counts), 1, 1
    return x, y, z


class KernelCaller:
    """Takes a call of one kernel, or of any of an autotuned one's, from Python's arguments to the launch.

    Attributes:
        name: What messages call the kernel.
        parameters: The names of the kernel's parameters.
    """

    def __init__(self, runtime: Runtime, name: str, signature: inspect.Signature) -> None:
        self._runtime = runtime
        self._read = runtime.arguments.read
        self.name = name
        self._signature = signature
        self.parameters = tuple(self._signature.parameters)
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        self._has_plain_parameters = kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        # A call with this many arguments and no keywords has them in order.
        self._plain_count = len(self.parameters) if self._has_plain_parameters else -1

    def call(
        self,
        prepare: Callable[[Config, Sequence[Any], int | None, Sequence[Any]], tuple[Binding, Dim]],
        config: Config,
        stream: Any,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """`prepare(config, arguments, device, layouts)` gives the binding and the grid.

        As in a Numba launch, a `stream` of 0 names none.
        """
        if is_compiling():
            untraced(self.call, self.name)(prepare, config, stream, *args, **kwargs)
            return
        if kwargs or len(args) != self._plain_count:
            args = self.in_order(args, kwargs)
        if may_be_watching():
            refuse_unseen_launch(self.name, (value for argument in args for value in flattened(argument)))
        if stream is not None and type(stream) is int and not stream:
            stream = None
        try:
            reading = self._read(args, stream)
        except (TypeError, ValueError):
            reading = None  # The slower way below meets the same error, and names the argument.
        if reading:
            words, layouts, handle = reading
            binding, grid = prepare(config, args, None, layouts)
            if 0 not in grid:
                words += grid
                binding.launch(args, words, handle)
            return
        with Exchange(self._runtime, self.lend(args), stream) as exchange:
            binding, grid = prepare(config, args, exchange.device, exchange.layouts)
            if 0 not in grid:
                exchange.launch(binding, grid, unread=(), unwritten=())

    def in_order(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """An argument for each parameter."""
        named = self.parameters[len(args) :]
        if self._has_plain_parameters and len(kwargs) == len(named) > 0 and all(name in kwargs for name in named):
            return *args, *[kwargs[name] for name in named]
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name} takes ({', '.join(self.parameters)}): {error}.") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def lend(self, args: Sequence[Any]) -> list[Loan]:
        """A loan for each of the flattened values."""
        loans = []
        for parameter, argument in zip(self.parameters, args, strict=True):
            try:
                for value in flattened(argument):
                    is_opening = type(value) is Opening
                    loans.append(Loan(value, 0, value, None) if is_opening else self._runtime.arguments.lend(value))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"argument {parameter!r} of {self.name}: {error}") from None
        return loans


def tuple_class(value: tuple[Any, ...]) -> type:
    """A named tuple's class, and `tuple` for any other."""
    return type(value) if hasattr(value, "_fields") else tuple


def make_tuple(kind: type, members: Iterable[Any]) -> Any:
    """`kind` is a `tuple_class`."""
    return tuple(members) if kind is tuple else kind(*members)


def flattened(argument: Any, depth: int = 0) -> Iterator[Any]:
    """An argument as values that each have one word."""
    if isinstance(argument, tuple):
        if depth == _MAX_NESTING:
            raise ValueError(f"its tuples are nested more than {_MAX_NESTING} deep. Flatten them.")
        yield Opening(tuple_class(argument), len(argument))
        for member in argument:
            yield from flattened(member, depth + 1)
    elif isinstance(argument, np.void) or type(argument).__name__ == "DeviceRecord":
        yield Opening(np.void, 1)
        yield np.asarray(argument) if isinstance(argument, np.void) else argument
    elif type(argument).__module__.startswith("numba") and type(argument).__name__ in ("In", "Out", "InOut"):
        # Numba's hints on copies. What the kernel writes to an `In` array must not come back.
        is_input = type(argument).__name__ == "In" and isinstance(argument.value, np.ndarray)
        yield from flattened(argument.value.copy() if is_input else argument.value, depth)
    else:
        yield argument


def argument_positions(layouts: Sequence[Any]) -> list[int]:
    """Where each argument starts among a call's flattened values."""
    positions = []
    members_left = 0
    for position, layout in enumerate(layouts):
        if members_left:
            members_left -= 1
        else:
            positions.append(position)
        if type(layout) is Opening:
            members_left += layout.member_count
    return positions
