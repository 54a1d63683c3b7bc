"""Runs plans on Numba's simulator, where addresses are on the host and every call has ended when it returns."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from coopbench.primitives import frontends

from .arguments import make_tuple
from .clearing import is_zeroing
from .plan import STAMP, STATE, WORKSPACE, Argument, Constant, Launch, Members, Plan, Scalar, Word, views_in
from .scalars import decode
from .symbols import Size, Symbol, formula
from .views import View

# Temporaries start with this byte, so that a kernel which reads one too early goes wrong here too.
_FILLER = b"\xa5"


class Simulation:
    """It keeps its state between calls, as the default stream does."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        sizes = [plan.workspace_bytes, plan.state_bytes]
        for launch in plan.launches:
            sizes += _sizes_in([*launch.grid, launch.shared_bytes, *launch.arguments])
        self._symbols = [size for size in sizes if isinstance(size, Symbol)]
        self.compute_sizes = formula(self._symbols)
        self._state = ctypes.create_string_buffer(8)
        self._stamps = itertools.count(1)

    def queue(self, words: Sequence[int], sizes: Sequence[int], stream: int) -> int:
        values = {symbol.name: size for symbol, size in zip(self._symbols, sizes, strict=True)}
        given = _Values(dict(enumerate(words)), values)
        workspace = ctypes.create_string_buffer(_FILLER * (given.number(self._plan.workspace_bytes) + 8))
        if len(self._state) < (state_bytes := given.number(self._plan.state_bytes)):
            self._state = ctypes.create_string_buffer(state_bytes)
        given.words[WORKSPACE] = ctypes.addressof(workspace)
        given.words[STATE] = ctypes.addressof(self._state)
        given.words[STAMP] = next(self._stamps)
        for launch in self._plan.launches:
            x, y, z = map(given.number, launch.grid)
            arguments = [given.argument(argument) for argument in launch.arguments]
            shared_bytes = given.number(launch.shared_bytes)
            if is_zeroing(launch):
                address, size = arguments
                ctypes.memset(address, 0, size)
            else:
                with _naming_read_only_arguments(launch):
                    simulate = frontends.of(launch.kernel).simulate
                    simulate(launch.kernel, (x, y, z), launch.block, shared_bytes, arguments)
        return 0

    def finish(self, *call: object) -> None:
        """There is nothing to finish, since a launch that fails here raises."""


@contextlib.contextmanager
def _naming_read_only_arguments(launch: Launch) -> Iterator[None]:
    """Nothing is compiled here, so a write to a read-only array is only found when NumPy refuses it."""
    try:
        yield
    except ValueError as error:
        function = launch.kernel.py_func
        arguments = zip(function.__code__.co_varnames, launch.arguments, strict=False)
        names = [repr(name) for name, each in arguments if not all(view.is_writable for view in views_in([each]))]
        if not names or "read-only" not in str(error):
            raise
        raise ValueError(
            f"argument {' or '.join(names)} is read-only, and {function.__name__} writes to it. Pass a writable array."
        ) from error


class _Values:
    """One call's words by slot, and its symbols' values by name."""

    def __init__(self, words: dict[int, int], values: Mapping[str, int]) -> None:
        self.words = words
        self._values = values

    def number(self, size: Size | Word) -> int:
        if isinstance(size, Word):
            return self.words[size.slot] + self.number(size.offset)
        return self._values[size.name] if isinstance(size, Symbol) else size

    def argument(self, argument: Argument) -> Any:
        if isinstance(argument, View):
            shape = tuple(map(self.number, argument.shape))
            strides = tuple(map(self.number, argument.strides))
            view = View(argument.item, shape, strides, is_writable=argument.is_writable)
            return view.on_host(self.number(Word(argument.slot, argument.offset)))
        if isinstance(argument, Members):
            return make_tuple(argument.kind, map(self.argument, argument.arguments))
        if isinstance(argument, Scalar):
            parts = range(argument.kind.parameter_count)
            return decode(argument.kind, [self.words[argument.slot + part] for part in parts])
        if isinstance(argument, Constant):
            return decode(argument.kind, argument.words)
        return self.number(argument)


def _sizes_in(arguments: Sequence[Argument | Word]) -> Iterator[Size]:
    for argument in arguments:
        if isinstance(argument, View):
            yield from (argument.offset, *argument.shape, *argument.strides)
        elif isinstance(argument, Members):
            yield from _sizes_in(argument.arguments)
        elif isinstance(argument, Word):
            yield argument.offset
        elif isinstance(argument, Symbol):
            yield argument
