"""Takes a call of a user's kernel from Python's arguments to the launch."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime import bridges
from coopbench.primitives.runtime.arguments import Opening, flattened, unflattened
from coopbench.primitives.runtime.arrays.library import Loan, is_array, view_of
from coopbench.primitives.runtime.arrays.torch_modes import may_be_watching, refuse_unseen_launch
from coopbench.primitives.runtime.arrays.torch_state import is_compiling, untraced
from coopbench.primitives.runtime.borrowing import Borrowing
from coopbench.primitives.runtime.calls import Call, Callee
from coopbench.primitives.runtime.dispatch import Binding
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.scalars import INTEGER_TYPES
from coopbench.recording import listeners

if TYPE_CHECKING:
    from coopbench.recording.recorder import Recorder
    from coopbench.results.calls import StoredCall

#: Gives a call's binding and grid. It takes the launch's configuration, the arguments, their flat values, the GPU for
#: arrays that do not tell theirs, and the values' layouts and words.
Prepare = Callable[[Any, Sequence[Any], Sequence[Any], int | None, Sequence[Any], Sequence[int]], tuple[Binding, Dim]]


class KernelCaller:
    """For one kernel, or for all the variants of an autotuned one.

    Attributes:
        name: What messages call the kernel.
        parameters: The names of the kernel's parameters.
        find_tile_kernel: Gives the kernel, if it is one whose launches can join PyTorch's graphs. It is a function,
            since torch.compile takes those as constants.
        tunable: The kernel, if it has knobs.
    """

    find_tile_kernel: Callable[[], Any] | None = None
    tunable: Callee | None = None

    def __init__(self, runtime: Runtime, name: str, signature: inspect.Signature) -> None:
        self.runtime = runtime
        self._read = runtime.arguments.read
        self.name = name
        self._signature = signature
        self.parameters = tuple(self._signature.parameters)
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        self._has_plain_parameters = kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self._defaults = {
            name: each.default for name, each in signature.parameters.items() if each.default is not each.empty
        }
        # By the count of arguments that a call gives in order, the defaults of the other parameters.
        last = tuple(self._defaults.values()) if self._has_plain_parameters else ()
        self._last_defaults = {len(self.parameters) - count: last[-count:] for count in range(1, len(last) + 1)}
        # A call with this many arguments and no keywords has them in order.
        self._plain_count = len(self.parameters) if self._has_plain_parameters else -1

    def call(self, prepare: Prepare, config: Any, stream: Any, /, *args: Any, **kwargs: Any) -> None:
        """As in a Numba launch, a `stream` of 0 names none."""
        if is_compiling():
            find = self.find_tile_kernel
            if find is None or not bridges.launch_through_torch(find, config, stream, args, kwargs):
                untraced(self.call, self.name)(prepare, config, stream, *args, **kwargs)
            return
        if kwargs or len(args) != self._plain_count:
            args = self.in_order(args, kwargs)
        if may_be_watching():
            if self.find_tile_kernel and bridges.launch_through_torch(self.find_tile_kernel, config, stream, args, {}):
                return
            refuse_unseen_launch(self.name, (value for argument in args for value in flattened(argument)))
        if stream is not None and type(stream) is int and not stream:
            stream = None
        if listeners and self.tunable:
            listeners[-1].hear_kernel(self, config, args, stream)
        try:
            reading = self._read(args, stream)
        except (TypeError, ValueError):
            reading = None  # The slower way below meets the same error, and names the argument.
        if reading:
            words, layouts, handle = reading
            binding, grid = prepare(config, args, args, None, layouts, words)
            if 0 not in grid:
                words += grid
                binding.launch(args, words, handle)
            return
        with Borrowing(self.runtime, self.lend(args), stream) as borrowing:
            binding, grid = prepare(
                config, args, borrowing.values, borrowing.device, borrowing.layouts, borrowing.words
            )
            if 0 not in grid:
                borrowing.launch(binding, grid, unread=(), unwritten=())

    def in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """An argument for each parameter."""
        if not kwargs and (defaults := self._last_defaults.get(len(args))):
            return args + defaults
        named = self.parameters[len(args) :]
        if self._has_plain_parameters and named:
            given = self._defaults | kwargs
            if all(name in given for name in named) and all(name in named for name in kwargs):
                return *args, *[given[name] for name in named]
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name} takes ({', '.join(self.parameters)}): {error}.") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def by_name(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """An argument for each parameter, in their order. `arguments` may be in any, as a file of calls has them."""
        bound = inspect.BoundArguments(self._signature, OrderedDict(arguments))
        bound.apply_defaults()
        if missing := [name for name in self.parameters if name not in bound.arguments]:
            raise TypeError(f"{self.name} takes ({', '.join(self.parameters)}), and the call lacks {missing[0]!r}.")
        return dict(bound.arguments)

    def lend(self, args: Sequence[Any]) -> list[Loan]:
        """A loan for each of the flattened values."""
        loans = []
        for parameter, argument in zip(self.parameters, args, strict=True):
            try:
                for value in flattened(argument):
                    is_opening = type(value) is Opening
                    loans.append(Loan(value, 0, value, None) if is_opening else self.runtime.arguments.lend(value))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"argument {parameter!r} of {self.name}: {error}") from None
        return loans


def without_data(parameters: Sequence[str], values: Sequence[Any], layouts: Sequence[Any]) -> dict[str, Any]:
    """A call's arguments by name, from its flat values, with a `View` for each array."""
    with_views = [view_of(its) if is_array(its) else value for value, its in zip(values, layouts, strict=True)]
    return dict(zip(parameters, unflattened(with_views), strict=True))


def recorded(
    prepare: Prepare,
    kernel: Callee,
    parameters: Sequence[str],
    recorder: "Recorder",
    store: Callable[[Call, Sequence[Any], Sequence[int]], "StoredCall"],
    describe_config: Callable[[Any], dict[str, Any]] = lambda config: {},
) -> Prepare:
    """`prepare`, which also notes each call that is bound.

    Args:
        store: Takes the call, and its layouts and words.
        describe_config: Gives the fields of the call that follow from a launch's configuration.
    """

    def noted(
        config: Any,
        arguments: Sequence[Any],
        values: Sequence[Any],
        device: int | None,
        layouts: Sequence[Any],
        words: Sequence[int],
    ) -> tuple[Binding, Dim]:
        binding, grid = prepare(config, arguments, values, device, layouts, words)
        if binding:
            fields = describe_config(config)
            # An integer may be a count of items. Calls that differ only in floats, such as a rate, are the same.
            integers = [int(value) for value in values if isinstance(value, INTEGER_TYPES)]
            recorder.note(
                cast(Hashable, binding.program),
                (*fields.values(), *layouts, *integers),
                lambda: Call(kernel, without_data(parameters, values, layouts), **fields),
                lambda call: store(call, layouts, words),
            )
        return binding, grid

    return noted
