"""The points of an `over=`."""

import numpy as np
import pytest

from coopbench.tuning.workload.axes import list_points, sample_span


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
