"""One policy's kernel of an autotuned function, and the way from a call's arguments to its binding and grid."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.dispatch import Binding
from coopbench.primitives.runtime.kernel_calls import parse_grid, parse_shared_bytes
from coopbench.primitives.runtime.launch_checks import is_integer
from coopbench.primitives.runtime.launch_sequence import LaunchSequence
from coopbench.primitives.runtime.user_kernel import UserKernel
from coopbench.results.policy import Knobs

from .autotuned_arguments import BoundCallback

#: Takes a call's arguments, and gives its binding and grid. While their numbers stay the same, so does the binding.
Preparer = Callable[[Sequence[Any]], tuple[Binding, Dim]]

# A function of several launches gives each its own grid.
_UNUSED_GRID = 1, 1, 1


class Made(NamedTuple):
    """What the user's function gave for some knobs. `has_changed` tells if a global that it reads has another value."""

    launched: UserKernel | LaunchSequence
    knobs: Knobs
    has_changed: Callable[[], bool]


class Example(NamedTuple):
    """A call, which stands for all those whose arguments have these layouts."""

    name: str
    arguments: Sequence[Any]
    device: int | None
    layouts: Sequence[Any]
    size: int | None


class Choice(NamedTuple):
    """The kernel for some dtype and size, with the user's functions that give its launch, if it has just one."""

    made: Made
    grid: BoundCallback | None
    shared_bytes: BoundCallback | None

    def depends_on_numbers(self, arguments: Sequence[Any]) -> bool:
        """Whether calls with the same layouts can differ in what the kernel covers."""
        kernel = self.made.launched
        positions = kernel.checked_numbers(True).positions if isinstance(kernel, UserKernel) else None
        return positions is None or any(is_integer(arguments[each]) for each in positions)

    def preparer(self, example: Example, *, is_tunable: bool) -> Preparer:
        name, arguments, device, layouts, size = example
        kernel, grid_of, shared_bytes_of = self.made.launched, self.grid, self.shared_bytes
        if isinstance(kernel, LaunchSequence):
            bind_sequence = kernel.binder(arguments, device, layouts, is_tunable=is_tunable)
            return lambda arguments: (bind_sequence(arguments), _UNUSED_GRID)
        assert grid_of
        checked = kernel.checked_numbers(is_tunable)

        def bind(arguments: Sequence[Any], grid: Dim, shared_bytes: int) -> Binding:
            numbers = checked.of(arguments, grid)
            return kernel.bind(None, shared_bytes, numbers, device, layouts, is_tunable=is_tunable)

        positions = [each for each in checked.positions if is_integer(arguments[each])]
        if not positions and shared_bytes_of is None:
            binding = bind(arguments, parse_grid(grid_of(arguments, layouts, size), name), 0)
            return lambda arguments: (binding, parse_grid(grid_of(arguments, layouts, size), name))
        pick = itemgetter(*positions) if positions else len
        latest: tuple[object, int, Binding] | None = None

        def prepare(arguments: Sequence[Any]) -> tuple[Binding, Dim]:
            nonlocal latest
            grid = parse_grid(grid_of(arguments, layouts, size), name)
            shared_bytes = parse_shared_bytes(shared_bytes_of(arguments, layouts, size), name) if shared_bytes_of else 0
            known = latest
            if known is None or known[0] != pick(arguments) or known[1] != shared_bytes:
                known = latest = pick(arguments), shared_bytes, bind(arguments, grid, shared_bytes)
            return known[2], grid

        return prepare
