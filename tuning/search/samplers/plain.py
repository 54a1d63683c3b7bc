"""Samplers that ignore the results."""

import functools
from collections.abc import Iterator

from .base import SpaceSampler


class RandomSampler(SpaceSampler):
    """Tries the rows in random order."""

    def pick(self) -> int:
        return int(self.sample_untaken(None, 1)[0])


class ExhaustiveSampler(SpaceSampler):
    """Tries every row in order. Its study has no limit on trials unless the user gives one."""

    @functools.cached_property
    def _remaining_rows(self) -> Iterator[int]:
        return iter(range(len(self.space)))

    def pick(self) -> int:
        return next(row for row in self._remaining_rows if not self.taken[row])
