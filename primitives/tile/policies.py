"""A tile kernel's side of the policy lookup: knobs from a winner at a near size, or else by rule."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from coopbench.primitives.machine.targets import Arch, Target, round_up
from coopbench.primitives.policy.knobs import MIN_BLOCKS
from coopbench.primitives.policy.lookup import Query
from coopbench.results.entries import Entry
from coopbench.results.policy import Knobs

from .knobs import CLUSTER, ITEMS, KNOBS, LANES, PROGRAM_THREADS, THREADS, VECTOR
from .lowering.layouts import MOST_SLOTS
from .rules import Rules
from .survey import Survey

# A winner serves the calls whose count of programs is within this many octaves of its own, or that both fill the GPU.
_NEAR_OCTAVES = 2


def objection(survey: Survey, chosen: Knobs, arch: Arch | None) -> str | None:
    """Why these knobs cannot run the program, or None if they can."""
    threads, block_threads, blocks = (chosen[each.name] for each in (PROGRAM_THREADS, THREADS, CLUSTER))
    if threads != block_threads and not survey.allows_warps:
        return "a program of this kernel needs a whole block. Leave threads_per_program out."
    if blocks > 1 and not (survey.allows_clusters and threads == block_threads and (arch is None or arch.has_clusters)):
        return "a cluster needs sm_90, whole blocks, and a kernel with no scan, sort, selection or top-k."
    held = max(survey.held, survey.held_by_warp if threads in LANES else 0)
    if held > threads * MOST_SLOTS:
        return f"{threads} threads cannot hold a tile of {held:,} items. Use more."
    if arch and chosen[MIN_BLOCKS.name] > arch.resident_blocks(block_threads, 0, 0):
        return f"min_blocks_per_sm={chosen[MIN_BLOCKS.name]} cannot be met by blocks of {block_threads} threads."
    return None


def alignment_note(survey: Survey) -> str:
    """Ends the description of a call's arguments, since rows that are aligned otherwise want other knobs."""
    return f"{'; columns' * survey.takes_columns}; by {survey.vector_items}"


class TileTunable:
    """For one program. `pins` has the values that its author allows for some knobs, the first being the default."""

    def __init__(self, survey: Survey, pins: Mapping[str, Sequence[Any]], target: Target | None) -> None:
        self._survey = survey
        self._pins = pins
        self._arch = target.arch if target else None
        self._rules = Rules(survey, target)

    def fit(self, entry: Entry, query: Query) -> Knobs | None:
        """A winner for another size keeps its threads. If they held its tile, their items change to hold this one."""
        survey, tuned = self._survey, entry.problem
        if not (tuned.arguments or "").endswith(alignment_note(survey)):
            return None
        try:
            chosen = {
                **entry.knobs,
                **{knob.name: knob.parse(entry.knobs.get(knob.name, knob.default)) for knob in KNOBS},
            }
        except ValueError:
            return None  # A later release may store knob values that this one lacks.
        team = chosen[PROGRAM_THREADS.name] * chosen[CLUSTER.name]
        programs = tuned.rows or survey.programs
        both_fill_gpu = min(programs, survey.programs) * team >= 2 * self._rules.busy_threads
        if not both_fill_gpu and abs(math.log2(programs / survey.programs)) > _NEAR_OCTAVES:
            return None
        if tuned.size and tuned.size != survey.size:
            if not 1 / 2 < survey.size / tuned.size < 2:
                return None
            if team * round_up(chosen[ITEMS.name], chosen[VECTOR.name]) >= tuned.size:
                chosen[ITEMS.name] = round_up(math.ceil(survey.size / team), chosen[VECTOR.name])
                # The registers that the winner was held to may not do for more items.
                if survey.size > tuned.size:
                    chosen[MIN_BLOCKS.name] = 0
        is_pinned_otherwise = any(chosen.get(name, values[0]) not in values for name, values in self._pins.items())
        if is_pinned_otherwise or chosen[ITEMS.name] > MOST_SLOTS or objection(survey, chosen, self._arch):
            return None
        return chosen

    def guess(self, query: Query) -> Knobs:
        chosen: dict[str, Any] = {knob.name: knob.default for knob in KNOBS} | self._rules.knobs()
        pinned = {
            name: chosen[name] if chosen.get(name) in values else values[0] for name, values in self._pins.items()
        }
        chosen |= pinned
        threads, block_threads = chosen[PROGRAM_THREADS.name], chosen[THREADS.name]
        if PROGRAM_THREADS.name in pinned and THREADS.name not in pinned:
            is_warp = threads in LANES and self._survey.allows_warps and chosen[CLUSTER.name] == 1
            chosen[THREADS.name] = self._rules.block_of_warps(threads) if is_warp else threads
        elif PROGRAM_THREADS.name not in pinned and (
            not self._survey.may_share_block(threads) or block_threads % threads or CLUSTER.name in pinned
        ):
            chosen[PROGRAM_THREADS.name] = block_threads
        if CLUSTER.name not in pinned and chosen[PROGRAM_THREADS.name] != chosen[THREADS.name]:
            chosen[CLUSTER.name] = 1
        if reason := objection(self._survey, chosen, self._arch):
            raise ValueError(f"the pinned knobs do not suit this call: {reason}")
        return chosen
