"""What the tuner needs to know about a kernel. `cb.autotune` documents each part."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from coopbench.primitives.build.identity import fingerprint
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.knobs import ITEMS, THREADS, tile_size
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.policy.shapes import DEFAULT_TILE
from coopbench.primitives.policy.tile_need import NO_NEED, TileNeed
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.tracing import LaunchSequence
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.results.entries import CallSize, Entry, Problem
from coopbench.results.policy import Knobs, Policy

from .callbacks import Callback
from .candidate import CandidateProgram, CaseLayout
from .counts import check_count
from .span import Span

TILE = "tile_size"
#: The most values that a knob can have.
MAX_VALUES = 1024
#: The `items` of the inputs that every candidate is checked on. It is prime, so the last tile of any size is partial.
CHECKED_ITEMS = 500_009

#: Plans a whole call on a case's arguments, from a policy, a dtype and a size.
PlanCall = Callable[[Policy, ItemType, int | None, CaseLayout, Target], CandidateProgram]


class ServedCalls(NamedTuple):
    """The real calls that a study is for. The workload's inputs are those of one of them.

    Attributes:
        description: How a summary names it.
        span: All of them, if the study is to make a rule. Otherwise it finds a winner, which near calls borrow.
    """

    description: str
    size: CallSize
    span: "Span | None" = None


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A kernel for each policy, with inputs to try it on and their right outputs.

    Attributes:
        inputs: Without them, it can be tuned only on real calls.
        reference: Without one, the untuned call's outputs are the right ones.
        grid: Without one, `make` gives a function of several launches, and not a kernel.
        program: Set if whole calls are checked and timed, and not one launch of the kernel.
        call: Set if the `inputs` are a real call's.
        pin: The values to try for some of the wrappers' knobs, or for the tile.
        knobs: The values of the kernel's own knobs, the default first.
        need: What a study's arguments ask of the block shape, beside the kernel's own constraints.
        collective: Set for a block workload, whose winners become the wrappers' defaults. It takes a dtype.
        code: Stands for the kernel's fingerprint, where shipped tables are to outlast changes to it.
        guess: Gives knobs for a dtype and size that no table covers.
        rescale: Takes knobs, the size that they were tuned for and another, and gives knobs for that other.
        restrictions: How a call's arrays restrict the knobs. Each takes the knobs, and by name the facts that it needs,
            and gives the knobs that must change.
        least_gain: What a study's winner must gain to replace the knobs that calls got before.
        needs_clusters: Whether the kernel is used only on GPUs that have thread-block clusters.
        describe: Says, from the inputs, what a time is for. Records keep its text.
        cub_tuning: The algorithm of CUB whose tuning guides an estimate, where the wrappers would not tell.
    """

    name: str
    make: Callback
    inputs: Callback | None
    reference: Callback | None
    grid: Callback | None
    program: PlanCall | None = None
    call: ServedCalls | None = None
    shared_bytes: Callback | None = None
    dtypes: Sequence[ItemType] = ()
    sizes: Sequence[int | None] = (None,)
    pin: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    knobs: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    constraints: Sequence[Callback] = ()
    need: TileNeed = NO_NEED
    rtol: float | Mapping[str, float] | None = None
    atol: float | Mapping[str, float] | None = None
    table: Path | None = None
    collective: Callable[..., Primitive] | None = None
    code: str | None = None
    guess: Callable[[ItemType, Any], Knobs] | None = None
    rescale: Callable[[Knobs, int, int], Knobs] | None = None
    restrictions: Sequence[Callback] = ()
    least_gain: float = 1
    needs_clusters: bool = False
    describe: Callback | None = None
    cub_tuning: str | None = None

    def parse_problem(self, dtype: Any, size: int | None) -> tuple[ItemType, int | None]:
        """A dtype and size as the user gave them. For None, each is the first that the workload lists."""
        if type(size) is not int or size < 0:
            check_count("size", size, 0)
        if dtype is None and not self.dtypes:
            raise ValueError(f"{self.name} lists no dtypes, so there is no default one. Name the dtype.")
        item = self.dtypes[0] if dtype is None else parse_dtype(dtype)
        return item, self.sizes[0] if size is None else max(int(size), 1)

    def check_has_inputs(self, *, has_dtypes: bool) -> None:
        """Refuse to tune with no real call, unless there are `inputs` and some dtypes to make them in."""
        if self.inputs is None:
            raise ValueError(
                f"{self.name} has no inputs= to be tuned on. Use {self.name}.tune_on(...) with a real call's "
                "arguments, or record its calls and give them to coopbench tune --calls."
            )
        if not has_dtypes and not self.dtypes:
            raise ValueError(f"{self.name} lists no dtypes to be tuned for. Name them, here or in autotune's dtypes=.")

    def studied_size(self, dtype: ItemType, size: int | None) -> int | None:
        """A sort's tile is never left free, since smaller tiles are less work."""
        if self.collective and self.collective(dtype).fixed_tile:
            return size or DEFAULT_TILE
        return size

    def problem(self, dtype: ItemType, size: int | None) -> Problem:
        if self.collective:
            return self.collective(dtype).problem()._replace(size=size)
        code = self.code or fingerprint(self.make.function)
        problem = Problem(self.name, dtype.name, dtype.size, size=size, code=code)
        return problem.of_call(self.call.size) if self.call else problem

    def describe_work(self, arguments: Mapping[str, Any]) -> str | None:
        """For a record's `work`. A real call has a description of its own."""
        return self.describe(arguments) if self.describe and not self.call else None

    @property
    def module(self) -> str | None:
        return None if self.collective or self.code else module_name(self.make.function)

    @property
    def call_details(self) -> tuple[Any, ...]:
        """What tells its real call from another, beside the layouts of the arguments."""
        return ()

    @property
    def unread_slots(self) -> Collection[int] | None:
        """Those of the arrays that its kernels write and never read. None if only running them can tell."""
        return None

    @property
    def advice_on_varying(self) -> str:
        """For when the untuned call's outputs differ from run to run."""
        return (
            "Give autotune a wider rtol= or atol= for that output by name, or a reference= for those that do not vary."
        )

    @property
    def has_sizes(self) -> bool:
        """Whether its calls are told apart by size. A workload that has `inputs` and lists no sizes has only one."""
        return self.sizes[0] is not None or self.inputs is None

    def on_real_call(self, call: ServedCalls, make_arguments: Callable[[], Mapping[str, Any]]) -> Self:
        """With a call's arguments in place of its own inputs."""
        return replace(self, inputs=Callback("inputs", make_arguments), call=call)

    def tile_of(self, knobs: Knobs) -> int:
        """The most items of a row that the kernel takes at once."""
        return tile_size(knobs)

    def sizes_to_judge_at(self, knobs: Knobs, size: int | None) -> Sequence[int | None]:
        """Knobs can serve a call of this size if they are valid at any of these."""
        return [size]

    def knobs_in(self, entry: Entry) -> Knobs:
        """What a stored winner asks for. Any knob that this leaves out gets its default."""
        return entry.knobs

    def can_use(self, entry: Entry, query: Query) -> bool:
        """Whether a stored winner says anything about the knobs for such a call."""
        return True

    def untuned_knobs(self, dtype: ItemType, query: Query, target: Target | None) -> Knobs | None:
        """Set by a workload whose own rules give valid knobs for any call, with no need of its space."""
        return None

    def restricted(self, knobs: Knobs, query: Query) -> Knobs:
        """The knobs that are most like these, and that suit the query's facts."""
        if query.facts:
            for restriction in self.restrictions:
                knobs = {**knobs, **restriction({"size": query.size, **query.facts}, knobs)}
        return knobs

    def kernel(self, dtype: ItemType, size: int | None, policy: Policy) -> Any:
        """The kernel for a policy, or the function of several launches. None if only its `program` builds any."""
        make = make_kernel if self.grid else make_sequence
        return make(self.make, dtype, size, policy)


def module_name(function: Callable[..., Any]) -> str | None:
    """The name by which a user's file would be imported, even if it runs as a script."""
    scope = function.__globals__
    name = Path(scope["__file__"]).stem if scope.get("__file__") else scope.get("__name__")
    return ".".join(filter(None, (scope.get("__package__"), name))) or None


def make_kernel(make: Callback, dtype: ItemType, size: int | None, policy: Policy) -> Any:
    kernel = make(names_for(dtype, size, policy.knobs), policy)
    if not hasattr(kernel, "py_func"):
        raise ValueError(
            f"{make.role} returned {kernel!r}. It must return a @cuda.jit kernel. For a function of several "
            "launches, leave grid= out."
        )
    return kernel


def make_sequence(make: Callback, dtype: ItemType, size: int | None, policy: Policy) -> Callable[..., Any]:
    function: Callable[..., Any] = make(names_for(dtype, size, policy.knobs), policy)
    if hasattr(function, "py_func"):
        raise ValueError(f"{make.role} returned a kernel, which needs a grid. Give autotune a grid=.")
    if not inspect.isfunction(function):
        raise ValueError(f"{make.role} returned {function!r}. With no grid=, it must return a function of launches.")
    return function


def plan_sequence(
    make: Callback, policy: Policy, dtype: ItemType, size: int | None, case: CaseLayout, target: Target
) -> CandidateProgram:
    """With its first argument given, the `PlanCall` of a user's function of several launches."""
    function = make_sequence(make, dtype, size, policy)
    arguments = {name: case.arguments[name] for name in inspect.signature(function).parameters}
    call = Call(LaunchSequence(function), arguments, len(case.arrays))
    return CandidateProgram(call.plan(target).build(), case.arrays)


def names_for(dtype: ItemType, size: int | None, knobs: Knobs) -> dict[str, Any]:
    """What any of the user's functions may ask for."""
    tile = {TILE: tile_size(knobs)} if THREADS.name in knobs and ITEMS.name in knobs else {}
    return {"dtype": dtype.numpy, "size": size, **tile, **knobs}
