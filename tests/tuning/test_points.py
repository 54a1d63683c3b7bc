"""The points of an `over=`."""

import numpy as np
import pytest

from coopbench.tuning.workload.axes import list_points, sample_points, sample_span


def test_lists_give_every_combination_and_a_list_of_dicts_gives_itself():
    assert list_points({"a": [1, 2], "b": ("x",)}) == [{"a": 1, "b": "x"}, {"a": 2, "b": "x"}]
    assert list_points([{"a": 1}, {"b": 2}]) == [{"a": 1}, {"b": 2}]
    assert list_points(None) == list_points({}) == [{}]
    assert type(list_points({"a": np.arange(2)})[0]["a"]) is int


def test_a_span_is_sampled_in_equal_ratios():
    assert sample_span(range(100, 20_001)) == [100, 289, 833, 2402, 6931, 20_000]


@pytest.mark.parametrize(
    "span", [range(3), range(7), range(1, 8), range(0, 4097, 64), range(-50, 50), range(99, 0, -7), range(1, 2**40)]
)
def test_a_spans_samples_are_distinct_members_with_both_ends(span):
    samples = sample_span(span)
    assert len(set(samples)) == len(samples) == min(len(span), 6)
    assert (samples[0], samples[-1]) == (span[0], span[-1])
    assert all(each in span for each in samples)


@pytest.mark.parametrize(
    ("over", "message"),
    [({"n": 5}, r"Write \[5\]"), ({"n": "ab"}, "not a list"), ({"n": range(0)}, "no values"), ([1, 2], "named axes")],
)
def test_a_mistake_says_what_would_work(over, message):
    with pytest.raises(ValueError, match=message):
        list_points(over)


def test_a_tuning_samples_both_ends_every_alignment_and_a_line_along_each_span():
    over = {"rows": range(1, 16_385), "width": range(32, 32_769)}
    points = sample_points(over, 120)
    shapes = [tuple(point.values.values()) for point in points]
    assert 110 <= len(set(shapes)) == len(shapes) <= 121
    assert all(rows in over["rows"] and width in over["width"] for rows, width in shapes)
    assert shapes[:4] == [(1, 32), (16_384, 32_768), (16_384, 32), (1, 32_768)]
    assert {min(width & -width, 16) for _, width in shapes} == {1, 2, 4, 8, 16}
    assert {width.bit_length() for _, width in shapes[:40]} >= set(range(6, 16))
    assert sum(rows == 128 for rows, _ in shapes) >= 10 <= sum(width == 1024 for _, width in shapes)
    assert 20 <= sum(point.is_held_out for point in points) <= 30
    held_out = [shape for shape, point in zip(shapes, points, strict=True) if point.is_held_out]
    assert len({(rows > 128, width > 1024) for rows, width in held_out}) == 4
    assert points == sample_points(over, 120) != sample_points(over, 120, seed=1)


def test_each_listed_value_has_a_stretch_of_its_own_and_a_step_is_kept():
    points = sample_points({"dtype": ["a", "b"], "width": range(4000, 7, -8)}, 60)
    assert {(point.values["dtype"], point.stretch) for point in points} == {("a", 0), ("b", 1)}
    assert {point.values["width"] % 8 for point in points} == {0}
    assert sample_points({"rows": [1, 2], "k": range(3)}, 60)[-1] == ({"rows": 2, "k": 2}, None, False)
