"""One variant of a user's kernel, and the way from a call's layouts and numbers to its binding."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.arguments import unflattened
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding, Dispatcher
from coopbench.primitives.runtime.plan import Word
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.tracing import LaunchSequence
from coopbench.primitives.runtime.user_kernel import CheckedNumbers, UserKernel

# A function of launches that looks at its exact lengths needs a plan for each shape. After this many, all are dropped.
_KEPT_PLANS = 1024

#: A launch's block if it names one, whether it is tunable, and the numbers that its plan may read.
_Options = tuple[Dim | None, bool, CheckedNumbers]


class Variant:
    """What the user's code comes to for some knobs, and for some values of its globals.

    Attributes:
        has_changed: Tells whether a global that the code reads has another value now.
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
        dispatcher = Dispatcher(runtime, self._describe, _KEPT_PLANS)

        @functools.lru_cache(KEPT_BINDINGS)
        def bind(site: Site, counts: tuple[int, ...]) -> Binding:
            return dispatcher.bind(site.options, counts, site.device, site.layouts)

        self.bind = bind

    def _describe(self, options: _Options, counts: Sequence[Size], values: list[Any]) -> Call:
        """The launch takes its grid in three more words, unless the plan reads the grid, and so has it already."""
        block, is_tunable, (slots, has_grid) = options
        shared_bytes, *numbers = counts
        for slot, number in zip(slots, numbers, strict=False):
            values[slot] = values[slot]._replace(value=number)
        word_count = len(values) + 3
        x, y, z = numbers[-3:] if has_grid else map(Word, range(len(values), word_count))
        arguments = dict(zip(self._parameters, unflattened(values), strict=True))
        return Call(
            self.callee,
            arguments,
            word_count,
            grid=(x, y, z),
            block=block,
            shared_bytes=shared_bytes,
            is_tunable=is_tunable,
        )


class Site:
    """The calls of a variant whose arguments have the very same layouts.

    Attributes:
        slots: The places, among a call's flat values, of the integers that its plan may read.
    """

    __slots__ = ("_bind", "_has_grid", "device", "layouts", "options", "slots")

    def __init__(
        self, variant: Variant, block: Dim | None, is_tunable: bool, device: int | None, *layouts: Any
    ) -> None:
        checked = variant.callee.checked_numbers(layouts, is_tunable)
        self.slots, self._has_grid = checked
        self.options: _Options = block, is_tunable, checked
        self.device = device
        self.layouts = layouts
        self._bind = variant.bind

    def bind(self, values: Sequence[Any], grid: Dim, shared_bytes: int) -> Binding:
        counts: tuple[int, ...] = (shared_bytes,)
        for slot in self.slots:
            counts += (values[slot],)
        return self._bind(self, counts + grid if self._has_grid else counts)
