"""What a kernel's samples say, and when there are enough of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coopbench.results.records import Disturbance, standard_error

# A pause this long in a spinning kernel is another context's time slice.
_BUSY_PAUSE_NS = 250_000
_THROTTLED_BELOW = 0.75


@dataclass(frozen=True)
class Timing:
    """The median, and the interquartile range as a share of it."""

    time_ms: float
    spread: float
    samples: int
    disturbance: Disturbance | None = None

    @classmethod
    def of(cls, samples: Sequence[float], disturbance: Disturbance | None = None) -> "Timing":
        low, median, high = np.percentile(np.maximum(samples, 1e-6), [25, 50, 75])
        return cls(round(float(median), 6), round(float((high - low) / median), 4), len(samples), disturbance)

    @property
    def error(self) -> float:
        return standard_error(self.spread, self.samples)


def disturbance(longest_pause_ns: float, clock_share: float) -> Disturbance | None:
    """What a watch of the GPU shows. `clock_share` is its clock as a share of the nominal one."""
    if longest_pause_ns > _BUSY_PAUSE_NS:
        return "busy"
    return "throttled" if clock_share < _THROTTLED_BELOW else None
