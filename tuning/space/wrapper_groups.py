"""The wrappers that a kernel builds from its policy, and the knobs that each leaves to the tuner."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from coopbench.primitives.knobs import Knob
from coopbench.primitives.primitive import Primitive
from coopbench.primitives.targets import STATIC_SHARED_BYTES, Arch
from coopbench.results.policy import Knobs


@dataclass(frozen=True)
class Use:
    """One wrapper. `given` and `tile` were fixed in its factory's call, or for the wrapper whose policy it took."""

    primitive: Primitive
    given: Knobs = field(hash=False)
    tile: int | None

    @property
    def free(self) -> list[Knob]:
        return [knob for knob in self.primitive.knobs if knob.name not in self.given]


def listener(uses: list[Use], parent: Use | None = None) -> Callable[..., Any]:
    """For `Policy._listener`: adds to `uses` each wrapper that descends from the policy."""

    def hear(primitive: Primitive, given: Knobs, tile: int | None) -> Callable[..., Any]:
        use = Use(primitive, {**parent.given, **given}, tile or parent.tile) if parent else Use(primitive, given, tile)
        uses.append(use)
        return listener(uses, use)

    return hear


@dataclass(frozen=True)
class WrapperGroup:
    """Wrappers that share knobs. Given the shape, one group's valid values do not depend on another's."""

    names: tuple[str, ...]
    uses: tuple[Use, ...]

    def options(self, shape: Knobs, values: Mapping[str, Sequence[Any]], arch: Arch) -> list[tuple[Any, ...]]:
        """Each distinct, valid choice of values at one shape, followed by its bytes of scratch."""
        valid, distinct = [], []
        for choice in itertools.product(*(values[name] for name in self.names)):
            chosen = {**shape, **dict(zip(self.names, choice, strict=True))}
            pairs = [(use.primitive, {**chosen, **use.given}) for use in self.uses]
            if any(primitive.objection(knobs) for primitive, knobs in pairs):
                continue
            scratch = max(primitive.block_scratch_bytes(knobs) for primitive, knobs in pairs)
            if scratch <= arch.shared_bytes_per_block:
                valid.append((*choice, scratch))
                if not all(primitive.is_duplicate(knobs) for primitive, knobs in pairs):
                    distinct.append(valid[-1])
        # Scratch within the static limit lets a winner build for any GPU.
        return [option for option in distinct or valid if option[-1] <= STATIC_SHARED_BYTES] or distinct or valid


def groups(uses: Sequence[Use]) -> list[WrapperGroup]:
    found: list[WrapperGroup] = []
    for use in dict.fromkeys(uses):
        names = [knob.name for knob in use.free]
        joined = [group for group in found if not set(group.names).isdisjoint(names)]
        names = [*(name for group in joined for name in group.names), *names]
        members = (*(member for group in joined for member in group.uses), use)
        found = [*(group for group in found if group not in joined), WrapperGroup(tuple(dict.fromkeys(names)), members)]
    return found
