"""One variant of a user's kernel, and the plans of its calls."""

from collections.abc import Callable, Sequence
from typing import Any

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.arguments import described, unflattened
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.dispatch import Dispatcher
from coopbench.primitives.runtime.plan import Scalar, Word
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.tracing import LaunchSequence
from coopbench.primitives.runtime.user_kernel import UserKernel

# A function of launches that looks at its exact lengths needs a plan for each shape. After this many, all are dropped.
_KEPT_PLANS = 1024

#: A launch's block if it names one, and whether it is tunable.
_Options = tuple[Dim | None, bool]


class Variant:
    """What the user's code comes to for some knobs, and for some values of its globals.

    Attributes:
        has_changed: Tells whether a global that the code reads has another value now.
        dispatcher: Its counts are a launch's shared bytes, and then the callee's `checked_numbers`.
    """

    def __init__(
        self,
        runtime: Runtime,
        callee: UserKernel | LaunchSequence,
        parameters: Sequence[str],
        has_changed: Callable[[], bool],
    ) -> None:
        self.callee = callee
        self.has_changed = has_changed
        self._parameters = parameters
        self.dispatcher = Dispatcher(runtime, self._describe, _KEPT_PLANS)

    def _describe(self, options: _Options, counts: Sequence[Size], layouts: Sequence[Any]) -> Call:
        """The launch takes its grid in three more words, after those of its values."""
        block, is_tunable = options
        slots, has_grid = self.callee.checked_numbers(layouts, is_tunable)
        values = described(layouts)
        shared_bytes, *numbers = counts
        for slot, number in zip(slots, numbers, strict=False):
            if isinstance(values[slot], Scalar):
                values[slot] = values[slot]._replace(value=number)
        grid = numbers[-3:] if has_grid else [None] * 3
        x, y, z = (Word(slot, value=count) for slot, count in enumerate(grid, len(values)))
        arguments = dict(zip(self._parameters, unflattened(values), strict=True))
        return Call(
            self.callee,
            arguments,
            len(values) + 3,
            grid=(x, y, z),
            block=block,
            shared_bytes=shared_bytes,
            is_tunable=is_tunable,
        )
