"""The interface of a collective. To add one, subclass `Primitive` and give it a factory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from coopbench.primitives.build.calls import CppCall
from coopbench.primitives.build.codegen import SCRATCH_ALIGNMENT
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.cluster import CLUSTER, cluster_size
from coopbench.primitives.policy.knobs import ITEMS, Knob, thread_count
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs

#: A knob that no table has. It says that the block is elastic: it may be launched without its last warps.
ELASTIC = "elastic"


@dataclass(frozen=True)
class Primitive(ABC):
    """What a collective computes. How it does so comes separately, as knobs."""

    dtype: ItemType
    #: The logical warp's width, for a warp's collective.
    lanes: int | None = field(default=None, kw_only=True)

    #: The workload whose table holds this primitive's defaults. Empty if there is none.
    workload: ClassVar[str] = ""
    #: Its own knobs, beside the shape.
    knobs: ClassVar[tuple[Knob, ...]] = ()
    #: Whether the tile is part of the work, and so never the tuner's choice.
    fixed_tile: ClassVar[bool] = False
    #: Whether its items may be FP8, which can be moved and converted but not compared or added.
    takes_fp8: ClassVar[bool] = False
    #: Whether its `lanes` are spread over the block, so that neighbouring threads belong to neighbouring groups.
    is_interleaved: ClassVar[bool] = False
    #: Takes the knobs, then the `Argument`s of a call in a kernel, under the names that the kernel uses.
    call: ClassVar[Callable[..., CppCall]]
    #: A call on the CPU, for a whole group at once. It takes the knobs, then each parameter by name:
    #: a span as it is, anything else with a row for each thread. It returns one result, or one a thread.
    simulate: ClassVar[Callable[..., Any]]
    #: A call on the CPU, for a cluster. It takes the knobs and each block's parameters, and gives a list.
    simulate_cluster: ClassVar[Callable[..., list[Any]]]

    @property
    @abstractmethod
    def name(self) -> str:
        """The factory's name, such as `block.load`."""

    @property
    def dtype_in_registers(self) -> ItemType:
        return self.dtype

    @property
    def is_slowed_by_valid(self) -> bool:
        """Whether a call with `valid` takes longer than one without, even on a full tile."""
        return False

    def traits(self, knobs: Knobs) -> Traits:
        """What the analysis of a kernel must know of it. The defaults suit a collective on a blocked tile."""
        return Traits(self.threads(knobs), self.lanes is not None, self.tile_size(knobs))

    def pipeline(self) -> tuple["Primitive", ...]:
        """The primitives that are tuned together in its workload, itself among them."""
        return (self,)

    def threads(self, knobs: Knobs) -> int:
        """How many threads work together."""
        return self.lanes or thread_count(knobs)

    def blocks_per_cluster(self, knobs: Knobs) -> int:
        """How many blocks make each call together."""
        return cluster_size(knobs) if CLUSTER in self.knobs else 1

    def tile_size(self, knobs: Knobs) -> int:
        """The items of one block, or of one logical warp."""
        return self.threads(knobs) * int(knobs[ITEMS.name])

    @abstractmethod
    def scratch_bytes(self, knobs: Knobs) -> int:
        """A close upper bound on one group's shared memory. Zero means that it needs no barrier either."""

    def block_scratch_bytes(self, knobs: Knobs) -> int:
        return round_up(self.scratch_bytes(knobs), SCRATCH_ALIGNMENT) * (thread_count(knobs) // self.threads(knobs))

    def storage_bytes(self, knobs: Knobs) -> int:
        """The length of an array that the user passes in place of the scratch. It has room to be aligned."""
        return self.block_scratch_bytes(knobs) + SCRATCH_ALIGNMENT

    def problem(self) -> Problem:
        return Problem(self.workload, self.dtype.name, self.dtype.size)

    def objection(self, knobs: Knobs) -> str | None:
        """Why these knobs cannot work and what would, or None if they can."""
        return None

    def is_duplicate(self, knobs: Knobs) -> bool:
        """Whether CUB silently builds what other values of these knobs build."""
        return False

    def suits_elastic_block(self, knobs: Knobs) -> bool:
        """Whether, with the `ELASTIC` knob, it gives the warps that are launched what they would get among all."""
        return False

    def carries_over(self, measured: Knobs, knobs: Knobs) -> bool:
        """Whether its knobs, measured at one shape, are a fair guess for another."""
        return True
