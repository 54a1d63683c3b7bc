"""A call of an autotuned kernel: from its arguments to a policy, that policy's kernel, and the grid."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .jitting import declaration_of
from .primitives.build.needs import Dim
from .primitives.dtypes import ItemType, parse_dtype
from .primitives.knobs import block_dim
from .primitives.policies import ROOMIEST
from .primitives.runtime.arrays.library import DEVICE, view_of
from .primitives.runtime.dispatch import KEPT_BINDINGS, Binding
from .primitives.runtime.kernel_calls import KernelCaller, argument_positions, parse_grid, parse_shared_bytes
from .primitives.runtime.runtime import Runtime
from .primitives.runtime.user_kernel import UserKernel
from .primitives.runtime.views import View
from .primitives.targets import Target, lookup_target
from .results.policy import Knobs
from .tuning.callbacks import Callback
from .tuning.policy_choice import PolicyChooser
from .tuning.space.builder import SpaceBuilder
from .tuning.workload import Workload, names_for

_KEPT_KERNELS = 1024


class ArrayArgument:
    """Another library's array, as the user's `grid` and `key` see it: with NumPy's attributes and a NumPy dtype."""

    __slots__ = ("_array", "_view", "shape")

    def __init__(self, view: View, array: Any) -> None:
        self._view = view
        self._array = array
        self.shape = view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._view.item.numpy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(self._view.size)

    @property
    def nbytes(self) -> int:
        return self.size * self._view.item.size

    @property
    def strides(self) -> tuple[Any, ...]:
        return self._view.strides

    def __len__(self) -> int:
        return len(self._array) if not self.shape else int(self.shape[0])

    def __getitem__(self, index: Any) -> Any:
        return self._as_numbas()[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._as_numbas(), name)

    def _as_numbas(self) -> Any:
        """For all else. It takes tens of microseconds."""
        from numba import cuda

        return cuda.as_cuda_array(self._array)


class _Choice(NamedTuple):
    """The kernel for some dtype and size, and what the user's functions may ask for there."""

    kernel: UserKernel
    names: Mapping[str, Any]


class _Site:
    """Calls whose arguments have the same layouts.

    Attributes:
        views: For each array among the arguments, by name: its position and its view.
    """

    def __init__(self, parameters: Sequence[str], device: int | None, layouts: Sequence[Any]) -> None:
        self.layouts = layouts
        self.given_device = device
        self.positions = {name: position for position, name in enumerate(parameters)}
        starts = zip(parameters, argument_positions(layouts), strict=True)
        self.views = {name: view_of(layouts[start]) for name, start in starts if type(layouts[start]) is tuple}
        arrays = (layout for layout in layouts if type(layout) is tuple)
        self.device: int = next(layout[DEVICE] for layout in arrays) if device is None else device
        #: Gives a call's dtype and size, if the user has a function for that.
        self.key: Callable[[Sequence[Any]], Any] | None = None
        #: The latest dtype and size, and what prepares a call for them.
        self.latest: tuple[Any, Callable[[Sequence[Any]], tuple[Binding, Dim]]] | None = None

    def bound(
        self, callback: Callback, names: Mapping[str, Any], example: Sequence[Any]
    ) -> Callable[[Sequence[Any]], Any]:
        """The user's function, as one of a call's arguments alone. `example` is the arguments of one such call."""
        taken = callback.pick({**names, **self.positions})
        function = callback.by_position(list(taken))
        constants = list(taken.values())
        from_arguments = []
        for index, name in enumerate(taken):
            if (position := self.positions.get(name)) is not None:
                is_as_it_is = isinstance(example[position], np.ndarray) or _is_numbas(example[position])
                from_arguments.append((index, position, None if is_as_it_is else self.views.get(name)))

        def call(arguments: Sequence[Any]) -> Any:
            values = constants.copy()
            for index, position, view in from_arguments:
                values[index] = arguments[position] if view is None else ArrayArgument(view, arguments[position])
            return function(*values)

        return call


class AutotunedCalls:
    """Launches the best kernel for each call, by the tables as they were when it first met the call's dtype."""

    def __init__(self, runtime: Runtime, workload: Workload, key: Callback | None) -> None:
        self._runtime = runtime
        self._workload = workload
        self._key = key
        self._chooser = functools.cache(self._new_chooser)
        self._kernels: dict[object, UserKernel] = {}
        self._site = functools.lru_cache(KEPT_BINDINGS)(self._new_site)
        target = lookup_target()
        space = SpaceBuilder(workload, workload.dtypes[0], workload.sizes[0], target.arch if target else ROOMIEST)
        self.caller = KernelCaller(runtime, workload.name, space.branches[0].signature)

    def prepare(
        self, _: None, arguments: Sequence[Any], device: int | None, layouts: Sequence[Any]
    ) -> tuple[Binding, Dim]:
        site = self._site(device, *layouts)
        if self._key and not site.key:
            site.key = site.bound(self._key, {}, arguments)
        problem = site.key(arguments) if site.key else None
        latest = site.latest
        if latest is None or latest[0] != problem:
            latest = site.latest = problem, self._preparer(site, problem, arguments)
        return latest[1](arguments)

    def _new_site(self, device: int | None, *layouts: Any) -> _Site:
        return _Site(self.caller.parameters, device, layouts)

    def _preparer(
        self, site: _Site, problem: Any, example: Sequence[Any]
    ) -> Callable[[Sequence[Any]], tuple[Binding, Dim]]:
        workload = self._workload
        dtype, size = self._usual_key(site) if problem is None else problem
        choice = self._choose(*workload.parse_problem(dtype, size), site.device)
        name = workload.name
        grid = site.bound(workload.grid, choice.names, example)
        if workload.shared_bytes is None:
            binding = choice.kernel.bind(None, 0, site.given_device, site.layouts)
            return lambda arguments: (binding, parse_grid(grid(arguments), name))
        shared_bytes = site.bound(workload.shared_bytes, choice.names, example)
        bind = functools.lru_cache(1)(lambda size: choice.kernel.bind(None, size, site.given_device, site.layouts))
        return lambda arguments: (
            bind(parse_shared_bytes(shared_bytes(arguments), name)),
            parse_grid(grid(arguments), name),
        )

    def _usual_key(self, site: _Site) -> tuple[Any, int | None]:
        view = next((view for view in site.views.values() if view.shape), None)
        if view is None:
            raise TypeError(f"{self._workload.name} was given no array to take a dtype from. Give autotune a key=.")
        item = view.item if view.item.cpp else parse_dtype(view.item.numpy)
        return item, None if self._workload.sizes[0] is None else int(view.shape[-1])

    def _choose(self, dtype: ItemType, size: int | None, device: int) -> _Choice:
        workload = self._workload
        chooser = self._chooser(dtype, device)
        knobs: Knobs = chooser.knobs(size)
        # Sizes that get the same knobs share a kernel, unless the size is compiled into it.
        key = dtype, device, size if "size" in workload.make.names else None, *knobs.items()
        if (kernel := self._kernels.get(key)) is None:
            if len(self._kernels) >= _KEPT_KERNELS:
                self._kernels.clear()
            made = workload.kernel(dtype, size, chooser.policy(size))
            kernel = UserKernel(self._runtime, declaration_of(made), workload.name, block_dim(knobs))
            self._kernels[key] = kernel
        return _Choice(kernel, names_for(dtype, size, knobs))

    def _new_chooser(self, dtype: ItemType, device: int) -> PolicyChooser:
        target: Target | None = lookup_target() if self._runtime.is_simulated else self._runtime.device(device).target
        return PolicyChooser(self._workload, dtype, target)


def _is_numbas(array: Any) -> bool:
    return type(array).__module__.startswith("numba")
