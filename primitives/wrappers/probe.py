"""The policy that the tuner gives a kernel's function, to learn which wrappers the function builds from it."""

from dataclasses import dataclass, field, fields

from coopbench.primitives.policy.knobs import Knob
from coopbench.results.policy import Knobs, Policy

from .primitive import Primitive


@dataclass(frozen=True)
class WrapperUse:
    """One wrapper. `given` and `tile` were fixed in its factory's call, or for the wrapper whose policy it took."""

    primitive: Primitive
    given: Knobs = field(hash=False)
    tile: int | None

    @property
    def free(self) -> list[Knob]:
        return [knob for knob in self.primitive.knobs if knob.name not in self.given]


@dataclass(frozen=True, eq=False)
class ProbePolicy(Policy):
    """Collects in `uses` each wrapper that is built from it, directly or through another wrapper's `.policy`."""

    uses: list[WrapperUse] = field(default_factory=list, repr=False)
    #: The wrapper that this is the policy of. None for the policy that the tuner made.
    owner: WrapperUse | None = field(default=None, repr=False)

    def record(self, primitive: Primitive, given: Knobs, tile: int | None, resolved: Policy) -> "ProbePolicy":
        """Note a new wrapper, and give its `resolved` policy as a probe that adds to the same list."""
        if self.owner:
            given = {**self.owner.given, **given}
            tile = tile or self.owner.tile
        use = WrapperUse(primitive, given, tile)
        self.uses.append(use)
        plain = {each.name: getattr(resolved, each.name) for each in fields(Policy)}
        return ProbePolicy(**plain, uses=self.uses, owner=use)
