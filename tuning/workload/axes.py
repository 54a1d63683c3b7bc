"""The points that an `over=` stands for."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

#: Axes by their names, or else the very points.
Over = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
#: How many values a span gives.
SPAN_SAMPLES = 6
#: One in this many of a tuning's sampled points has no say in its rule.
HELD_OUT_PERIOD = 4
_FEWEST_POINTS = 10
# A span along one axis gets this share of the points.
_ONE_AXIS_SHARE = 0.4
_LONGEST_LINE = 10
# Points whose product is over this share of the greatest have most of the data, and are much alike. Only so many of
# the first points may be such.
_HUGE_SHARE, _POINTS_WITH_HUGE = 1 / 8, 80
# How a sampled value is rounded, in about the shares that programs have: to a power of two, to a multiple of 16, or to
# an odd multiple of 8, 4, 2 or 1.
_POWER_OF_TWO = 0
_ROUNDINGS = 1, 16, 2, 16, _POWER_OF_TWO, 1, 4, 16, 1, 8, 2, 16, 1, 4, 16, 1, 2

_EXAMPLE = (
    'Pass axes, as in over={"rows": [1, 64], "width": range(100, 20_001)}, or a list of dicts, one for each point.'
)


class SampledPoint(NamedTuple):
    """`stretch` is equal for the points that differ only along spans, and None if there is no span."""

    values: dict[str, Any]
    stretch: int | None = None
    is_held_out: bool = False


def list_points(over: Over | None) -> list[dict[str, Any]]:
    """Every combination of the axes' values, with the last axis changing fastest. No axes give one point."""
    if over is None:
        return [{}]
    if isinstance(over, Mapping):
        axes = [_values(name, values) for name, values in over.items()]
        points: list[Any] = [dict(zip(over, values, strict=True)) for values in itertools.product(*axes)]
    else:
        points = list(over) if isinstance(over, Iterable) else []
    if not points or not all(isinstance(each, Mapping) and all(type(name) is str for name in each) for each in points):
        raise ValueError(f"over={over!r} gives no points with named axes. {_EXAMPLE}")
    return list(map(dict, points))


def sample_points(over: Over | None, count: int, seed: int = 0) -> list[SampledPoint]:
    """For a tuning: about `count` points, scattered over the spans. Any first few of them are well spread."""
    given = over.items() if isinstance(over, Mapping) else ()
    spans = {name: each for name, each in given if isinstance(each, range) and len(each) > SPAN_SAMPLES}
    if not (spans and isinstance(over, Mapping)):
        return list(map(SampledPoint, list_points(over)))
    listed = list_points({name: [None] if name in spans else values for name, values in over.items()})
    count = max(
        round(count * (1 if len(spans) > 1 else min(_ONE_AXIS_SHARE * len(listed), 1)) / len(listed)), _FEWEST_POINTS
    )
    stretches = []
    for stretch, point in enumerate(listed):
        found: dict[tuple[int, ...], bool] = {}
        for values, is_held_out in _scatter(list(spans.values()), count, seed + stretch):
            found.setdefault(values, is_held_out)
        stretches.append(
            [
                SampledPoint(point | dict(zip(spans, values, strict=True)), stretch, held)
                for values, held in found.items()
            ]
        )
    return [point for turn in itertools.zip_longest(*stretches) for point in turn if point]


def _scatter(spans: Sequence[range], count: int, seed: int) -> Iterator[tuple[tuple[int, ...], bool]]:
    """Values, and whether they are held out: the ends, a low-discrepancy sequence, and a line along each span.

    The lines come halfway, since a study that is short of time leaves out its last points.
    """
    axes = range(len(spans))
    ends: list[list[float]] = [[0] * len(spans), [1] * len(spans), *np.eye(len(spans)).tolist()]
    yield from ((tuple(map(_member, spans, shares)), False) for shares in ends)
    line_length = min(count // 6 // len(spans), _LONGEST_LINE) if len(spans) > 1 else 0
    # The powers of the root of x^(d + 1) = x + 1 do for d dimensions what the golden ratio does for one.
    root = max(np.roots([1, *[0] * (len(spans) - 1), -1, -1]).real)
    steps = root ** -np.arange(1, len(spans) + 1)
    greatest = math.prod(max(span[0], span[-1]) for span in spans)
    # The points that are held out have a sequence of their own, so that they are well spread too.
    sequences = [itertools.count(0), itertools.count(10 * count)]
    length = count - len(ends) - line_length * len(spans)
    for number in range(length):
        if number == length // 2:
            yield from ((values, False) for values in _lines(spans, line_length))
        is_held_out = number % HELD_OUT_PERIOD == HELD_OUT_PERIOD - 1
        shares = ((seed + 1) * math.pi + next(sequences[is_held_out]) * steps) % 1
        roundings = [_ROUNDINGS[(number + 5 * axis) % len(_ROUNDINGS)] for axis in axes]
        values = tuple(map(_member, spans, shares, roundings))
        is_huge = len(spans) > 1 and math.prod(values) > _HUGE_SHARE * greatest > 0
        if number < _POINTS_WITH_HUGE or not is_huge:
            yield values, is_held_out


def _lines(spans: Sequence[range], length: int) -> Iterator[tuple[int, ...]]:
    """A line along each span, for a report's charts to follow. They cross in the middle."""
    middle = [_member(span, 1 / 2, _POWER_OF_TWO) for span in spans]
    yield tuple(middle)
    for axis, share in itertools.product(range(len(spans)), np.linspace(0, 1, length)):
        yield *middle[:axis], _member(spans[axis], share, 16 if 0 < share < 1 else None), *middle[axis + 1 :]


def _member(span: range, share: float, rounding: int | None = None) -> int:
    """The one that lies that far along the span by ratio, or the nearest that is rounded in that way."""
    rising = span if span.step > 0 else span[::-1]
    start = max(rising.start, 1)
    wanted = rising.start - start + start * ((start + rising[-1] - rising.start) / start) ** share
    if rounding == _POWER_OF_TWO and wanted >= 1:
        wanted = 2 ** round(np.log2(wanted))
    elif rounding and wanted >= 2 * rounding:
        multiple = round(wanted / rounding)
        wanted = rounding * (multiple if rounding == 16 else multiple | 1)
    return rising[min(max(round((wanted - rising.start) / rising.step), 0), len(rising) - 1)]


def sample_span(span: range, count: int = SPAN_SAMPLES) -> list[int]:
    """Both ends, and members between them in about equal ratios. A span that has few members gives them all."""
    if len(span) <= count:
        return list(span)
    rising = span if span.step > 0 else span[::-1]
    # Ratios need positive numbers, so a span that starts below 1 is counted from 1.
    start = max(rising.start, 1)
    wanted = np.geomspace(start, start + rising[-1] - rising.start, count)
    indices = [0]
    for value in wanted[1:-1]:
        indices.append(max(round((value - start) / rising.step), indices[-1] + 1))
    return sorted((rising[index] for index in (*indices, -1)), reverse=span.step < 0)


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ValueError(f"the axis {name!r} is {values!r}, which is not a list or a range. Write [{values!r}].")
    listed = sample_span(values) if isinstance(values, range) else list(values)
    if not listed:
        raise ValueError(f"the axis {name!r} has no values. Give it one at least.")
    return [each.item() if isinstance(each, np.generic) else each for each in listed]
