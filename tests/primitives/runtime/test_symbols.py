"""Sizes that stay open while a call is planned."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coopbench.primitives.runtime.decision_tree import DecisionTree
from coopbench.primitives.runtime.symbols import Trace, ceil_div, formula, maximum, minimum, where

values = st.tuples(st.integers(0, 10**10), st.integers(-50, 50), st.integers(0, 3))


def arithmetic(a, b, c):
    truth = (a > b) & ((c == 0) | (b != 1)) & True | False
    shifted = 1 << maximum((a - 1).bit_length() - 3, 0)
    return [a * 1 + 0, 0 * b, 7 - b, -a // 3, ceil_div(a, shifted), b % 5, a | 4, minimum(a, c), where(truth, a, -b)]


def planner(a, b, c):
    if a > 100 and b:
        return "large", a * b
    return ("exact", int(c)), a + c


@given(values, values)
def test_a_formula_from_one_call_is_right_for_another(first, second):
    trace = Trace(first)
    assert list(formula(arithmetic(*trace.inputs))(second)) == arithmetic(*second)
    assert not trace.questions


@given(st.lists(values, min_size=20, max_size=40))
def test_a_plan_serves_just_the_calls_that_would_be_planned_alike(calls):
    tree, traces = DecisionTree(), 0
    for call in calls:
        if tree.find(call) is None:
            traces += 1
            trace = Trace(call)
            label, size = planner(*trace.inputs)
            tree.add(trace, (label, formula([size])))
        label, compute = tree.find(call)
        assert (label, *compute(call)) == planner(*call)
    # One for large calls, and one for each c on either of the two ways to the other branch.
    assert traces <= 9


def test_a_question_is_asked_only_of_calls_that_reach_it_and_a_plan_is_added_once():
    def divide(a, b):
        return "by zero" if b == 0 else "often" if a // b > 2 else "seldom"

    tree = DecisionTree()
    for call in ((9, 1), (9, 1), (1, 1), (9, 0), (2, 2)):
        trace = Trace(call)
        tree.add(trace, (divide(*trace.inputs), call))
    found = [tree.find(call) for call in ((5, 0), (7, 2), (2, 2))]
    assert found == [("by zero", (9, 0)), ("often", (9, 1)), ("seldom", (1, 1))]


def test_a_symbol_prints_as_its_value_and_cannot_be_a_key():
    (width,) = Trace([5000]).inputs
    assert f"{width:,} {(width, 2)}" == "5,000 (5000, 2)"
    with pytest.raises(TypeError, match="unhashable"):
        hash(width)
