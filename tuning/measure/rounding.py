"""Decides whether rounding explains the items in which a candidate is beyond the plain tolerance.

The outputs alone cannot tell: a 0 for 1e-7 is right in a sum that cancels, and wrong in a row of small numbers. So
the untuned call and the candidate are both run in the probes. The untuned call's values bound what rounding can do to
each item. The candidate's own values never widen that bound. They only show up a fault within it, which stays in its
place from probe to probe, where a difference that comes from rounding moves about.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .expected import ItemField
from .probes import roughness

Numbers = NDArray[Any]
Mask = NDArray[Any]

# A candidate's rounding error may be this many times the untuned call's roughness, since it may add in a worse order.
_NOISE_FACTOR = 8
# Roughness of over this share of the largest item is no rounding but a jump, as of values whose keys changed places.
_JUMP_SHARE = 1 / 16
# A sum's roughness is about this many units in the last place of its terms.
_UNITS_OF_ROUGHNESS = 3
# Integer codes that are finer than their rounding error differ in most probes, by up to this much.
_MOST_CODE_STEPS = 2
# If the probes reach this share of a candidate's codes, they may miss the others by one.
_LEAST_REACHED_SHARE = 0.9
# As in instruments.cu: rounding alone may bring a float back to what it was, from this many units in the last place.
_ROUNDING_UNITS = 4
# Items are of different scales if no item's size lies in a gap of this factor between them.
_SCALE_GAP = 256
# A scale has at least this share of the distinct sizes. A mask's one value has less, and so do sums that cancel.
_LEAST_SCALE_SHARE = 0.05


class Readings(NamedTuple):
    """A kernel's values of some items: on the real inputs, and with a row for each probe."""

    plain: Numbers
    probed: Numbers


@dataclass(frozen=True)
class Suspects:
    """The items of one field that are beyond its plain tolerance, or that look unwritten.

    Attributes:
        before: What they held before the run.
        must_change: Whether an item that is as it was before, while its right value is not, was left out.
        written: A sample of the right values of all the field's items that the call writes.
        untuned: The untuned call's runs, if it could be probed.
        candidate: The candidate's runs then. `plain` is a second run, after the one that gave `found`.
    """

    field: ItemField
    right: Numbers
    found: Numbers
    before: Numbers
    must_change: bool
    written: Numbers
    untuned: Readings | None = None
    candidate: Readings | None = None


@np.errstate(invalid="ignore", over="ignore")
def are_right(suspects: Suspects, *, trusts_flips: bool) -> Mask:
    """`trusts_flips` says that the untuned call is known to differ from a reference only where a code flips."""
    field, right, found = suspects.field, suspects.right, suspects.found
    untuned, candidate = suspects.untuned, suspects.candidate
    if field.is_float:
        return _are_right_floats(suspects, trusts_flips=trusts_flips)
    is_near = are_near(field, found, right)
    if not field.allows_rounding:
        return is_near
    if untuned is None or candidate is None:
        # FP8 was rounded from floats, and with no probes nothing shows which of them lay at the edge between two codes.
        return is_near | (field.is_fp8 & (_distance(found, right) <= 1))
    is_untuned_right = (untuned.plain == right) | (trusts_flips & _reaches_code(untuned, right))
    is_like_untuned = (found == untuned.plain) | _is_flipped_code(found, untuned, candidate)
    return np.asarray(is_near | (is_untuned_right & is_like_untuned))


@np.errstate(invalid="ignore", over="ignore")
def are_near(field: ItemField, found: Numbers, right: Numbers) -> Mask:
    """Whether they are within the plain tolerance."""
    return _distance(found, right) <= _plain_margin(field, right)


def _are_right_floats(suspects: Suspects, *, trusts_flips: bool) -> Mask:
    field, right, found = suspects.field, suspects.right, suspects.found
    untuned, candidate = suspects.untuned, suspects.candidate
    margin, floor, is_left_out = _allowances(suspects)
    error = _distance(found, right)
    if untuned is None or candidate is None:
        return error <= margin + floor

    largest = _finite_sizes(suspects.written).max(initial=0)
    # The plain margin already covers the rounding of the output itself.
    rough = np.maximum(roughness(*untuned) - _last_places(field, right), 0)
    rough = _shared(np.where(rough > _JUMP_SHARE * largest, 0, rough), right)
    noise = _NOISE_FACTOR * rough
    if not field.allows_rounding:
        # Within the user's own tolerance, rounding may still bring an item back to what it was.
        return error <= np.where(is_left_out, np.minimum(margin + noise, _plain_margin(field, right)), margin)

    # An item that follows its inputs, and that the untuned call gets right, shows how large its own terms are. One that
    # stands still in the probes may have been rounded to far larger steps than its size, and keeps the whole floor.
    untuned_error = _distance(untuned.plain, right)
    is_telling = (untuned_error <= margin) & (_distance(untuned.probed, untuned.plain) != 0).any(axis=0)
    terms = rough / (_UNITS_OF_ROUGHNESS * float(ml_dtypes.finfo(field.dtype).eps))
    is_near = error <= margin + np.where(is_telling, np.minimum(floor, np.maximum(field.rtol * terms, noise)), floor)

    # A reference judges the untuned call too, so that one's own noise excuses it only at the scale of the output.
    own_noise = np.minimum(noise, field.rtol * largest)
    is_untuned_right = untuned_error <= margin + np.maximum(floor, own_noise)
    is_untuned_right |= trusts_flips & _reaches(untuned, right, margin)

    difference = _difference(found, untuned.plain)
    is_steady = _is_steady(difference, _difference(candidate.probed, untuned.probed))
    is_like_untuned = np.abs(difference) <= margin + np.where(is_steady, 0, noise)
    is_like_untuned |= _reaches(untuned, found, margin) & _agree_elsewhere(found, untuned, candidate, margin)
    return np.asarray(is_near | (is_untuned_right & is_like_untuned))


def _plain_margin(field: ItemField, right: Numbers) -> Numbers:
    return field.atol + field.rtol * _finite_sizes(right)


def _typical_sizes(right: Numbers, written: Numbers) -> Numbers:
    """For each right value, the median size of the written values that are of its scale, or of the next larger."""
    sizes = np.sort(_finite_sizes(written))
    sizes = sizes[sizes > 0]
    if not sizes.size:
        return np.zeros_like(right)
    groups = np.split(sizes, np.flatnonzero(sizes[1:] / _SCALE_GAP > sizes[:-1]) + 1)
    distinct = np.array([np.count_nonzero(np.diff(group)) + 1 for group in groups])
    least = min(_LEAST_SCALE_SHARE * distinct.sum(), distinct.max())
    scales = [group for group, count in zip(groups, distinct, strict=True) if count >= least]
    # The sample may have missed the largest values of a scale, so each reaches halfway into the gap above it.
    ends = [scale[-1] * _SCALE_GAP**0.5 for scale in scales[:-1]]
    medians = np.array([scale[(len(scale) - 1) // 2] for scale in scales])
    return medians[np.searchsorted(ends, _finite_sizes(right))]


def _allowances(suspects: Suspects) -> tuple[Numbers, Numbers, Mask]:
    """Each float's margin; its floor, for when the probes cannot tell; and whether the candidate left it out."""
    field, right, before = suspects.field, suspects.right, suspects.before
    margin = _plain_margin(field, right)
    # What a kernel is known to make of each item. A reference's value may differ from every kernel's.
    known = suspects.untuned.plain if suspects.untuned else suspects.found
    known = right if suspects.must_change else known
    last_places = _last_places(field, right)
    is_left_out = (_distance(suspects.found, before) == 0) & ~(_distance(known, before) <= last_places)
    is_unwritten = (_distance(right, before) == 0) & (_distance(known, before) == 0)
    # Sums that cancel are off by a share of their terms, not of their result.
    floor = field.rtol * _typical_sizes(right, suspects.written) if field.allows_rounding else 0
    return np.where(is_left_out, last_places, margin), np.where(is_left_out | is_unwritten, 0, floor), is_left_out


def _last_places(field: ItemField, values: Numbers) -> Numbers:
    limits = ml_dtypes.finfo(field.dtype)
    last_place: Numbers = float(limits.eps) * _finite_sizes(values) + float(limits.smallest_subnormal)
    return _ROUNDING_UNITS * last_place


def _shared(rough: Numbers, right: Numbers) -> Numbers:
    """Each item's roughness, or the median of those of about its size. An item's probes may all round alike by luck."""
    octaves = np.where(right == 0, np.iinfo(np.intc).min, np.frexp(right)[1])
    order = np.lexsort((rough, octaves))
    _, starts, counts = np.unique(octaves[order], return_index=True, return_counts=True)
    medians = np.empty_like(rough)
    medians[order] = rough[order][starts + (counts - 1) // 2].repeat(counts)
    return np.asarray(np.maximum(rough, medians))


def _is_flipped_code(found: Numbers, untuned: Readings, candidate: Readings) -> Mask:
    """Whether the item lay at the edge between two values, as a code does whose float was near to a half.

    The probes then take the untuned call to the candidate's value too, and take both away from the edge.
    """
    differences = np.vstack(candidate) - np.vstack(untuned)
    is_one_sided = (differences * differences[0] > 0).all(axis=0)
    is_fine_code = (np.abs(differences) <= _MOST_CODE_STEPS).all(axis=0) & ~is_one_sided & (candidate.plain == found)
    return np.asarray(_reaches_code(untuned, found) & (_agree_elsewhere(found, untuned, candidate, 0) | is_fine_code))


def _agree_elsewhere(found: Numbers, untuned: Readings, candidate: Readings, margin: Numbers | float) -> Mask:
    """Whether most probes find no difference. That is true of a race too, so a second run must also find the same."""
    mostly_agree = (_distance(candidate.probed, untuned.probed) <= margin).mean(axis=0) >= 0.5
    return np.asarray(mostly_agree & (_distance(candidate.plain, found) <= margin))


def _reaches_code(runs: Readings, codes: Numbers) -> Mask:
    """Whether each code lies within its item's range, or next to it if most do. The probes hardly move some items."""
    is_reached = _reaches(runs, codes, 0)
    differs = codes != runs.plain
    are_most_reached = np.count_nonzero(is_reached & differs) >= _LEAST_REACHED_SHARE * np.count_nonzero(differs)
    return np.asarray(is_reached | (are_most_reached & (np.abs(codes - runs.plain) == 1)))


def _reaches(runs: Readings, values: Numbers, margin: Numbers | float) -> Mask:
    """Whether each value lies within the range of that item's runs."""
    differences = _difference(np.vstack(runs), values)
    return np.asarray((differences <= margin).any(axis=0) & (differences >= -margin).any(axis=0))


def _is_steady(difference: Numbers, probed_differences: Numbers) -> Mask:
    """Whether every probe finds about the same difference."""
    return np.asarray(~(np.abs(probed_differences - difference) > np.abs(difference) / 2).any(axis=0))


def _difference(a: Numbers, b: Numbers) -> Numbers:
    """Zero for two NaNs or two equal infinities. It is NaN if only one is, and that is within no margin."""
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, a - b)


def _distance(a: Numbers, b: Numbers) -> Numbers:
    return np.asarray(np.abs(_difference(a, b)))


def _finite_sizes(values: Numbers) -> Numbers:
    return np.where(np.isfinite(values), np.abs(values), 0)
