"""Times what warm calls cost the host."""

import time
from collections.abc import Callable

import numpy as np
from numba import cuda

CALLS, ROUNDS = 50, 41


def microseconds(calls: list[Callable[[], object]]) -> np.ndarray:
    """A row of rounds for each call: in turns, and with so few calls between waits that the queue never fills."""
    for call in calls:
        call()
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, taken in zip(calls, samples, strict=True):
            cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            taken.append((time.perf_counter() - start) / CALLS * 1e6)
    return np.array(samples)


def shares_of_last(times: np.ndarray) -> np.ndarray:
    """A host's speed drifts, so each batch is set against the last call's batch of its own round."""
    return np.median(times[:-1] / times[-1], axis=1)
