"""What happens when the installed compiler refuses a stored winner, as a later toolkit may."""

import warnings
from collections.abc import Iterator

from coopbench.primitives.policy.knobs import ITEMS, THREADS, thread_count
from coopbench.results import tables
from coopbench.results.lookup import Request, ranked_entries
from coopbench.results.policy import Knobs, Policy

from .primitive import Primitive


def pass_over_winner(policy: Policy, error: Exception) -> None:
    """Warn, and keep the policy's entry out of this process's later lookups. Other knobs must have built first."""
    entry = policy._entry
    assert entry
    message = (
        f"the installed compiler refuses the stored knobs of {entry.problem.workload} for {entry.problem.dtype} in "
        f"{policy.table}, so the next best are used. Tune it again. {error}"
    )
    warnings.warn(message, stacklevel=2)
    tables.pass_over(entry)


def next_best_knobs(primitive: Primitive, policy: Policy) -> Iterator[Knobs]:
    """For a wrapper whose kernel is already sized by its shape: what the next entries say at that shape, and then CUB.

    Only the knobs that came from a block workload's entry change.
    """
    entry = policy._entry
    if entry is None or entry.problem.code or policy.arch is None:
        return
    from_entry = [knob for knob in primitive.knobs if entry.knobs.get(knob.name) == policy.knobs[knob.name]]
    shape = {THREADS.name: thread_count(policy.knobs), ITEMS.name: policy.knobs[ITEMS.name]}
    others = [other.knobs for other, _ in ranked_entries(Request(entry.problem, policy.arch, entry.gpu, shape))]
    tried = [policy.knobs]
    for other in (*others, {}):
        changes = {knob.name: other.get(knob.name, knob.default) for knob in from_entry}
        knobs = {**policy.knobs, **changes}
        is_known = all(changes[knob.name] in knob.values for knob in from_entry)
        if is_known and knobs not in tried and not primitive.objection(knobs):
            tried.append(knobs)
            yield knobs
