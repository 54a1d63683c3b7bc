"""`cb.autotune`: tuning for the user's own kernels."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .primitives.dtypes import ItemType, parse_dtype
from .primitives.knobs import block_dim
from .primitives.policies import ROOMIEST
from .primitives.targets import NoGpuError, current_gpu, find_target
from .results.policy import Policy
from .tuning.callbacks import Callback
from .tuning.effort import Settings, check_count
from .tuning.policy_choice import choose_policy
from .tuning.search.samplers import DEFAULT_SAMPLER
from .tuning.space.builder import SpaceBuilder
from .tuning.space.wrapper_groups import Use, listener
from .tuning.workload import Workload, names_for, parse_tolerance, parse_values

Function = Callable[..., Any]

_KEPT_LAUNCHES = 4096


def autotune(
    *,
    inputs: Function,
    reference: Function,
    grid: Function,
    dtypes: Iterable[Any],
    sizes: Iterable[int] | None = None,
    key: Function | None = None,
    pin: Mapping[str, Any] | None = None,
    knobs: Mapping[str, Any] | None = None,
    constraints: Function | Iterable[Function] = (),
    rtol: float | None = None,
    atol: float | None = None,
    table: str | os.PathLike[str] | None = None,
) -> Callable[[Function], "Autotuned"]:
    """Make a function from a policy to a ``@cuda.jit`` kernel tunable. Nothing is tuned until you ask.

    The search space follows from the wrappers that the function builds with ``policy=policy``. It and the
    functions below ask for what they need by their parameters' names: ``dtype``, ``size``, ``tile_size``,
    any knob, and where it says so, the kernel's arguments.

    Args:
        inputs: Gives the kernel's arguments as a dict, outputs included. It takes no knobs, but may take
            ``rng``, a NumPy generator, and ``items``, about how many items the largest array should have.
        reference: Gives a dict of the outputs' right values, from the arguments as NumPy arrays. An output
            that it does not take is poisoned before each check, so the kernel must not read that one.
        grid: Gives the count of blocks, from the arguments.
        dtypes: What `tune` covers.
        sizes: Likewise. Left out, one winner serves all sizes.
        key: Gives a call's ``(dtype, size)``, from the arguments. By default they are the first array's
            dtype and the length of its last axis.
        pin: A value, or the values to try, for ``tile_size`` or a wrapper's knob by its name in a policy.
        knobs: The values of your own knobs, the default first.
        constraints: Functions that are true for the configurations that the kernel can work with.
        rtol: For floats. By default it suits the output's dtype.
        atol: For floats. By default ``rtol`` times the output's median size.
        table: A JSON file for the winners, to commit and ship. A relative path starts at the function's
            own file. By default they go among this machine's tables.
    """

    def decorate(function: Function) -> Autotuned:
        make = Callback(getattr(function, "__name__", "the kernel's function"), function, skip=1)
        if hasattr(function, "py_func") or not hasattr(function, "__code__"):
            raise TypeError("autotune goes on a plain function that takes a policy and returns a @cuda.jit kernel.")
        rules = [constraints] if callable(constraints) else constraints
        workload = Workload(
            name=function.__name__,
            make=make,
            inputs=Callback("inputs", inputs),
            reference=Callback("reference", reference),
            grid=Callback("grid", grid),
            dtypes=_parse_dtypes(dtypes),
            sizes=(None,) if sizes is None else _parse_sizes(sizes),
            pin=parse_values("pin", pin),
            knobs=parse_values("knobs", knobs),
            constraints=[Callback("a constraint", rule) for rule in rules],
            rtol=parse_tolerance("rtol", rtol),
            atol=parse_tolerance("atol", atol),
            table=None if table is None else _beside(function, Path(table).expanduser()),
        )
        return Autotuned(workload, key and Callback("key", key))

    return decorate


class Autotuned:
    """What `autotune` returns. Call it with the kernel's arguments to launch the best kernel known for them."""

    def __init__(self, workload: Workload, key: Callback | None = None) -> None:
        self._workload, self._key = workload, key
        self.__name__, self.__doc__ = workload.name, workload.make.function.__doc__
        self._forget()

    def __repr__(self) -> str:
        return f"<autotuned {self.__name__}>"

    def __call__(self, *args: Any, stream: Any = 0) -> None:
        """Look up and launch. This never tunes."""
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.__name__} takes ({', '.join(self._parameters)}); got {len(args)} arguments.")
        arguments = dict(zip(self._parameters, map(_as_array, args), strict=True))
        dtype, size = self._key(arguments) if self._key else self._usual_key(arguments)
        kernel, block, names = self._launches(dtype, size)
        grid = self._workload.grid(names | arguments)
        if 0 not in (grid if isinstance(grid, tuple | list) else [grid]):
            kernel[grid, block, stream](*arguments.values())

    def policy(self, dtype: Any = None, size: int | None = None, *, arch: str | None = None) -> Policy:
        """The policy that a call would use. ``dtype`` and ``size`` default to the first that were listed."""
        return choose_policy(self._workload, *self._problem(dtype, size), find_target(arch))

    def kernel(self, dtype: Any = None, size: int | None = None, *, arch: str | None = None) -> Any:
        """The ``@cuda.jit`` kernel for that policy."""
        return self._workload.kernel(*self._problem(dtype, size), self.policy(dtype, size, arch=arch))

    def tune(
        self,
        *,
        dtypes: Iterable[Any] | None = None,
        sizes: Iterable[int] | None = None,
        effort: str = "default",
        trials: int | None = None,
        time_budget: float | None = None,
        sampler: str = DEFAULT_SAMPLER,
        seed: int = 0,
        fresh: bool = False,
        jobs: int | None = None,
    ) -> list[Policy]:
        """Search on this GPU for each dtype and size, store the winners, print a summary, and return them.

        The arguments mean what they do in ``coopbench tune``.
        """
        from .studies import run_studies
        from .tuning.fleet import Fleet

        settings = Settings(
            effort=effort, trials=trials, time_budget=time_budget, sampler=sampler, seed=seed, fresh=fresh
        )
        problems = [
            (dtype, size)
            for dtype in (self._workload.dtypes if dtypes is None else _parse_dtypes(dtypes))
            for size in (self._workload.sizes if sizes is None else _parse_sizes(sizes))
        ]
        try:
            gpu = current_gpu()
        except NoGpuError as error:
            raise RuntimeError(f"tuning {self.__name__} needs a GPU, but {error}.") from None
        try:
            run_studies([(self._workload, *problem) for problem in problems], Fleet([gpu], jobs), settings)
        finally:
            self._forget()
        return [self.policy(*problem) for problem in problems]

    def _forget(self) -> None:
        self._launches = functools.lru_cache(_KEPT_LAUNCHES)(self._launch)
        self._kernels: dict[object, tuple[Any, tuple[int, int, int]]] = {}

    def _launch(self, dtype: Any, size: int | None) -> tuple[Any, tuple[int, int, int], dict[str, Any]]:
        item, size = self._problem(dtype, size)
        policy = self.policy(item, size)
        # Sizes that get the same knobs share a kernel, unless the size is compiled into it.
        key = item, "size" in self._workload.make.names and size, frozenset(policy.knobs.items())
        if key not in self._kernels:
            uses: list[Use] = []
            kernel = self._workload.kernel(item, size, replace(policy, _listener=listener(uses)))
            # A factory's own threads_per_block stands, and may have several dimensions.
            self._kernels[key] = kernel, block_dim({**policy.knobs, **(uses[0].given if uses else {})})
        return *self._kernels[key], names_for(item, size, policy.knobs)

    @functools.cached_property
    def _parameters(self) -> tuple[str, ...]:
        target = find_target()
        space_builder = SpaceBuilder(self._workload, *self._problem(None, None), target.arch if target else ROOMIEST)
        return tuple(space_builder.branches[0].parameters)

    def _problem(self, dtype: Any, size: int | None) -> tuple[ItemType, int | None]:
        check_count("size", size, 0)
        workload = self._workload
        item = workload.dtypes[0] if dtype is None else parse_dtype(dtype)
        return item, workload.sizes[0] if size is None else max(int(size), 1)

    def _usual_key(self, arguments: Mapping[str, Any]) -> tuple[Any, int | None]:
        array = next((value for value in arguments.values() if getattr(value, "ndim", 0)), None)
        if array is None:
            raise TypeError(f"{self.__name__} was given no array to take a dtype from. Give autotune a key=.")
        return array.dtype, None if self._workload.sizes[0] is None else tuple(array.shape)[-1]


def _as_array(value: Any) -> Any:
    """Another library's array as Numba's, so that the user's functions see one kind."""
    if type(value).__module__.startswith("numba") or not hasattr(value, "__cuda_array_interface__"):
        return value
    from numba import cuda

    return cuda.as_cuda_array(value)


def _several(keyword: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise ValueError(f"{keyword}={values!r} is not valid. Use a list of one or more.")
    return listed


def _parse_dtypes(dtypes: Any) -> tuple[ItemType, ...]:
    return tuple(dict.fromkeys(map(parse_dtype, _several("dtypes", dtypes))))


def _parse_sizes(sizes: Any) -> tuple[int, ...]:
    for size in (sizes := _several("sizes", sizes)):
        check_count("size", "None" if size is None else size, 1)
    return tuple(dict.fromkeys(map(int, sizes)))


def _beside(function: Function, table: Path) -> Path:
    if table.suffix != ".json":
        raise ValueError(f"table={str(table)!r} is not valid. Name a .json file.")
    # A notebook has no file.
    return (Path(function.__globals__.get("__file__", "")).parent / table).absolute()
