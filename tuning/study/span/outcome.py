"""What the study of a span found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from coopbench.results.entries import Entry
from coopbench.results.records import Study, Trial


class ShapeResult(NamedTuple):
    """The three times are from one round of turns.

    Attributes:
        configuration: The number of the rule's configuration that serves it. None if it runs as before.
        withdrawn: If the rule was withdrawn around it, how many times its time before that had taken. It is infinite
            for a failure.
    """

    point: Mapping[str, Any]
    is_held_out: bool
    before_ms: float
    time_ms: float
    best_ms: float
    configuration: int | None
    withdrawn: float | None


@dataclass(frozen=True, kw_only=True)
class SpanOutcome:
    """
    Attributes:
        study: The header of the records of its first shape.
        entries: What it added to the `table`, in the order of a rule.
        kernel_count: The compiled kernels that the entries come to at the sampled shapes.
        trials: Each configuration's latest result at each shape.
        resumed: How many of the configurations an earlier run timed.
        notes: What the user should know of the result, each as a clause.
    """

    name: str
    study: Study
    results: Sequence[ShapeResult]
    entries: Sequence[Entry]
    kernel_count: int
    trials: Sequence[Trial]
    resumed: int
    notes: Sequence[str]
    table: Path | None
