"""A call of an autotuned kernel: from its arguments to a policy, that policy's kernel, and the grid."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .autotuned_arguments import BoundCallback, array_layouts, bind_callback
from .call_keys import find_signature, no_array_error, usual_key
from .jitting import declaration_of
from .primitives import refusals
from .primitives.build.compiler import BuildError
from .primitives.build.needs import Dim
from .primitives.dtypes import ItemType
from .primitives.knobs import block_dim
from .primitives.runtime.arrays.library import DEVICE, DTYPE, SHAPE
from .primitives.runtime.dispatch import KEPT_BINDINGS, Binding
from .primitives.runtime.kernel_calls import KernelCaller, argument_positions, parse_grid, parse_shared_bytes
from .primitives.runtime.launch_sequence import LaunchSequence
from .primitives.runtime.runtime import Runtime
from .primitives.runtime.user_kernel import UserKernel
from .primitives.targets import lookup_target
from .results.entries import CallSize
from .results.policy import Knobs, Policy
from .tuning.callbacks import Callback
from .tuning.policy_choice import PolicyChooser, choose_untuned_policy
from .tuning.workload import Workload, names_for

_KEPT_KERNELS = 1024
_KEPT_SIZES = 64
# A function of several launches gives each its own grid.
_UNUSED_GRID = 1, 1, 1

_Launched = UserKernel | LaunchSequence
# Takes a call's arguments, and gives its binding and grid.
_Preparer = Callable[[Sequence[Any]], tuple[Binding, Dim]]


class _Choice(NamedTuple):
    """The kernel for some dtype and size, with the user's functions that give its launch, if it has just one."""

    kernel: _Launched
    grid: BoundCallback | None
    shared_bytes: BoundCallback | None


class _Kernels:
    """One workload's best kernels on one GPU for one dtype."""

    def __init__(self, runtime: Runtime, workload: Workload, dtype: ItemType, device: int) -> None:
        self._runtime = runtime
        self._workload = workload
        self._dtype = dtype
        self._target = lookup_target() if runtime.is_simulated else runtime.device(device).target
        self._chooser = PolicyChooser(workload, dtype, self._target)
        self._made: dict[object, _Launched] = {}

    def best(self, size: int | None, call: CallSize | None) -> tuple[_Launched, Knobs]:
        workload = self._workload
        knobs = self._chooser.knobs(size, call)
        # Sizes that get the same knobs share a kernel, unless the size is compiled into it.
        key = size if "size" in workload.make.names else None, *knobs.items()
        if (kernel := self._made.get(key)) is None:
            if len(self._made) >= _KEPT_KERNELS:
                self._made.clear()
            kernel = self._made[key] = self._make(size, self._chooser.policy(size, call))
        return kernel, knobs

    def pass_over_winner(
        self, size: int | None, call: CallSize | None, error: BuildError, bind: Callable[[_Launched], object]
    ) -> None:
        """After `bind` has failed for the best kernel. Unless the untuned kernel builds, the error stands."""
        policy = self._chooser.policy(size, call)
        if policy._entry is None:
            raise error
        bind(self._make(size, choose_untuned_policy(self._workload, self._dtype, size, self._target)))
        refusals.pass_over_winner(policy, error)
        self._chooser = PolicyChooser(self._workload, self._dtype, self._target)

    def _make(self, size: int | None, policy: Policy) -> _Launched:
        made = self._workload.kernel(self._dtype, size, policy)
        if self._workload.grid is None:
            return LaunchSequence(self._runtime, made)
        return UserKernel(self._runtime, declaration_of(made), self._workload.name, block_dim(policy.knobs))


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
        self._callbacks: WeakKeyDictionary[_Launched, list[BoundCallback | None]] = WeakKeyDictionary()
        arrays = (position for position in argument_positions(example) if type(example[position]) is tuple)
        self._first_array = next((position for position in arrays if example[position][SHAPE]), None)
        self.key = self._bind_callback(key, {}) if key else None
        self.choose = functools.lru_cache(_KEPT_SIZES)(self._choose)

    def usual_key(self, layouts: Sequence[Any]) -> tuple[Any, int | None]:
        if self._first_array is None:
            raise no_array_error(self._workload)
        layout = layouts[self._first_array]
        return usual_key(self._workload, layout[DTYPE], layout[SHAPE])

    def call_size(self, layouts: Sequence[Any]) -> CallSize | None:
        return None if self._first_array is None else CallSize.of(layouts[self._first_array][SHAPE])

    def _choose(self, dtype: ItemType, size: int | None, call: CallSize | None) -> _Choice:
        kernel, knobs = self.kernels_for(dtype).best(size, call)
        if kernel not in self._callbacks:
            names = names_for(dtype, size, knobs)
            callbacks = self._workload.grid, self._workload.shared_bytes
            self._callbacks[kernel] = [self._bind_callback(each, names) if each else None for each in callbacks]
        return _Choice(kernel, *self._callbacks[kernel])


class _Site:
    """Calls whose arguments have the very same layouts.

    Attributes:
        latest: What the user's `key` last gave, and the function that prepares a call for that.
    """

    __slots__ = ("form", "latest")

    def __init__(self, form: _Form) -> None:
        self.form = form
        self.latest: tuple[Any, _Preparer] | None = None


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
        latest = site.latest
        if latest is None or latest[0] != problem:
            latest = site.latest = problem, self._preparer(site.form, problem, arguments, device, layouts)
        return latest[1](arguments)

    def _new_site(self, device: int | None, *layouts: Any) -> _Site:
        kinds = device, *[(each[: DEVICE + 1], len(each[SHAPE])) if type(each) is tuple else each for each in layouts]
        if (form := self._forms.get(kinds)) is None:
            ordinal = next(each[DEVICE] for each in layouts if type(each) is tuple) if device is None else device
            form = self._forms[kinds] = _Form(
                self._workload, self._key, self.caller.parameters, layouts, lambda dtype: self._kernels(dtype, ordinal)
            )
        return _Site(form)

    def _preparer(
        self, form: _Form, problem: Any, example: Sequence[Any], device: int | None, layouts: Sequence[Any]
    ) -> _Preparer:
        name = self._workload.name
        dtype, size = self._workload.parse_problem(*(form.usual_key(layouts) if problem is None else problem))
        call = form.call_size(layouts)
        kernel, grid, shared_bytes = form.choose(dtype, size, call)

        def bind_example(launched: _Launched) -> Binding:
            if isinstance(launched, LaunchSequence):
                return launched.binder(example, device, layouts)(example)
            return launched.bind(None, 0, device, layouts)

        try:
            binding = bind_example(kernel)
        except BuildError as error:
            form.kernels_for(dtype).pass_over_winner(size, call, error, bind_example)
            form.choose.cache_clear()
            return self._preparer(form, problem, example, device, layouts)
        if isinstance(kernel, LaunchSequence):
            bind_sequence = kernel.binder(example, device, layouts)
            return lambda arguments: (bind_sequence(arguments), _UNUSED_GRID)
        assert grid
        if shared_bytes is None:
            return lambda arguments: (binding, parse_grid(grid(arguments, layouts, size), name))
        bind = functools.lru_cache(1)(lambda count: kernel.bind(None, count, device, layouts))
        return lambda arguments: (
            bind(parse_shared_bytes(shared_bytes(arguments, layouts, size), name)),
            parse_grid(grid(arguments, layouts, size), name),
        )
