"""`cb.autotune`: tuning for the user's own kernels."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .autotuned_calls import AutotunedCalls
from .primitives.runtime.arrays.torch_state import is_compiling, untraced
from .primitives.runtime.runtime import Runtime, default_runtime
from .primitives.targets import NoGpuError, current_gpu, lookup_target
from .results import paths, tables
from .results.policy import Policy
from .tuning.callbacks import Callback
from .tuning.declaration import declare_workload, parse_dtypes, parse_sizes
from .tuning.effort import Settings
from .tuning.policy_choice import choose_policy
from .tuning.search.samplers import DEFAULT_SAMPLER
from .tuning.workload import Workload

Function = Callable[..., Any]


def autotune(
    *,
    inputs: Function,
    reference: Function,
    grid: Function,
    dtypes: Iterable[Any],
    sizes: Iterable[int] | None = None,
    key: Function | None = None,
    shared_bytes: Function | None = None,
    pin: Mapping[str, Any] | None = None,
    knobs: Mapping[str, Any] | None = None,
    constraints: Function | Iterable[Function] = (),
    rtol: float | None = None,
    atol: float | None = None,
    table: str | os.PathLike[str] | None = None,
) -> Callable[[Function], "Autotuned"]:
    """Make a function from a policy to a ``@cuda.jit`` or ``@cb.jit`` kernel tunable. Nothing is tuned until you ask.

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
        shared_bytes: Gives the bytes of dynamic shared memory for the kernel's own use, from the arguments.
        pin: A value, or the values to try, for ``tile_size`` or a wrapper's knob by its name in a policy.
        knobs: The values of your own knobs, the default first.
        constraints: Functions that are true for the configurations that the kernel can work with.
        rtol: For floats. By default it suits the output's dtype.
        atol: For floats. By default ``rtol`` times the output's median size.
        table: A JSON file for the winners, to commit and ship. A relative path starts at the function's
            own file. By default they go among this machine's tables.
    """

    def decorate(function: Function) -> Autotuned:
        workload = declare_workload(
            function,
            inputs=inputs,
            reference=reference,
            grid=grid,
            dtypes=dtypes,
            sizes=sizes,
            shared_bytes=shared_bytes,
            pin=pin,
            knobs=knobs,
            constraints=constraints,
            rtol=rtol,
            atol=atol,
            table=table,
        )
        return Autotuned(workload, key and Callback("key", key))

    return decorate


class Autotuned:
    """What `autotune` returns. Call it with the kernel's arguments to launch the best kernel known for them."""

    def __init__(self, workload: Workload, key: Callback | None = None, runtime: Runtime | None = None) -> None:
        self.__name__ = workload.name
        self.__doc__ = workload.make.function.__doc__
        self._workload = workload
        self._key = key
        self._runtime = runtime
        self._calls: AutotunedCalls | None = None
        self._calls_file = paths.calls_file()
        tables.subscribe(self, Autotuned._forget_policies)

    def __repr__(self) -> str:
        return f"<autotuned {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Autotuned, (self._workload, self._key)

    def __call__(self, /, *args: Any, stream: Any = None, **kwargs: Any) -> None:
        """Look up and launch, as a `cb.jit` kernel does. This never tunes."""
        calls = self._calls
        if calls is None:
            if is_compiling():
                return untraced(self.__call__, self.__name__)(*args, stream=stream, **kwargs)
            calls = self._calls = self._new_calls()
        return calls.caller.call(calls.prepare, None, stream, *args, **kwargs)

    def policy(self, dtype: Any = None, size: int | None = None, *, arch: str | None = None) -> Policy:
        """The policy that a call would use. ``dtype`` and ``size`` default to the first that were listed."""
        return choose_policy(self._workload, *self._workload.parse_problem(dtype, size), lookup_target(arch))

    def kernel(self, dtype: Any = None, size: int | None = None, *, arch: str | None = None) -> Any:
        """The kernel that your function gives for that policy."""
        return self._workload.kernel(*self._workload.parse_problem(dtype, size), self.policy(dtype, size, arch=arch))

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
            for dtype in (self._workload.dtypes if dtypes is None else parse_dtypes(dtypes))
            for size in (self._workload.sizes if sizes is None else parse_sizes(sizes))
        ]
        try:
            gpu = current_gpu()
        except NoGpuError as error:
            raise RuntimeError(f"tuning {self.__name__} needs a GPU, but {error}.") from None
        run_studies([(self._workload, *problem) for problem in problems], Fleet([gpu], jobs), settings)
        return [self.policy(*problem) for problem in problems]

    def _new_calls(self) -> AutotunedCalls:
        calls = AutotunedCalls(self._runtime or default_runtime(), self._workload, self._key)
        if self._calls_file:
            from .recording.hooks import around_autotuned

            function = self._workload.make.function
            noted = around_autotuned(self._calls_file, calls.prepare, self, function, calls.caller.parameters)
            vars(calls)["prepare"] = noted
        return calls

    def _forget_policies(self) -> None:
        self._calls = None
