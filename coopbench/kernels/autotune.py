"""`cb.autotune`: tuning for the user's own kernels."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from coopbench.primitives.machine.targets import Target, lookup_target
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.runtime.arrays.torch_state import is_compiling, untraced
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.runtime import Runtime, default_runtime
from coopbench.primitives.runtime.snapshots import take_snapshot
from coopbench.recording import current_recorder
from coopbench.results import tables
from coopbench.results.entries import CallSize
from coopbench.results.policy import Policy
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER
from coopbench.tuning.space.covering import covering_policy
from coopbench.tuning.space.policy_choice import choose_policy, lookup_for
from coopbench.tuning.workload.call_arguments import describe_briefly
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.counts import check_count
from coopbench.tuning.workload.declaration import declare_workload, parse_dtypes, parse_sizes
from coopbench.tuning.workload.workload import ServedCalls, Workload

from .autotuned_caller import AutotunedCaller
from .caller import recorded
from .keys import find_signature
from .studies import refuse_simulator, tune_here

if TYPE_CHECKING:
    from coopbench.tuning.study.fleet import Job

Function = Callable[..., Any]


def autotune(
    *,
    grid: Function | None = None,
    inputs: Function | None = None,
    reference: Function | None = None,
    dtypes: Iterable[Any] | None = None,
    sizes: Iterable[int] | None = None,
    key: Function | None = None,
    shared_bytes: Function | None = None,
    pin: Mapping[str, Any] | None = None,
    knobs: Mapping[str, Any] | None = None,
    constraints: Function | Iterable[Function] = (),
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    table: str | os.PathLike[str] | None = None,
) -> Callable[[Function], "Autotuned"]:
    """Make a kernel tunable. Decorate a function that takes a policy and returns a ``@cb.jit`` or ``@cuda.jit`` kernel.

    Nothing is tuned until you call `Autotuned.tune_on` or `Autotuned.tune`. They search the knobs of the wrappers that
    your function builds with ``policy=policy``.

    Your function and those below get the values that their parameters name: ``dtype``, ``size``, ``tile_size``,
    any knob, and where it says so, the kernel's arguments.

    Args:
        grid: Gives the count of blocks, from the arguments. Leave it out if your function returns, in place of
            a kernel, a function that launches several ``@cb.jit`` kernels and makes its `temporary` arrays.
        inputs: For `tune`, which needs no real call. It gives the kernel's arguments as a dict, outputs
            included. It takes no knobs, but may take ``rng``, a NumPy generator, and ``items``, about how many
            items the largest array should have.
        reference: Gives a dict of the outputs' right values, from the arguments as NumPy arrays. An output
            that it does not take is filled with junk before each check, so the kernel must not read that one.
            Without a reference, the untuned call's outputs are the right ones.
        dtypes: The item types that `tune` covers.
        sizes: The sizes that `tune` covers. With ``inputs`` and no sizes, one winner serves all sizes.
        key: Gives a call's ``(dtype, size)``, from the arguments. By default they are the first array's
            dtype and the length of its last axis.
        shared_bytes: Gives the bytes of dynamic shared memory for the kernel's own use, from the arguments.
        pin: A value, or the values to try, for ``tile_size`` or a wrapper's knob by its name in a policy.
        knobs: The values of your own knobs, the default first.
        constraints: Functions that are true for the configurations that the kernel can work with.
        rtol: The relative tolerance for float outputs, or a dict of those by the outputs' names. By default it
            suits the output's dtype. With 0 and no ``atol``, the output must be equal.
        atol: The absolute tolerance for float outputs, or a dict of those by the outputs' names. One that is given
            by name applies to an integer output too. By default each item may differ as far as rounding explains.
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
        self._caller: AutotunedCaller | None = None
        self._recorder = current_recorder()
        tables.subscribe(self, Autotuned._forget_policies)

    def __repr__(self) -> str:
        return f"<autotuned {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Autotuned, (self._workload, self._key)

    def __call__(self, /, *args: Any, stream: Any = None, **kwargs: Any) -> None:
        """Look up and launch, as a `cb.jit` kernel does. This never tunes."""
        caller = self._caller
        if caller is None:
            if is_compiling():
                return untraced(self.__call__, self.__name__)(*args, stream=stream, **kwargs)
            caller = self._caller_for([*args, *kwargs.values()])
        return caller.call(caller.prepare, None, stream, *args, **kwargs)

    def policy(
        self, dtype: Any = None, size: int | None = None, *, rows: int | None = None, arch: str | None = None
    ) -> Policy:
        """The policy that a call would use. ``dtype`` and ``size`` default to the first that were listed.

        ``rows`` is the count of rows of ``size`` items in the call's first array. It picks among the winners of
        real calls, and an untuned call of few rows gets more threads. A call may get a larger tile, if its kernel must
        hold a longer row of another array.
        """
        check_count("rows", rows, 0)
        item, tuned_size = self._workload.parse_problem(dtype, size)
        call = None if rows is None else CallSize.of((rows, tuned_size or 1))
        lookup, query = lookup_for(self._workload, item, lookup_target(arch)), Query(tuned_size, call)
        return lookup.policy(query) if self._key else covering_policy(self._workload, item, lookup, query)

    def kernel(
        self, dtype: Any = None, size: int | None = None, *, rows: int | None = None, arch: str | None = None
    ) -> Any:
        """The kernel that your function returns for the policy that such a call would use."""
        policy = self.policy(dtype, size, rows=rows, arch=arch)
        return self._workload.kernel(*self._workload.parse_problem(dtype, size), policy)

    def tune_on(
        self,
        /,
        *args: Any,
        stream: Any = None,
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
        settings = Settings(
            effort=effort, trials=trials, time_budget=time_budget, sampler=sampler, seed=seed, fresh=fresh
        )
        runtime = self._runtime or default_runtime()
        refuse_simulator(runtime, self.__name__)
        caller = self._caller_for([*args, *kwargs.values()])
        snapshot = take_snapshot(runtime, caller.lend(caller.in_order(args, kwargs)), stream)
        arguments = dict(zip(caller.parameters, snapshot.arguments, strict=True))
        workload, dtype, size = job = self._job_for(arguments, lambda: arguments)
        tune_here(runtime, [job], settings, jobs, snapshot.device)
        assert workload.call
        return choose_policy(self._workload, dtype, size, runtime.device(snapshot.device).target, workload.call.size)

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
        self._workload.check_has_inputs(has_dtypes=dtypes is not None)
        settings = Settings(
            effort=effort, trials=trials, time_budget=time_budget, sampler=sampler, seed=seed, fresh=fresh
        )
        problems = [
            (dtype, size)
            for dtype in (self._workload.dtypes if dtypes is None else parse_dtypes(dtypes))
            for size in (self._workload.sizes if sizes is None else parse_sizes(sizes))
        ]
        studies = [(self._workload, *problem) for problem in problems]
        tune_here(self._runtime or default_runtime(), studies, settings, jobs, None)
        return [self.policy(*problem) for problem in problems]

    def __getitem__(self, configuration: Any) -> NoReturn:
        name = self.__name__
        raise TypeError(
            f"{name} is autotuned, so its grid comes from the grid= that you gave cb.autotune, and its block from "
            f"its policy. Call it as {name}(...), with stream= for a stream."
        )

    def _caller_for(self, example: Iterable[Any]) -> AutotunedCaller:
        """`example` has the arguments of some call, in any order."""
        if (caller := self._caller) is None:
            runtime = self._runtime or default_runtime()
            signature = find_signature(runtime, self._workload, example)
            caller = AutotunedCaller(runtime, self._workload, self._key, signature)
            caller.tunable = self
            if self._recorder:
                from coopbench.recording.storing import store_autotuned_call

                function = self._workload.make.function
                caller.prepare = recorded(
                    caller.prepare,
                    self,
                    caller.parameters,
                    self._recorder,
                    lambda call, *_: store_autotuned_call(function, call),
                )
            self._caller = caller
        return caller

    def _job_for(self, arguments: Mapping[str, Any], make_arguments: Callable[[], Mapping[str, Any]]) -> "Job":
        """The study of a call. Its `arguments` may be in any order, and need no data."""
        caller = self._caller_for(arguments.values())
        # A call is looked up by its first array, and a tool that rewrites JSON may have put another first.
        arguments = caller.by_name(arguments)
        dtype, size, call_size = caller.problem_of(arguments)
        call = ServedCalls(describe_briefly(self.__name__, arguments), call_size or CallSize.of(()))
        return self._workload.on_real_call(call, make_arguments), dtype, size

    def _plan(self, call: Call, target: Target | None) -> Plan:
        return self._caller_for(call.arguments.values()).plan(call, target)

    def _forget_policies(self) -> None:
        self._caller = None
