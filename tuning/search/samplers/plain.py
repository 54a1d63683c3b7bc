"""Samplers that ignore the results."""

from .base import SpaceSampler


class RandomSampler(SpaceSampler):
    """Tries the rows in random order."""

    def pick(self) -> int:
        return int(self.sample_untaken(None, 1)[0])


class ExhaustiveSampler(SpaceSampler):
    """Tries every row in order. Its study has no limit on trials unless the user gives one."""

    def pick(self) -> int:
        return int(self.taken.argmin())
