"""A call of an autotuned kernel: from its arguments to a policy, that policy's kernel, and the grid."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from coopbench.primitives.build.compiler import BuildError
from coopbench.primitives.build.identity import identify, watch
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.analysis import Shortfall
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import lookup_target
from coopbench.primitives.policy.knobs import block_dim
from coopbench.primitives.policy.lookup import Query, pass_over_winner
from coopbench.primitives.policy.tile_need import NO_NEED, TileNeed
from coopbench.primitives.runtime.arrays.library import DEVICE, DTYPE, SHAPE, view_of
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding
from coopbench.primitives.runtime.kernel_calls import KernelCaller, argument_positions
from coopbench.primitives.runtime.launch_sequence import LaunchSequence
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.user_kernel import UserKernel, arguments_of
from coopbench.results.entries import CallSize
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.space.covering import find_need
from coopbench.tuning.space.policy_choice import lookup_for
from coopbench.tuning.workload.call_arguments import describe_arguments
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import TILE, Workload, names_for

from .autotuned_arguments import array_layouts, bind_callback
from .autotuned_launches import Choice, Example, Made, Preparer
from .call_keys import find_signature, no_array_error, usual_key
from .jit import declaration_of

_KEPT_KERNELS = 1024
_KEPT_SIZES = 64


class _Kernels:
    """One workload's best kernels on one GPU for one dtype."""

    def __init__(self, runtime: Runtime, workload: Workload, dtype: ItemType, device: int) -> None:
        self._runtime = runtime
        self._workload = workload
        self._dtype = dtype
        self._target = lookup_target() if runtime.is_simulated else runtime.device(device).target
        self.lookup = lookup_for(workload, dtype, self._target)
        self._made: dict[object, Made] = {}

    def best(self, size: int | None, call: CallSize | None, need: TileNeed) -> Made:
        knobs = self.lookup.knobs(Query(size, call, need))
        # Sizes that get the same knobs share a kernel, unless the size is compiled into it.
        key = size if "size" in self._workload.make.names else None, *knobs.items()
        if (made := self._made.get(key)) is None:
            if len(self._made) >= _KEPT_KERNELS:
                self._made.clear()
            made = self._made[key] = self._make(size, self.lookup.policy(Query(size, call, need)))
        return made

    def pass_over_winner(
        self, size: int | None, call: CallSize | None, error: BuildError, try_out: Callable[[], object]
    ) -> None:
        """After `try_out` has failed to build the best kernel. Unless it builds the untuned one, the error stands."""
        policy = self.lookup.policy(Query(size, call))
        if policy._entry is None:
            raise error
        self.lookup = lookup_for(self._workload, self._dtype, self._target, uses_winners=False)
        try:
            try_out()
            pass_over_winner(policy, error)
        finally:
            self.lookup = lookup_for(self._workload, self._dtype, self._target)

    def _make(self, size: int | None, policy: Policy) -> Made:
        workload = self._workload
        is_pinned = len(workload.pin.get(TILE, ())) == 1
        made = workload.kernel(self._dtype, size, replace(policy, _is_tile_given=is_pinned))
        has_changed = watch(identify(made))
        if workload.grid is None:
            return Made(LaunchSequence(self._runtime, made), policy.knobs, has_changed)
        kernel = UserKernel(self._runtime, declaration_of(made), workload.name, block_dim(policy.knobs))
        return Made(kernel, policy.knobs, has_changed)


class _Form:
    """Calls whose arguments differ only in their values, lengths and strides. `example` is one such call's layouts."""

    def __init__(
        self,
        workload: Workload,
        key: Callback | None,
        parameters: Sequence[str],
        example: Sequence[Any],
        kernels_for: Callable[[ItemType], _Kernels],
    ) -> None:
        self._workload = workload
        self._bind_callback = functools.partial(bind_callback, parameters=parameters, example=example)
        self.kernels_for = kernels_for
        self._choices: dict[object, Choice] = {}
        arrays = (position for position in argument_positions(example) if type(example[position]) is tuple)
        self._first_array = next((position for position in arrays if example[position][SHAPE]), None)
        self.key = self._bind_callback(key, {}) if key else None
        self.choose = functools.lru_cache(_KEPT_SIZES)(self._choose)

    def usual_key(self, layouts: Sequence[Any]) -> tuple[Any, int | None]:
        if self._first_array is None:
            raise no_array_error(self._workload)
        layout = layouts[self._first_array]
        return usual_key(self._workload, layout[DTYPE], layout[SHAPE])

    def call_size(self, dtype: ItemType, layouts: Sequence[Any]) -> CallSize | None:
        if self._first_array is None:
            return None
        arguments = None
        # Describing them takes microseconds, which a kernel with no such winners is spared.
        if self.kernels_for(dtype).lookup.tells_arguments_apart:
            arguments = describe_arguments(arguments_of([view_of(x) if type(x) is tuple else x for x in layouts]))
        return CallSize.of(layouts[self._first_array][SHAPE], arguments)

    def _choose(self, dtype: ItemType, size: int | None, call: CallSize | None, need: TileNeed) -> Choice:
        made = self.kernels_for(dtype).best(size, call, need)
        if (choice := self._choices.get(made.launched)) is None:
            if len(self._choices) >= _KEPT_KERNELS:
                self._choices.clear()
            names = names_for(dtype, size, made.knobs)
            callbacks = self._workload.grid, self._workload.shared_bytes
            grid, shared_bytes = (self._bind_callback(each, names) if each else None for each in callbacks)
            choice = self._choices[made.launched] = Choice(made, grid, shared_bytes)
        return choice


@dataclass(frozen=True, slots=True)
class _Ready:
    """How to prepare the calls of a site for which the user's `key` gives `problem`.

    Attributes:
        prepare: Its binding has shortfalls if the call needs other knobs than the one before it.
    """

    problem: Any
    prepare: Preparer
    has_changed: Callable[[], bool]


class _Site:
    """Calls whose arguments have the very same layouts."""

    __slots__ = ("form", "latest")

    def __init__(self, form: _Form) -> None:
        self.form = form
        self.latest: _Ready | None = None


class AutotunedCalls:
    """Launches the best kernel for each call, by the tables as they were when it first met the call's dtype.

    `example` has the arguments of some call, in any order.
    """

    def __init__(self, runtime: Runtime, workload: Workload, key: Callback | None, example: Sequence[Any]) -> None:
        self._workload = workload
        self._key = key
        self._kernels = functools.cache(functools.partial(_Kernels, runtime, workload))
        self._forms: dict[object, _Form] = {}
        self._site = functools.lru_cache(KEPT_BINDINGS)(self._new_site)
        arrays = ((layout[DTYPE], layout[SHAPE]) for layout in array_layouts(runtime, example))
        self.caller = KernelCaller(runtime, workload.name, find_signature(workload, arrays))

    def prepare(
        self, _: None, arguments: Sequence[Any], device: int | None, layouts: Sequence[Any]
    ) -> tuple[Binding, Dim]:
        site = self._site(device, *layouts)
        problem = site.form.key(arguments, layouts, None) if site.form.key else None
        if (latest := site.latest) is not None:
            if latest.has_changed():
                self._forget_kernels()
                site = self._site(device, *layouts)
            elif latest.problem == problem and not (prepared := latest.prepare(arguments))[0].shortfalls:
                return prepared
        site.latest = ready = self._ready(site.form, problem, arguments, device, layouts)
        return ready.prepare(arguments)

    def _forget_kernels(self) -> None:
        self._site.cache_clear()
        self._kernels.cache_clear()
        self._forms = {}

    def _new_site(self, device: int | None, *layouts: Any) -> _Site:
        kinds = device, *[(each[: DEVICE + 1], len(each[SHAPE])) if type(each) is tuple else each for each in layouts]
        if (form := self._forms.get(kinds)) is None:
            ordinal = next(each[DEVICE] for each in layouts if type(each) is tuple) if device is None else device
            form = self._forms[kinds] = _Form(
                self._workload, self._key, self.caller.parameters, layouts, lambda dtype: self._kernels(dtype, ordinal)
            )
        return _Site(form)

    def _ready(
        self, form: _Form, problem: Any, arguments: Sequence[Any], device: int | None, layouts: Sequence[Any]
    ) -> _Ready:
        dtype, size = self._workload.parse_problem(*(form.usual_key(layouts) if problem is None else problem))
        call = form.call_size(dtype, layouts)
        example = Example(self._workload.name, arguments, device, layouts, size)

        def attempt() -> _Ready:
            return self._covering(functools.partial(form.choose, dtype, size, call), problem, example)

        def attempt_afresh() -> None:
            form.choose.cache_clear()
            attempt()

        try:
            ready = attempt()
        except BuildError as error:
            try:
                form.kernels_for(dtype).pass_over_winner(size, call, error, attempt_afresh)
            finally:
                form.choose.cache_clear()
            return self._ready(form, problem, arguments, device, layouts)
        if ready.has_changed():
            self._forget_kernels()
            return self._ready(self._site(device, *layouts).form, problem, arguments, device, layouts)
        return ready

    def _covering(self, choose: Callable[[TileNeed], Choice], problem: Any, example: Example) -> _Ready:
        """With the knobs that are nearest to the best, among those with which the kernel covers the call's arrays."""
        best = choose(NO_NEED)
        prepare_best = best.preparer(example, is_tunable=True)
        short_binding, _ = prepare_best(example.arguments)
        if not short_binding.shortfalls:
            return _Ready(problem, prepare_best, best.made.has_changed)

        tried: list[Choice] = []

        def knobs_for(need: TileNeed) -> Knobs:
            tried.append(choose(need))
            return tried[-1].made.knobs

        def shortfalls_of(knobs: Knobs) -> Sequence[Shortfall]:
            choice = next(each for each in tried if each.made.knobs == knobs)
            return choice.preparer(example, is_tunable=True)(example.arguments)[0].shortfalls

        choice = choose(find_need(self._workload, knobs_for, shortfalls_of))
        prepare = choice.preparer(example, is_tunable=False)
        prepare(example.arguments)
        if not best.depends_on_numbers(example.arguments):
            return _Ready(problem, prepare, choice.made.has_changed)

        def prepare_unless_numbers_differ(arguments: Sequence[Any]) -> tuple[Binding, Dim]:
            prepared = prepare_best(arguments)
            return prepare(arguments) if prepared[0] is short_binding else prepared

        return _Ready(problem, prepare_unless_numbers_differ, choice.made.has_changed)
