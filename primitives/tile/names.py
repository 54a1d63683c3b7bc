"""The names in a lowered kernel. The user's own are kept where they are free."""

import builtins
import itertools
import keyword
import re

#: What every lowered kernel may define or use.
_RESERVED = ("cuda", "np", "block_rank", "block_threads", "first_item", "team", "is_leader", "CHUNK")
_OF_EACH_AXIS = ("program", "programs")


class Names:
    def __init__(self) -> None:
        of_axes = (f"{name}_{axis}" for name in _OF_EACH_AXIS for axis in range(3))
        self._taken = {*_RESERVED, *of_axes, *keyword.kwlist, *vars(builtins)}

    def new(self, wanted: str) -> str:
        """An identifier like `wanted` that has not been given out yet."""
        plain = re.sub(r"\W|^(?=\d)", "_", wanted, flags=re.ASCII)
        candidates = itertools.chain([plain], (f"{plain}_{number}" for number in itertools.count(2)))
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name

    def copy(self) -> "Names":
        names = Names()
        names._taken = set(self._taken)
        return names
