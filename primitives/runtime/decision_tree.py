"""Finds the plan whose planner got the answers that a new call would give."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from .symbols import Trace, assignments, function_of_values

T = TypeVar("T")

# A question's place among those of its trace, and an answer to it.
_Fork = tuple[int, int]
# Where every search starts, as if from a question before the first.
_ROOT: _Fork = -1, 0


class _Path(Generic[T]):
    """One trace's questions from some place on, and what it planned. They are asked in one function, which is quickest.

    Attributes:
        first_difference: Takes a call's values, and gives the first answer that is not this trace's, if any.
        forks: The paths of later traces, by where they left this one.
    """

    def __init__(self, trace: Trace, start: int, planned: T) -> None:
        self.planned = planned
        self.forks: dict[_Fork, _Path[T]] = {}
        assigned: set[int] = set()
        lines = []
        for place, symbol in list(enumerate(trace.questions.values()))[start:]:
            # A symbol may divide by one that is zero on another path, so none is computed before it is asked about.
            lines += assignments([symbol], assigned)
            lines.append(f"if {symbol.name} != {symbol.value!r}: return {place}, {symbol.name}")
        lines.append("return None")
        self.first_difference: Callable[[Sequence[int]], _Fork | None] = function_of_values(lines)


class DecisionTree(Generic[T]):
    """What one planner has made, by the answers to its questions. Equal answers lead it to the same next question."""

    def __init__(self) -> None:
        self._forks: dict[_Fork, _Path[T]] = {}

    def find(self, values: Sequence[int]) -> T | None:
        path = self._forks.get(_ROOT)
        while path:
            fork = path.first_difference(values)
            if fork is None:
                return path.planned
            path = path.forks.get(fork)
        return None

    def add(self, trace: Trace, planned: T) -> None:
        """If another thread has added a plan for the same answers, that one stays."""
        values = [symbol.value for symbol in trace.inputs]
        forks = self._forks
        fork: _Fork | None = _ROOT
        while fork:
            place, _ = fork
            path = forks.get(fork) or forks.setdefault(fork, _Path(trace, place + 1, planned))
            forks = path.forks
            fork = path.first_difference(values)
