"""`tile.jit`, and the launches of its kernels."""

import functools
import inspect
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, overload

from coopbench.kernels.caller import KernelCaller, Prepare, recorded
from coopbench.primitives.build.identity import identify, watch
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.machine.targets import Target, lookup_target
from coopbench.primitives.runtime.arrays.torch_grids import is_count, parse_traced_grid
from coopbench.primitives.runtime.arrays.torch_state import is_compiling
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.dispatch import KEPT_BINDINGS, Binding, Dispatcher
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.runtime import Runtime, default_runtime
from coopbench.primitives.runtime.tracing import current_tracing
from coopbench.primitives.tile.knobs import KNOBS, WRAPPERS_KNOBS
from coopbench.primitives.tile.reading.syntax import source_lines
from coopbench.recording import current_recorder
from coopbench.results import tables
from coopbench.results.policy import Policy
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER
from coopbench.tuning.workload.declaration import parse_tolerance, parse_values, table_beside

from . import inspection
from .calls import Meetings, array_views, call_of_layouts, integer_slots, meetings_finder, shared_memory_of
from .planner import Definition, Planner
from .traced import traced_launch

# A kernel that is compiled for each value of an integer needs a plan for each. After this many, all are dropped.
_KEPT_PLANS = 1024
# A launch whose grid and stream are of these types is kept, since it holds on to no stream's object.
_PLAIN_TYPES = frozenset({int, type(None)})


@overload
def jit(function: Callable[..., Any], /) -> "TileKernel": ...
@overload
def jit(function: None = None, /, **options: Any) -> Callable[[Callable[..., Any]], "TileKernel"]: ...
def jit(
    function: Any = None,
    /,
    *,
    pin: Mapping[str, Any] | None = None,
    table: str | os.PathLike[str] | None = None,
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    **options: Any,
) -> Any:
    """Make a tile kernel. Launch it as ``kernel[programs](...)``, with the arguments that a `cb.jit` kernel takes.

    Args:
        pin: A value, or the values to try, for some of its knobs.
        table: A JSON file for its winners, to commit and ship. A relative path starts at the function's own file.
        rtol: The tuner's relative tolerance, as for `cb.autotune`.
        atol: Its absolute tolerance.
        options: Those of ``@cuda.jit``, such as ``lineinfo=True``.
    """
    knobs = {knob.name: knob for knob in (*KNOBS, *WRAPPERS_KNOBS)}
    pins = parse_values("pin", pin)
    if unknown := pins.keys() - knobs.keys():
        raise ValueError(f"pin= names {min(unknown)!r}, which is not a knob of tile kernels. Use {', '.join(knobs)}.")
    pins = {name: tuple(map(knobs[name].parse, values)) for name, values in pins.items()}
    tolerances = parse_tolerance("rtol", rtol), parse_tolerance("atol", atol)

    def decorate(given: Any) -> TileKernel:
        if not inspect.isfunction(given):
            raise TypeError(f"tile.jit goes on a plain function; got {given!r}. It takes no signature.")
        path = None if table is None else table_beside(given, table)
        return TileKernel(Definition(given, pins, path, options, *tolerances))

    return decorate if function is None else decorate(function)


class _Layouts(NamedTuple):
    """The calls whose arguments have the very same layouts. `bind` takes their meetings, grid and integers."""

    integer_slots: list[int]
    find_meetings: Callable[[Sequence[int]], Meetings]
    bind: Callable[..., Any]


class TileKernel:
    """What `tile.jit` returns. Launch it as ``kernel[programs](...)``, or call it from another tile kernel."""

    __name__: str

    def __init__(self, definition: Definition, runtime: Runtime | None = None) -> None:
        self.py_func = definition.function
        functools.update_wrapper(self, self.py_func, updated=())
        # The file may be edited before the first launch.
        source_lines(self.py_func)
        self._definition = definition
        self._runtime = runtime or default_runtime()
        self._caller = KernelCaller(self._runtime, self.__name__, inspect.signature(self.py_func, follow_wrapped=False))
        self._caller.find_tile_kernel = lambda: self
        self._caller.tunable = self
        self._launch_for = functools.lru_cache(KEPT_BINDINGS)(self._new_launch)
        self._prepare: Prepare = self._bind
        if recorder := current_recorder():
            parameters = self._caller.parameters
            self._prepare = recorded(self._bind, self, parameters, recorder, _stored, lambda grid: {"grid": grid})
        self._forget()
        tables.subscribe(self, TileKernel._forget)

    def __repr__(self) -> str:
        return f"<tile kernel {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return TileKernel, (self._definition,)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self.__name__} is a kernel, and needs a count of programs: {self.__name__}[programs](...).")

    def __getitem__(self, grid: Any) -> "Launch":
        """Takes a count of programs, or up to three. As in Numba, ``[grid, None, stream]`` names a stream."""
        if is_compiling():
            return self._new_launch(grid)
        if current_tracing():
            return traced_launch(self._planner_now(), self._caller, grid)  # type: ignore[return-value]
        is_plain = type(grid) is int or (type(grid) is tuple and _PLAIN_TYPES.issuperset(map(type, grid)))
        return self._launch_for(grid) if is_plain else self._new_launch(grid)

    def _new_launch(self, given: Any) -> "Launch":
        name = self.__name__
        if not isinstance(given, tuple) or all(is_count(each) for each in given):
            return Launch(self, parse_traced_grid(given, name), None)
        grid, *rest = given
        if len(rest) > 2 or (rest and rest[0] is not None):
            raise ValueError(f"a tile kernel takes no block. Launch it as {name}[grid], or {name}[grid, None, stream].")
        return Launch(self, parse_traced_grid(grid, name), rest[1] if len(rest) == 2 else None)

    def _forget(self) -> None:
        """The next call starts afresh, with the tables and the globals as they then are."""
        self._is_stale: Callable[[], bool] = lambda: True

    def _planner_now(self) -> Planner:
        if self._is_stale():
            is_stale = watch(identify(self.py_func))
            self._planner = Planner(self._definition)
            describe = functools.partial(call_of_layouts, self._planner, self._caller.parameters)
            dispatcher = Dispatcher(self._runtime, describe, _KEPT_PLANS)
            self._layouts = functools.lru_cache(KEPT_BINDINGS)(functools.partial(_new_layouts, dispatcher))
            self._is_stale = is_stale
        return self._planner

    def _bind(
        self,
        grid: Dim,
        arguments: Sequence[Any],
        values: Sequence[Any],
        device: int | None,
        layouts: Sequence[Any],
        words: Sequence[int],
    ) -> tuple[Binding, Dim]:
        if self._is_stale():
            self._planner_now()
        slots, find_meetings, bind = self._layouts(device, *layouts)
        return bind(find_meetings(words), grid, *map(values.__getitem__, slots)), grid

    def _plan(self, call: Call, target: Target | None) -> Plan:
        return self._planner_now()._plan(call, target)

    def _compile_example(self, example: Any, arch: str) -> inspection.CompiledTileKernel:
        return inspection.compile_example(self._planner_now(), self._caller, None, example, arch)


def _stored(call: Call, layouts: Sequence[Any], words: Sequence[int]) -> Any:
    from coopbench.recording.storing import store_tile_call

    views = array_views(layouts)
    return store_tile_call(call, shared_memory_of(views, [words[view.slot] for view in views]))


def _new_layouts(dispatcher: Dispatcher[Meetings], device: int | None, *layouts: Any) -> _Layouts:
    @functools.lru_cache(KEPT_BINDINGS)
    def bind(meetings: Meetings, grid: Dim, *integers: int) -> Binding | None:
        # A grid with no programs is never launched.
        return None if 0 in grid else dispatcher.bind(meetings, (*grid, *integers), device, layouts)

    return _Layouts(integer_slots(layouts), meetings_finder(array_views(layouts)), bind)


class Launch:
    """A tile kernel with its grid."""

    def __init__(self, kernel: TileKernel, grid: Dim, stream: Any) -> None:
        self._kernel = kernel
        self._grid = grid
        self._stream = stream
        self._call = functools.partial(kernel._caller.call, kernel._prepare, grid)

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Look up a policy and launch. ``stream=`` names a stream, unless the kernel has such a parameter."""
        if kwargs:
            self._call(self._take_stream(kwargs), *args, **kwargs)
        else:
            self._call(self._stream, *args)

    def _take_stream(self, kwargs: dict[str, Any]) -> Any:
        return self._stream if "stream" in self._kernel._caller.parameters else kwargs.pop("stream", self._stream)

    def interpret(self, /, *args: Any, **kwargs: Any) -> None:
        """Have NumPy run the kernel's body for each program in turn, on NumPy arrays. That is what a launch means."""
        programs = ((x, y, z) for z, y, x in itertools.product(*map(range, self._grid[::-1])))
        inspection.interpret_call(self._kernel.py_func, self._kernel._caller, self._grid, programs, args, kwargs)

    def policy(self, /, *args: Any, **kwargs: Any) -> Policy:
        """The policy that a launch with these arguments would use."""
        kernel, runtime = self._kernel, self._kernel._runtime
        call, device = inspection.describe_call(kernel._caller, kernel, self._grid, args, kwargs)
        target = None if runtime.is_simulated else lookup_target() if device is None else runtime.device(device).target
        return kernel._planner_now().full_policy(call, target)[0]

    def tune_on(
        self,
        /,
        *args: Any,
        effort: str = "default",
        trials: int | None = None,
        time_budget: float | None = None,
        sampler: str = DEFAULT_SAMPLER,
        seed: int = 0,
        fresh: bool = False,
        jobs: int | None = None,
        **kwargs: Any,
    ) -> Policy:
        """Search on copies of a real call's arguments, store the winner, print a summary, and return its policy.

        Your arrays are only read. The options mean what they do in ``coopbench tune``. Pass a kernel's argument
        by position if it has one of their names.
        """
        from .tuning import tune_launch

        settings = Settings(
            effort=effort, trials=trials, time_budget=time_budget, sampler=sampler, seed=seed, fresh=fresh
        )
        kernel, stream = self._kernel, self._take_stream(kwargs)
        arguments = kernel._caller.in_order(args, kwargs)
        return tune_launch(kernel._planner_now(), kernel._caller, self._grid, arguments, stream, settings, jobs)

    def _compile_example(self, example: Any, arch: str) -> inspection.CompiledTileKernel:
        kernel = self._kernel
        return inspection.compile_example(kernel._planner_now(), kernel._caller, self._grid, example, arch)
