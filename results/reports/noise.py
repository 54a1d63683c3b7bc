"""Tells a difference between two times from noise."""

import math

from coopbench.results.records import standard_error

from .labels import Row

FASTER = "faster"
SLOWER = "slower"
SAME = "within noise"
DISTURBED = "disturbed"

# One kernel moves by up to 2% between processes and two tunings end up to 0.7% apart, however many samples each has.
NOISE_FLOOR = 0.03
_STANDARD_ERRORS = 3.5
# For records that do not say: the fewest that a finalist gets.
_USUAL_SAMPLES = 21


def noise_between(first: Row, second: Row) -> float:
    """How far two times must differ before one is called faster, as a share of the lesser."""
    errors = (standard_error(row["spread"] or 0, row["samples"] or _USUAL_SAMPLES) for row in (first, second))
    return math.hypot(NOISE_FLOOR, *(_STANDARD_ERRORS * error for error in errors))


def verdict_on(row: Row, reference: Row, cost: str = "time_ms") -> str:
    """How a timing did against a reference. `cost` names the figure that is compared."""
    if row["disturbance"] or reference["disturbance"]:
        return DISTURBED
    margin = 1 + noise_between(row, reference)
    if row[cost] > reference[cost] * margin:
        return SLOWER
    return FASTER if reference[cost] > row[cost] * margin else SAME
