"""What an operation plans with: policies, launches, and arrays seen as rows."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.primitives import frontends
from coopbench.primitives.build.compiler import BuildError
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.items.dtypes import UINT64, ItemType
from coopbench.primitives.machine.targets import Arch
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.plan import WORKSPACE, Argument, Launch, Plan, signature_of
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum, product
from coopbench.primitives.runtime.views import Shape, View
from coopbench.results.entries import CallSize
from coopbench.results.lookup import goes_by_call
from coopbench.results.policy import Policy
from coopbench.tuning.space.policy_choice import ChoosePolicy, LookupFor
from coopbench.tuning.workload.workload import Workload

from . import copy
from .rows import MOST_BATCH_AXES, call_size_of, memory_order, with_fewest_axes, with_fewest_batch_axes

_MAX_BLOCKS = 2**31 - 1
#: About the tile of a policy for small arrays.
SMALL_TILE = 2048
#: An array is small if it has no more than this many such tiles for each multiprocessor.
SMALL_TILES_PER_MULTIPROCESSOR = 4
# For the simulator, which plans as an H100 does.
_USUAL_MULTIPROCESSORS = 132

#: The kernels that this process has built, so that a new plan need not make their wrappers again.
built_kernels: dict[Hashable, BuiltKernel] = {}


class Kernel(NamedTuple):
    """`make(**options)` gives the `@cuda.jit` kernel."""

    make: Callable[..., Any]
    threads: int
    options: Mapping[str, Any]

    def key(self, launch: Launch) -> tuple[Hashable, ...]:
        """Equal for two launches that take the same compiled kernel."""
        return self.make, *self.options, identify(*self.options.values()).key, signature_of(launch.arguments)

    def build_launch(self, launch: Launch, plan: Plan) -> Launch:
        if plan.target is None:
            return launch._replace(kernel=self.make(**self.options))
        key = self.key(launch), plan.target.arch
        if key not in built_kernels:
            built_kernels[key] = self._build(signature_of(launch.arguments), plan.target.arch)
        built = built_kernels[key]
        # A kernel whose wrappers take the dynamic shared memory has no use of its own for any.
        return launch._replace(kernel=built, shared_bytes=built.scratch_bytes or launch.shared_bytes)

    def _build(self, signature: Signature, arch: Arch) -> BuiltKernel:
        try:
            return frontends.active().build(self.make(**self.options), signature, arch)
        except BuildError as error:
            policy = self.options.get("policy")
            if policy and policy._entry:
                raise WinnerBuildError(error, policy) from error
            raise


class WinnerBuildError(BuildError):
    """A kernel whose policy is from a table could not be built. The policy may or may not be to blame."""

    def __init__(self, error: BuildError, policy: Policy) -> None:
        super().__init__(*error.args)
        self.policy = policy


class TooManyBlocksError(ValueError):
    """The array is too large for any launch."""


class Planner:
    """Fills in the plan of a call on `x`. `overlaps` says, by slot, how the user's own outputs lie to the inputs."""

    def __init__(
        self,
        plan: Plan,
        x: View,
        overlaps: Mapping[int, Overlap],
        lookup_for: LookupFor,
        choose_policy: ChoosePolicy | None = None,
    ) -> None:
        self.plan = plan
        self.target = plan.target
        self.temporary = plan.temporary
        self._x = x
        self._overlaps = overlaps
        self._lookup_for = lookup_for
        self._choose_policy = choose_policy
        self._copies_back: list[tuple[View, View]] = []

    @property
    def multiprocessors(self) -> int:
        return (self.target and self.target.multiprocessors) or _USUAL_MULTIPROCESSORS

    @property
    def arch_name(self) -> str | None:
        return self.target.arch.name if self.target else None

    @property
    def has_clusters(self) -> bool:
        return not self.target or self.target.arch.has_clusters

    def is_small(self, x: View, tiles_per_multiprocessor: int = SMALL_TILES_PER_MULTIPROCESSOR) -> bool:
        """Whether an array is too small to fill the GPU, so that a call takes about as long as one block does."""
        return bool(x.size <= self.multiprocessors * tiles_per_multiprocessor * SMALL_TILE)

    def is_input(self, result: View) -> bool:
        """Whether a result is the first input itself."""
        return self._overlaps.get(result.slot) is Overlap.IN_PLACE

    def policy(
        self, workload: Workload, dtype: ItemType, size: int, *, goes_by_rows: bool = False, **facts: Any
    ) -> Policy:
        """The policy to launch with, as it is. Without `facts` about the arrays, the workload restricts no knob.

        Lengths among the facts are symbols, and each question about one ties the plan to its answer. So a restriction
        should ask only where the answer changes the knobs. With `goes_by_rows`, the lookup is told the call's size.
        """
        # Asking for the call's size or alignment ties the plan to it, so that is done only where it may matter.
        call: CallSize | None
        if goes_by_call(workload.problem(dtype, size)):
            call = call_size_of(self._x)
        else:
            call = CallSize.of(self._x.shape) if goes_by_rows else None
        if facts:
            facts["multiprocessors"] = self.multiprocessors
        query = Query(size, call, facts=facts)
        if not self._choose_policy:
            return self._lookup_for(workload, dtype, self.target).policy(query)
        # A candidate is fitted to the call as a table's entry is, so what was timed is what its win will launch.
        given = self._choose_policy(workload, dtype, size, self.target, call)
        return replace(given, knobs=workload.restricted(given.knobs, query))

    def kernel(self, make: Callable[..., Any], threads: int, **options: Any) -> Kernel:
        """One that has wrappers and no policy. Its factory takes the `arch` that a policy would have told them."""
        return Kernel(make, threads, {**options, "arch": self.arch_name})

    def zeros(self, *arrays: tuple[ItemType, Shape]) -> list[View]:
        """Temporaries of these types and shapes, which one launch clears."""
        start = self.plan.workspace_bytes
        views = [self.temporary(item, shape) for item, shape in arrays]
        self.clear(View.dense(UINT64, ((self.plan.workspace_bytes - start) // UINT64.size,), WORKSPACE, start))
        return views

    def clear(self, words: View) -> None:
        self.launch(Kernel(copy.clear_words, copy.THREADS, {}), copy.blocks_for(words.size), words)

    def launch(
        self, kernel: Kernel, blocks: Size, *arguments: Argument, shared_bytes: Size = 0, layers: Size = 1
    ) -> None:
        """There must be at least one block. `shared_bytes` is for a kernel with dynamic shared memory of its own.

        `layers` is the length of the grid's second axis.
        """
        if blocks > _MAX_BLOCKS:
            raise TooManyBlocksError(
                f"the array needs {blocks:,} blocks, and a launch has at most {_MAX_BLOCKS:,}. Split it."
            )
        self.plan.launches.append(Launch(kernel, (blocks, layers, 1), (kernel.threads, 1, 1), arguments, shared_bytes))

    def rows(self, inputs: Sequence[View], results: Sequence[View], *, in_place: bool = False) -> list[View]:
        """The inputs and then the results, as rows along their last axes, with the same few batch axes.

        With `in_place`, the kernels allow the first result to be the first input itself.
        """
        inputs = [view if view.is_aligned else self.dense_input(view) for view in inputs]
        results = [
            view if self.is_writable(view, in_place and not number) else self.dense_output(view)
            for number, view in enumerate(results)
        ]
        if arranged := with_fewest_batch_axes([*inputs, *results]):
            return arranged
        last = len(inputs[0].shape) - 1
        matrices = [self.input_rows(view, last) for view in inputs]
        return matrices + [self.output_rows(view, last, in_place=True) for view in results]

    def input_rows(self, view: View, split: int) -> View:
        """An input as a matrix, with the axes from `split` on as its rows. It is copied if no strides describe that."""
        if view.is_aligned and (rows := view.as_matrix(split)):
            return rows
        return self.input_rows(self.dense_input(view), split)

    def output_rows(self, view: View, split: int, *, in_place: bool = False) -> View:
        """A result as a matrix. With `in_place`, the kernels allow it to be the first input itself."""
        if self.is_writable(view, in_place) and (rows := view.as_matrix(split)):
            return rows
        return self.input_rows(self.dense_output(view), split)

    def input_vector(self, view: View) -> View:
        """An input of any shape as a 1-D array, in C order. It is copied if no one stride describes that."""
        return self.input_rows(view, 0).flattened()

    def output_vector(self, view: View, *, in_place: bool = False) -> View:
        return self.output_rows(view, 0, in_place=in_place).flattened()

    def dense_input(self, view: View) -> View:
        dense = self.temporary(view.item, view.shape)
        self.copy(view, dense)
        return dense

    def dense_output(self, view: View) -> View:
        """A temporary that is copied to the result at the end."""
        dense = self.temporary(view.item, view.shape)
        self._copies_back.append((dense, view))
        return dense

    def is_writable(self, result: View, in_place: bool = False) -> bool:
        """Whether a kernel may write a result where it lies."""
        overlap = self._overlaps.get(result.slot, Overlap.NONE)
        is_safe = overlap is Overlap.NONE or (overlap is Overlap.IN_PLACE and in_place)
        return is_safe and bool(result.is_aligned)

    def copy(self, source: View, target: View) -> None:
        if source.size == 0:
            return
        as_words = View.as_words if source.is_aligned & target.is_aligned else View.as_bytes
        target, source = as_words(target), as_words(source)
        target, source = with_fewest_axes([target, source], 0, len(source.shape))
        *others, across = range(len(source.shape))
        down = memory_order(source, [across, *others])[-1]
        is_wide = minimum(source.shape[down], source.shape[across]) >= copy.LEAST_TRANSPOSED
        if down == across or len(others) > MOST_BATCH_AXES or not is_wide:
            self.launch(Kernel(copy.copy_items, copy.THREADS, {}), copy.blocks_for(source.size), source, target)
            return
        # The kernel wants at least one batch axis.
        batch = [axis for axis in others if axis != down] or [across + 1]
        source, target = (view.with_axis().permuted([*batch, down, across]) for view in (source, target))
        squares = [ceil_div(length, copy.square_side(source.item)) for length in source.shape[-2:]]
        kernel = Kernel(copy.transpose_squares, copy.TRANSPOSING_THREADS, {"word": source.item})
        self.launch(kernel, product([*source.shape[:-2], *squares]), source, target, *squares)

    def finish(self) -> None:
        """Copy the results that have stand-ins so far. A temporary may stand in for an earlier one."""
        while self._copies_back:
            self.copy(*self._copies_back.pop())
