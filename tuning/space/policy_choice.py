"""A workload's side of the policy lookup: it fits a winner or a guess to the workload's space."""

import contextlib
import functools
import json
import math
from collections.abc import Callable
from pathlib import Path

from coopbench.primitives.build import cache
from coopbench.primitives.build.toolchain import ToolchainError
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.lookup import Lookup, Query
from coopbench.primitives.wrappers.policies import ROOMIEST, resolve_policy
from coopbench.results.arguments import power_of_two
from coopbench.results.entries import CallSize, Entry
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.workload.workload import Workload, names_for

from .builder import SpaceBuilder
from .untuned import UntunedKernel

#: The type of `choose_policy`, and of what stands in for the tables, such as the tuner's candidate.
ChoosePolicy = Callable[[Workload, ItemType, int | None, Target | None, CallSize | None], Policy]
LookupFor = Callable[[Workload, ItemType, Target | None], Lookup]

_KEPT_SPACES = 64
# All the code that decides an operation's valid configurations.
_FOLDERS = [Path(__file__).parents[1].with_name(name) for name in ("ops", "primitives", "tuning")]


def lookup_for(workload: Workload, dtype: ItemType, target: Target | None, *, uses_winners: bool = True) -> Lookup:
    """For a kernel at any size."""
    problem = workload.problem(dtype, None) if uses_winners else None
    tunable = _operations_kernel if workload.code else _TunableKernel
    return Lookup(tunable(workload, dtype, target), problem, target, workload.table, workload.module)


def choose_policy(
    workload: Workload, dtype: ItemType, size: int | None, target: Target | None, call: CallSize | None = None
) -> Policy:
    """From the tables as they are now."""
    if workload.collective:
        return resolve_policy(workload.collective(dtype), {}, tile=size, arch=target)
    return lookup_for(workload, dtype, target).policy(Query(size, call))


def choose_untuned_policy(
    workload: Workload, dtype: ItemType, size: int | None, target: Target | None, call: CallSize | None = None
) -> Policy:
    """As if the workload had no winners."""
    return lookup_for(workload, dtype, target, uses_winners=False).policy(Query(size, call))


def can_serve(workload: Workload, dtype: ItemType, target: Target) -> Callable[[Knobs, Query], bool]:
    """Tells whether a call would get some knobs as they are, if a rule had them for its region."""
    return _TunableKernel(workload, dtype, target).allows


class _TunableKernel:
    """Moves knobs to the nearest valid configuration of one workload, dtype and target that suits a query."""

    def __init__(self, workload: Workload, dtype: ItemType, target: Target | None) -> None:
        self._workload = workload
        self._dtype = dtype
        self._target = target
        self._arch = target.arch if target else ROOMIEST
        self._space = functools.lru_cache(_KEPT_SPACES)(self._build_space)
        self._untuned = target and UntunedKernel(workload, target)

    def fit(self, entry: Entry, query: Query) -> Knobs | None:
        if not self._workload.can_use(entry, query):
            return None
        if entry.region:
            # Other knobs than a rule's own were never timed.
            return self._workload.restricted(entry.knobs, query) if self.allows(entry.knobs, query) else None
        tuned_size, wanted = entry.problem.size, self._workload.knobs_in(entry)
        if self._workload.rescale and query.size and tuned_size and query.size != tuned_size:
            wanted = self._workload.rescale(wanted, tuned_size, query.size)
        return self._workload.restricted(self._remembered(query, tuned_size, wanted), query)

    def allows(self, knobs: Knobs, query: Query) -> bool:
        """Whether they are valid as they are."""
        if not query.need.is_met_by(knobs):
            return False
        for size in self._workload.sizes_to_judge_at(knobs, query.size):
            # The kernel's knobs may have changed since these were stored.
            with contextlib.suppress(ValueError, TypeError):
                offered = names_for(self._dtype, size, knobs)
                is_allowed = all(constraint(offered) for constraint in self._workload.constraints)
                if is_allowed and self._remembered(Query(size), size and power_of_two(size), knobs) == knobs:
                    return True
        return False

    def guess(self, query: Query) -> Knobs:
        knobs = self._workload.untuned_knobs(self._dtype, query, self._target) or self._first_guess(query)
        return self._workload.restricted(knobs, query)

    def _first_guess(self, query: Query) -> Knobs:
        """The workload's own guess, or else the one for any kernel over wrappers."""
        size = query.size
        declared = min(self._workload.sizes, key=lambda each: abs(math.log2(each / size)) if each and size else 0)
        if size and not declared:
            # Sizes may change from call to call, so those of one octave share a space.
            declared = power_of_two(size)
        if guess := self._workload.guess:
            return self._remembered(query, declared, guess(self._dtype, size))
        space = self._space(size if "size" in self._workload.make.names else declared or size) or self._space(size)
        if not (self._untuned and space):
            return self._nearest(query, declared, lambda _: {})
        return self._untuned.knobs(query, space, functools.partial(self._nearest, query, declared))

    def _remembered(self, query: Query, near_size: int | None, wanted: Knobs) -> Knobs:
        """`_nearest`, which for the package's own kernels is kept on disk.

        It builds a kernel's wrappers many times over, which would be most of a new process's first call.
        """
        workload = self._workload
        find = functools.partial(self._nearest, query, near_size, lambda _: wanted)
        if not workload.code or self._target is None:
            return find()
        functions = [callback.function for callback in (workload.make, *workload.constraints)]
        if not all(getattr(function, "__module__", "").startswith("coopbench.ops.") for function in functions):
            return find()
        sources = [cache.digest_of_sources(folder) for folder in _FOLDERS]
        space = workload.name, workload.pin, workload.knobs, [function.__qualname__ for function in functions]
        key = "knobs", sources, space, self._dtype.name, str(self._arch), query.size, query.need, near_size, wanted
        try:
            return dict(json.loads(cache.cached(key, lambda: json.dumps(find()).encode())))
        except ToolchainError:
            return find()

    def _nearest(self, query: Query, near_size: int | None, wanted: Callable[[SpaceBuilder], Knobs]) -> Knobs:
        """Unless the kernel's function takes the size, the space of `near_size` serves for other sizes too."""
        size = query.size
        if "size" not in self._workload.make.names and (space := self._space(near_size or size)):
            knobs = space.nearest_at(wanted(space), size, query.need)
            if knobs is not None:
                return knobs
        space = self._space(size) or SpaceBuilder(self._workload, self._dtype, size, self._arch)
        return space.nearest(wanted(space), query.need)

    def _build_space(self, size: int | None) -> SpaceBuilder | None:
        """None if it cannot be built. That is an error only for the size that was asked for."""
        try:
            return SpaceBuilder(self._workload, self._dtype, size, self._arch)
        except ValueError:
            return None


# An operation looks up each size by itself. Its spaces do not depend on the tables, so its lookups share them.
_operations_kernel = functools.lru_cache(_KEPT_SPACES)(_TunableKernel)
