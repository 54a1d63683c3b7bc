"""Arrays of any shape as 1-D ones, in C order. Each is copied only if no one stride describes that order."""

from coopbench.primitives.runtime.views import View

from .planner import Planner


def input_vector(planner: Planner, view: View) -> View:
    return planner.input_rows(view, 0).flattened()


def output_vector(planner: Planner, view: View) -> View:
    return planner.output_rows(view, 0).flattened()
