"""Times GPU work with CUDA events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from cuda.bindings import driver

from coopbench.primitives.targets import checked

Action = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    """The median, and the interquartile range as a share of it."""

    time_ms: float
    spread: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        low, median, high = np.percentile(samples, [25, 50, 75])
        return cls(round(float(median), 6), round(float((high - low) / median), 4))


def sample_interleaved(actions: Sequence[Action], rounds: int) -> list[list[float]]:
    """Each action's times in ms. They take turns on the default stream, so that drift hits all alike.

    An untimed run comes before each timed one. It keeps the GPU busy while the host queues the next
    launch, and it takes the cost of writing back what the previous action left in the L2 cache.
    Some of that outlasts a streaming kernel, so the order changes with every round.
    """
    pairs = [[[checked(driver.cuEventCreate(0)) for _ in range(2)] for _ in range(rounds)] for _ in actions]
    shuffler = np.random.default_rng(0)
    for turn in range(rounds):
        for index in shuffler.permutation(len(actions)):
            action, (start, end) = actions[index], pairs[index][turn]
            action()
            checked(driver.cuEventRecord(start, 0))
            action()
            checked(driver.cuEventRecord(end, 0))
    checked(driver.cuStreamSynchronize(0))
    samples = [[checked(driver.cuEventElapsedTime(*pair)) for pair in events] for events in pairs]
    for event in (event for events in pairs for pair in events for event in pair):
        checked(driver.cuEventDestroy(event))
    return samples


def time_interleaved(actions: Sequence[Action], rounds: int) -> list[Timing]:
    return [Timing.of(samples) for samples in sample_interleaved(actions, rounds)]
