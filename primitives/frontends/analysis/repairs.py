"""Decides how each call of a wrapper must change, so that the kernel's answer does not depend on its knobs."""

import operator
from collections.abc import Sequence

from coopbench.primitives.build.calls import CallError
from coopbench.primitives.frontends.traits import Repair

from .findings import Findings, WrapperCall
from .values import Op, Source, Value, index_parts, slices_of


def decide_repairs(findings: Findings) -> None:
    """Set the `repair` of each call."""
    common_run = _common_run(findings.calls)
    for call in findings.calls:
        _check_striped_tile(call)
        adds_valid = _minds_padding(call, findings)
        may_lose_items = _must_hold_segment(call) and not _is_continued(call, findings)
        call.repair = Repair(
            run=_own_run(call, common_run, has_valid=adds_valid or "valid" in call.arguments),
            is_blocked=call.traits.gives == "vector_striped" and not common_run,
            adds_valid=adds_valid,
            checks_arrival=call.may_diverge,
            checks_data=call.traits.role == "scatter" or may_lose_items,
        )


def _minds_padding(call: WrapperCall, findings: Findings) -> bool:
    """Whether the call's result would count the padding of a load that was given no `fill`."""
    traits = call.traits
    padding = call.padding
    # A tile with a neighbour to go by may not be given a count as well.
    takes_valid = "valid" in call.wrapper._signature.parameters and not {"valid", "neighbor"} & call.arguments.keys()
    if not (padding.loaded_into and padding.loader and takes_valid):
        return False
    if padding.loader.threads != traits.threads or not _finds_real_items(call):
        return False
    if padding.is_zero and (traits.ignores_zeros or (padding.is_magnitude and traits.takes_largest)):
        return False
    if traits.ignores_zeros and traits.tile_size in findings.minuends:
        # The kernel takes the padding's share out of the sum itself.
        return False
    if traits.role != "scan":
        return True
    # The padding comes last, so it changes only a scan's totals.
    carry = call.arguments.get("carry")
    is_carry_read = carry is not None and (carry.op is not Op.LOCAL_ARRAY or carry.parts[0] in findings.read_arrays)
    return call.is_result_used or is_carry_read or "aggregate" in call.arguments


def _common_run(calls: Sequence[WrapperCall]) -> int | None:
    """The run on which the `vector_striped` loads and stores agree. None if some call needs a blocked tile."""
    if any(call.traits.gives != "vector_striped" and _needs_blocked_tile(call) for call in calls):
        return None
    return min((call.traits.run for call in calls if call.traits.gives == "vector_striped"), default=None)


def _needs_blocked_tile(call: WrapperCall) -> bool:
    if call.traits.role in ("load", "store"):
        return call.traits.gives == "blocked"
    if not call.traits.ignores_order:
        return "items" in call.arguments or "keys" in call.arguments or "lengths" in call.arguments
    if "valid" in call.arguments:
        return not (_pads_any_arrangement(call) and call.padding.loader)
    return bool(call.padding.loaded_into) and not _pads_any_arrangement(call)


def _finds_real_items(call: WrapperCall) -> bool:
    """Whether `valid` would count its tile's items in the order in which they were loaded."""
    return _pads_any_arrangement(call) or _is_striped(call) == (call.traits.takes == "striped")


def _pads_any_arrangement(call: WrapperCall) -> bool:
    traits = call.traits
    loader = call.padding.loader
    is_same_group = not loader or loader.threads == traits.threads
    return traits.role == "reduce" and traits.ignores_order and is_same_group


def _own_run(call: WrapperCall, common_run: int | None, *, has_valid: bool) -> int | None:
    """The run that a transfer must shorten its own to, or that a reduction must know to find the padding."""
    traits = call.traits
    if traits.gives == "vector_striped" and common_run and common_run < traits.run:
        return common_run
    if not (has_valid and traits.role == "reduce" and traits.ignores_order):
        return None
    if _is_striped(call):
        return 1
    loader = call.padding.loader
    return min(common_run, loader.run) if common_run and loader and loader.gives == "vector_striped" else None


def _is_striped(call: WrapperCall) -> bool:
    loader = call.padding.loader
    return bool(loader and loader.gives == "striped" and loader.tile_size > loader.threads)


def _check_striped_tile(call: WrapperCall) -> None:
    """Refuse the two ways in which a striped tile is taken for a blocked one by oversight."""
    traits = call.traits
    if not _is_striped(call):
        return
    valid = call.arguments.get("valid")
    if valid and Source.LOAD in valid.sources and not _finds_real_items(call):
        raise CallError(
            f"{call.site} gives {call.wrapper} a striped tile, but valid= counts the items of a blocked one. Leave "
            'algorithm="striped" out of the load, or exchange the tile with "striped_to_blocked" first.'
        )
    if traits.role == "store" and traits.takes != "striped" and traits.follows_striped_load:
        raise CallError(
            f"{call.site} gives {call.wrapper} a striped tile, but it stores a blocked one, so the items would be "
            'permuted. Give the store algorithm="striped" too.'
        )


def _must_hold_segment(call: WrapperCall) -> bool:
    """Whether it loads all of a slice whose end is in memory, as in ``x[offsets[i] : offsets[i + 1]]``."""
    cuts = slices_of(call.arguments["src"]) if call.traits.role == "load" else []
    starts = [cut.parts[0] for cut in cuts if not cut.parts[0].is_none and cut.parts[0].constant != 0]
    stops = [cut.parts[1] for cut in cuts if is_in_memory(cut.parts[1])]
    if not stops or len(starts) > 1:
        return False
    if not starts:
        return True
    start, stop = starts[0], stops[-1]
    if start.op is not Op.INDEX:
        return False
    is_next_offset = stop.op is Op.INDEX and stop.root is start.root
    is_start_and_length = stop.op is Op.APPLY and stop.parts[0] is operator.add and start in stop.parts
    # Starts that come from another array than the stops may be those of tiles, if the author knows the tile's size.
    return is_next_offset or is_start_and_length or not call.traits.is_tile_given


def _is_continued(load: WrapperCall, findings: Findings) -> bool:
    """Whether something else may read the rest of its slice, as a loop after a first tile does."""
    root = load.arguments["src"].root
    reads = [each for each in findings.accesses if each.array.root is root and not each.is_write]
    indices = [part for each in reads if each.array.op is Op.INDEX for part in index_parts(each.array.parts[1])]
    starts = [each.parts[0] if each.op is Op.SLICE else each for each in indices]
    own = [cut.parts[0] for cut in slices_of(load.arguments["src"])]
    is_lost = any(each is root for each in findings.lost_arrays)
    return is_lost or any(each.op in (Op.APPLY, Op.LOOP, Op.CARRIED) and _moves_on(each, own) for each in starts)


def _moves_on(start: Value, first_starts: Sequence[Value]) -> bool:
    """Whether it is a loop's position or lies past one of the first starts, and so is no choice of a row."""
    if start.op is Op.LOOP:
        return not any(isinstance(each, str) for each in start.sources) or "threadIdx.x" in start.sources
    has_loop = any(isinstance(each, Value) or each is Source.VARIABLE for each in start.sources)
    return has_loop or any(each in start.parts for each in first_starts)


def is_in_memory(bound: Value) -> bool:
    """Whether a slice's bound comes from data, and not from the results of calls, which go by the tile."""
    return Source.MEMORY in bound.sources and Source.CALL not in bound.sources
