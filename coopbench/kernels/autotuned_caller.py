"""The calls of an autotuned kernel. Each gets the variant of the last call like it, and otherwise a new choice."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.analysis import Shortfall
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target, lookup_target
from coopbench.primitives.runtime.arguments import as_argument, described, unflattened
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding
from coopbench.primitives.runtime.launch_config import parse_grid, parse_shared_bytes
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.user_kernel import CheckedNumbers
from coopbench.primitives.runtime.views import View
from coopbench.results.entries import CallSize
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import Workload

from .callbacks import bind_callback, own_views
from .caller import KernelCaller, Prepare
from .choosing import Choice, Chooser
from .keys import call_size, dtype_and_size, first_array
from .variant import Variant

#: Takes a call's arguments and their flat values, and gives its binding and grid.
_Launch = Callable[[Sequence[Any], Sequence[Any]], tuple[Binding, Dim]]


class _Attempt(NamedTuple):
    """A choice, and what it gave for the call at hand. Its plans may read the `checked` numbers."""

    variant: Variant
    checked: CheckedNumbers
    launch: _Launch
    prepared: tuple[Binding, Dim]
    shortfalls: Sequence[Shortfall]


class _Layouts:
    """The calls whose arguments have the very same layouts.

    Attributes:
        arguments: A description of each.
        views: As a `BoundCallback` takes them.
        ordinal: The GPU that the calls run on.
        latest: What the user's `key` gave for the last call, its variant's `has_changed`, and how it was launched.
    """

    __slots__ = ("arguments", "device", "latest", "layouts", "ordinal", "views")

    def __init__(self, device: int | None, *layouts: Any) -> None:
        self.device = self.ordinal = device
        self.layouts = layouts
        self.arguments = unflattened(described(layouts))
        self.views: list[View | None] = [None] * len(self.arguments)
        for position, argument in enumerate(self.arguments):
            if type(argument) is View:
                library, _, its_device, _, _, _, _ = layouts[argument.slot]
                self.ordinal = its_device if self.ordinal is None else self.ordinal
                self.views[position] = None if library.is_like_numpy else argument
        self.latest: tuple[Any, Callable[[], bool], _Launch] | None = None


class AutotunedCaller(KernelCaller):
    """It chooses by the tables as they were when it first met a call's dtype."""

    def __init__(
        self, runtime: Runtime, workload: Workload, key: Callback | None, signature: inspect.Signature
    ) -> None:
        super().__init__(runtime, workload.name, signature)
        self._workload = workload
        self._key = key and bind_callback(key, {}, self.parameters)
        self._chooser = functools.cache(self._new_chooser)
        self._layouts = functools.lru_cache(KEPT_BINDINGS)(_Layouts)
        self.prepare: Prepare = self._bind

    def problem_of(self, arguments: Mapping[str, Any]) -> tuple[ItemType, int | None, CallSize | None]:
        """What a call looks up. Its arguments are in the kernel's order, and its arrays are NumPy's or `View`s."""
        values = list(arguments.values())
        descriptions = list(map(as_argument, values))
        first = first_array(descriptions)
        key = self._key(values, own_views(values), None) if self._key else None
        return *dtype_and_size(self._workload, key, first), call_size(first, descriptions)

    def plan(self, call: Call, target: Target | None) -> Plan:
        """For a call without data. The plan is built, since a winner that cannot be is passed over."""
        arguments = self.by_name(call.arguments)
        values = list(arguments.values())
        dtype, size, whole = self.problem_of(arguments)

        def attempt(choice: Choice, is_tunable: bool) -> Plan:
            grid = parse_grid(choice.grid(values, own_views(values), size), self.name)
            return Call(choice.variant.callee, arguments, grid=grid, is_tunable=is_tunable).plan(target).build()

        chooser = Chooser(self.runtime, self._workload, self.parameters, dtype, target)
        _, plan = chooser.choose(size, whole, attempt)
        return plan

    def _bind(
        self,
        _: None,
        arguments: Sequence[Any],
        values: Sequence[Any],
        device: int | None,
        layouts: Sequence[Any],
        words: Sequence[int],
    ) -> tuple[Binding, Dim]:
        known = self._layouts(device, *layouts)
        key = self._key(arguments, known.views, None) if self._key else None
        if known.latest:
            latest_key, has_changed, launch = known.latest
            if latest_key == key and not has_changed() and not (prepared := launch(arguments, values))[0].shortfalls:
                return prepared

        first = first_array(known.arguments)
        dtype, size = dtype_and_size(self._workload, key, first)
        chooser = self._chooser(dtype, known.ordinal)
        whole = call_size(first, known.arguments if chooser.lookup.tells_arguments_apart else None)
        attempt = functools.partial(self._attempt, known, size, arguments, values)
        best, covering = chooser.choose(size, whole, attempt)
        has_changed = covering.variant.has_changed
        if has_changed():
            self._layouts.cache_clear()
            self._chooser.cache_clear()
            return self._bind(None, arguments, values, device, layouts, words)
        known.latest = key, has_changed, covering.launch if best is covering else _unless_numbers_differ(best, covering)
        return covering.prepared

    def _new_chooser(self, dtype: ItemType, device: int) -> Chooser:
        target = lookup_target() if self.runtime.is_simulated else self.runtime.device(device).target
        return Chooser(self.runtime, self._workload, self.parameters, dtype, target)

    def _attempt(
        self,
        known: _Layouts,
        size: int | None,
        arguments: Sequence[Any],
        values: Sequence[Any],
        choice: Choice,
        is_tunable: bool,
    ) -> _Attempt:
        name, views = self.name, known.views
        variant, _, grid_of, shared_bytes_of = choice
        checked = variant.callee.checked_numbers(known.layouts, is_tunable)
        reads_numbers = bool(checked.slots or shared_bytes_of)
        # What the last call had beside its layouts, and its binding and grid.
        latest: tuple[object, tuple[Binding, Dim]] | None = None

        def launch(arguments: Sequence[Any], values: Sequence[Any]) -> tuple[Binding, Dim]:
            nonlocal latest
            grid = parse_grid(grid_of(arguments, views, size), name)
            shared_bytes = parse_shared_bytes(shared_bytes_of(arguments, views, size), name) if shared_bytes_of else 0
            details = (grid, shared_bytes, checked.of(values, grid)) if reads_numbers else grid
            last = latest
            if last is None or last[0] != details:
                counts = shared_bytes, *checked.of(values, grid)
                binding = variant.dispatcher.bind((None, is_tunable), counts, known.device, known.layouts)
                last = latest = details, (binding, grid)
            return last[1]

        prepared = launch(arguments, values)
        return _Attempt(variant, checked, launch, prepared, prepared[0].shortfalls)


def _unless_numbers_differ(best: _Attempt, covering: _Attempt) -> _Launch:
    """The best knobs fell short of one call. With other integers among its arguments, they may do."""
    if not best.checked.slots:
        return covering.launch
    short_binding, _ = best.prepared

    def launch(arguments: Sequence[Any], values: Sequence[Any]) -> tuple[Binding, Dim]:
        prepared = best.launch(arguments, values)
        return covering.launch(arguments, values) if prepared[0] is short_binding else prepared

    return launch
