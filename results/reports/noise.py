"""How far two times must differ before a report calls one of them faster."""

import math

from coopbench.results.records import standard_error

from .labels import Row

# One kernel moves by up to 2% between processes and two tunings end up to 0.7% apart, however many samples each has.
NOISE_FLOOR = 0.03
_STANDARD_ERRORS = 3.5
# For records that do not say: the fewest that a finalist gets.
_USUAL_SAMPLES = 21


def noise_between(first: Row, second: Row) -> float:
    """As a share of the lesser time."""
    errors = (standard_error(row["spread"] or 0, row["samples"] or _USUAL_SAMPLES) for row in (first, second))
    return math.hypot(NOISE_FLOOR, *(_STANDARD_ERRORS * error for error in errors))
