"""A rule's configurations of a tile kernel. Each is one compiled kernel at all the widths that it serves."""

from typing import Any

from coopbench.primitives.machine.targets import Arch, register_cap, round_up
from coopbench.primitives.policy.knobs import MAX_THREADS, MIN_BLOCKS
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.knobs import (
    ITEMS,
    KNOBS,
    PROGRAM_THREADS,
    SKIPPED_TOGETHER,
    SKIPS_SPARE,
    THREADS,
    VECTOR,
)
from coopbench.primitives.tile.lowering.kernel import Lowered, lower
from coopbench.primitives.tile.lowering.layouts import MOST_SLOTS
from coopbench.primitives.tile.policies import TileTunable, objection
from coopbench.primitives.tile.survey import LONGEST_HELD, Survey
from coopbench.results.arguments import alignment_of
from coopbench.results.entries import CallSize, Entry
from coopbench.results.policy import Knobs, Policy

from .hidden_width import can_be_skewed, width_divisor, with_hidden_width
from .tile_shapes import SPARE_REGISTERS, TeamShape, registers_for

#: The knob of a kernel for any width. Without it, a kernel's code is fitted to each call's width.
ANY_WIDTH = "any_width"
#: Its values: the threads hold a tile that is no longer than their slots, or work on one of any length in passes.
HELD, IN_PASSES = "held", "in_passes"
#: Ends either, if rows need no alignment to be moved in vectors.
SKEWED = "_skewed"
_LONGEST = 1 << 30


def for_any_width(program: Program, knobs: Knobs) -> dict[str, Any]:
    """The knobs that run this program about as these do, and other widths with the same code."""
    survey = Survey.of(program)
    mode = IN_PASSES if survey.is_chunked or TeamShape.of(knobs).capacity < survey.size else HELD
    vector = width_divisor(program, knobs[VECTOR.name])
    if min(vector, survey.vector_items) < knobs[VECTOR.name] and can_be_skewed(program):
        hidden = {**knobs, ANY_WIDTH: mode + SKEWED}
    else:
        hidden = {**knobs, VECTOR.name: vector, ANY_WIDTH: mode}
    return hidden | {SKIPS_SPARE: _may_skip(survey, hidden)}


def _may_skip(survey: Survey, knobs: Knobs) -> bool:
    """Whether a thread has enough slots to gain by skipping the spare ones."""
    return not survey.is_ordered and knobs[ITEMS.name] > 2 * max(knobs[VECTOR.name], SKIPPED_TOGETHER)


def relatives(survey: Survey, knobs: Knobs) -> list[Knobs]:
    """Configurations that no one shape's space has: this one skipping or not, and with slots for wider rows too."""
    if ANY_WIDTH not in knobs:
        return []
    items = knobs[ITEMS.name]
    more = (round_up(items * 3 // 2, knobs[VECTOR.name]), 2 * items) if is_held(knobs) else ()
    longer = [{**knobs, ITEMS.name: each, MIN_BLOCKS.name: 0, SKIPS_SPARE: True} for each in more]
    others = [{**knobs, SKIPS_SPARE: not knobs.get(SKIPS_SPARE)}, *longer]
    return [each for each in others if _may_skip(survey, each) and each[ITEMS.name] <= MOST_SLOTS]


def widened(survey: Survey, knobs: Knobs, arch: Arch) -> dict[str, Any]:
    """The same for the largest elastic block whose threads get as many registers."""
    threads, bound = knobs[THREADS.name], knobs[MIN_BLOCKS.name]
    if bound:
        bounds = [
            (most, blocks)
            for most in THREADS.searched
            for blocks in range(1, arch.resident_blocks(most, 0, 0) + 1)
            if register_cap(most, blocks) == register_cap(threads, bound)
        ]
    else:
        wanted = registers_for(survey, TeamShape.of(knobs)) + SPARE_REGISTERS
        bounds = [(most, 0) for most in (MAX_THREADS // 2, MAX_THREADS) if register_cap(most, 1) >= wanted]
    threads, bound = max([(threads, bound), *bounds])
    return {**knobs, PROGRAM_THREADS.name: threads, THREADS.name: threads, MIN_BLOCKS.name: bound}


def width_note(program: Program) -> str:
    """For the description of a call whose rows start better aligned than they end, as a single row may."""
    vector = Survey.of(program).vector_items
    return f"; ends by {divisor}" if (divisor := width_divisor(program, vector)) < vector else ""


def least_alignment(knobs: Knobs) -> int:
    """The items that rows must start and end at multiples of, to have the same code."""
    return 1 if ANY_WIDTH not in knobs or _is_skewed(knobs) else int(knobs[VECTOR.name])


def is_held(knobs: Knobs) -> bool:
    return knobs.get(ANY_WIDTH) in (HELD, HELD + SKEWED)


def widest_served(survey: Survey, knobs: Knobs) -> int:
    if not is_held(knobs):
        return _LONGEST
    capacity = TeamShape.of(knobs).capacity
    return min(capacity, LONGEST_HELD) if survey.held >= survey.size else capacity


def lower_for_any_width(program: Program, policy: Policy, cuda: Any) -> Lowered | None:
    """None unless the policy asks for such a kernel, and the program can have one."""
    knobs = policy.knobs
    if ANY_WIDTH not in knobs:
        return None
    widest = widest_served(Survey.of(program), knobs)
    hidden = with_hidden_width(program, widest, least_alignment(knobs), is_skewed=_is_skewed(knobs))
    try:
        lowered = lower(hidden.program, policy, cuda, {hidden.node: hidden.width}) if hidden else None
    except ValueError:
        return None
    # A temporary would need room for the widest rows in every call.
    return lowered if lowered and not lowered.temporaries else None


def _is_skewed(knobs: Knobs) -> bool:
    return knobs[ANY_WIDTH] in (HELD + SKEWED, IN_PASSES + SKEWED)


class RuledTunable(TileTunable):
    """A call gets a rule's knobs as they are, or not at all, since other knobs were never timed."""

    def fit(self, entry: Entry, query: Query) -> Knobs | None:
        if entry.region is None:
            return super().fit(entry, query)
        return entry.knobs if query.call and self.allows(entry.knobs, query.call) else None

    def allows(self, knobs: Knobs, call: CallSize) -> bool:
        survey = self._survey
        if any(knobs.get(name, values[0]) not in values for name, values in self._pins.items()):
            return False
        try:
            for knob in KNOBS:
                knob.parse(knobs.get(knob.name))
        except ValueError:
            return False  # A later release may store knob values that this one lacks.
        has_vectors = knobs[VECTOR.name] <= survey.skewed_items
        is_aligned = least_alignment(knobs) <= (alignment_of(call.arguments or "") or 1)
        is_served = has_vectors and is_aligned and survey.size <= widest_served(survey, knobs)
        return is_served and not objection(survey, knobs, self._arch)
