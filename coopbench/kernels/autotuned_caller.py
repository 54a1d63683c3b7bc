"""The calls of an autotuned kernel. Each gets the variant of the last call like it, and otherwise a new choice."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.analysis import Shortfall
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target, lookup_target
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.runtime.arguments import as_argument, described, unflattened
from coopbench.primitives.runtime.arrays.library import is_like_numpy
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding, common_device
from coopbench.primitives.runtime.launch_config import parse_grid, parse_shared_bytes
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.views import View
from coopbench.results.entries import CallSize
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import Workload

from .callbacks import bind_callback, own_views
from .caller import KernelCaller, Prepare
from .choosing import Choice, Chooser
from .keys import call_size, dtype_and_size, first_array
from .variant import Site

#: Takes a call's arguments and their flat values, and gives its binding and grid.
_Launch = Callable[[Sequence[Any], Sequence[Any]], tuple[Binding, Dim]]


class _Attempt(NamedTuple):
    """A choice, and what it gave for the call at hand."""

    choice: Choice
    site: Site
    launch: _Launch
    prepared: tuple[Binding, Dim]

    @property
    def shortfalls(self) -> Sequence[Shortfall]:
        return self.prepared[0].shortfalls


class _Layouts:
    """The calls whose arguments have the very same layouts.

    Attributes:
        arguments: A description of each.
        views: As a `BoundCallback` takes them.
        latest: What the user's `key` gave for the last call, its variant's `has_changed`, and how it was launched.
    """

    __slots__ = ("arguments", "latest", "views")

    def __init__(self, device: int | None, *layouts: Any) -> None:
        self.arguments = unflattened(described(layouts))
        self.views = [
            each if type(each) is View and not is_like_numpy(layouts[each.slot]) else None for each in self.arguments
        ]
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

        chooser = Chooser(self._runtime, self._workload, self.parameters, dtype, target)
        _, plan = chooser.choose(Query(size, whole), attempt)
        return plan

    def _bind(
        self, _: None, arguments: Sequence[Any], values: Sequence[Any], device: int | None, layouts: Sequence[Any]
    ) -> tuple[Binding, Dim]:
        known = self._layouts(device, *layouts)
        key = self._key(arguments, known.views, None) if self._key else None
        if known.latest:
            latest_key, has_changed, launch = known.latest
            if latest_key == key and not has_changed() and not (prepared := launch(arguments, values))[0].shortfalls:
                return prepared

        first = first_array(known.arguments)
        dtype, size = dtype_and_size(self._workload, key, first)
        chooser = self._chooser(dtype, common_device(layouts, device))
        whole = call_size(first, known.arguments if chooser.lookup.tells_arguments_apart else None)

        def attempt(choice: Choice, is_tunable: bool) -> _Attempt:
            site = Site(choice.variant, None, is_tunable, device, *layouts)
            launch = self._launcher(choice, site, known.views, size)
            return _Attempt(choice, site, launch, launch(arguments, values))

        best, covering = chooser.choose(Query(size, whole), attempt)
        has_changed = covering.choice.variant.has_changed
        if has_changed():
            self._layouts.cache_clear()
            self._chooser.cache_clear()
            return self._bind(None, arguments, values, device, layouts)
        known.latest = key, has_changed, covering.launch if best is covering else _unless_numbers_differ(best, covering)
        return covering.prepared

    def _new_chooser(self, dtype: ItemType, device: int) -> Chooser:
        target = lookup_target() if self._runtime.is_simulated else self._runtime.device(device).target
        return Chooser(self._runtime, self._workload, self.parameters, dtype, target)

    def _launcher(self, choice: Choice, site: Site, views: Sequence[View | None], size: int | None) -> _Launch:
        name = self.name
        _, _, grid_of, shared_bytes_of = choice

        def launch(arguments: Sequence[Any], values: Sequence[Any]) -> tuple[Binding, Dim]:
            grid = parse_grid(grid_of(arguments, views, size), name)
            shared_bytes = parse_shared_bytes(shared_bytes_of(arguments, views, size), name) if shared_bytes_of else 0
            return site.bind(values, grid, shared_bytes), grid

        return launch


def _unless_numbers_differ(best: _Attempt, covering: _Attempt) -> _Launch:
    """The best knobs fell short of one call. With other integers among its arguments, they may do."""
    if not best.site.slots:
        return covering.launch
    short_binding, _ = best.prepared

    def launch(arguments: Sequence[Any], values: Sequence[Any]) -> tuple[Binding, Dim]:
        prepared = best.launch(arguments, values)
        return covering.launch(arguments, values) if prepared[0] is short_binding else prepared

    return launch
