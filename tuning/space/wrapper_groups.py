"""Groups a kernel's wrappers by the knobs that they share, and lists each group's valid values."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from coopbench.primitives.machine.targets import STATIC_SHARED_BYTES, Arch
from coopbench.primitives.wrappers.probe import WrapperUse
from coopbench.results.policy import Knobs


class Option(NamedTuple):
    """A value for each of a group's knobs, and the scratch that its wrappers then need."""

    values: tuple[Any, ...]
    scratch_bytes: int


@dataclass(frozen=True)
class WrapperGroup:
    """Wrappers that share knobs. Given the shape, one group's valid values do not depend on another's."""

    names: tuple[str, ...]
    uses: tuple[WrapperUse, ...]

    def options(self, shape: Knobs, values: Mapping[str, Sequence[Any]], arch: Arch) -> list[Option]:
        """The valid options at one shape, but for those that CUB builds as it does another."""
        valid = []
        distinct = []
        for choice in itertools.product(*(values[name] for name in self.names)):
            chosen = {**shape, **dict(zip(self.names, choice, strict=True))}
            wrappers = [(use.primitive, {**chosen, **use.given}) for use in self.uses]
            if any(primitive.objection(knobs) for primitive, knobs in wrappers):
                continue
            if not arch.has_clusters and any(primitive.blocks_per_cluster(knobs) > 1 for primitive, knobs in wrappers):
                continue
            scratch_bytes = max(primitive.block_scratch_bytes(knobs) for primitive, knobs in wrappers)
            if scratch_bytes <= arch.shared_bytes_per_block:
                valid.append(Option(choice, scratch_bytes))
                if not all(primitive.is_duplicate(knobs) for primitive, knobs in wrappers):
                    distinct.append(valid[-1])
        options = distinct or valid
        # Scratch within the static limit lets a winner build for any GPU.
        return [option for option in options if option.scratch_bytes <= STATIC_SHARED_BYTES] or options


def group_wrappers(uses: Sequence[WrapperUse]) -> list[WrapperGroup]:
    groups: list[WrapperGroup] = []
    for use in dict.fromkeys(uses):
        own_names = [knob.name for knob in use.free]
        joined = [group for group in groups if not set(group.names).isdisjoint(own_names)]
        names = [*(name for group in joined for name in group.names), *own_names]
        members = (*(member for group in joined for member in group.uses), use)
        groups = [group for group in groups if group not in joined]
        groups.append(WrapperGroup(tuple(dict.fromkeys(names)), members))
    return groups
