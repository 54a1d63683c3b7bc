"""Samplers that ignore the results."""

import functools
from collections.abc import Iterator

from .base import SpaceSampler


class RandomSampler(SpaceSampler):
    def pick(self) -> int:
        return int(self.free(None, 1)[0])


class ExhaustiveSampler(SpaceSampler):
    """Every row in order. Its study has no limit on trials unless one is given."""

    @functools.cached_property
    def _rows(self) -> Iterator[int]:
        return iter(range(len(self.space)))

    def pick(self) -> int:
        return next(row for row in self._rows if not self.taken[row])
