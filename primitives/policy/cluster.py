"""The knob of the collectives that the blocks of a thread-block cluster can make together."""

from typing import Any, Literal

from coopbench.results.policy import Knobs

from .knobs import Knob

#: Larger clusters are not portable, and need a launch attribute that Numba's own launcher does not set.
MAX_BLOCKS = 8

#: A factory's argument: a count, "auto" for the policy's, or None for a collective of one block.
BlocksPerCluster = int | Literal["auto"] | None

CLUSTER = Knob(
    "blocks_per_cluster",
    "blocks_per_cluster",
    range(1, MAX_BLOCKS + 1),
    default=1,
    searched=(1, 2, 4, 8),
    doc="The blocks that make each call together. The kernel must divide its work by it, so it comes from a policy "
    'only if you pass `"auto"`. It is 1 before sm_90.',
)


def cluster_size(knobs: Knobs) -> int:
    return int(knobs[CLUSTER.name])


def given_cluster(argument: BlocksPerCluster) -> dict[str, Any]:
    """The knob as `wrap` takes it."""
    return {CLUSTER.keyword: None if argument == "auto" else argument}


def cluster_alias(blocks: int) -> str:
    """Declares `Cluster`, from include/cluster.cuh."""
    return f"using Cluster = coopbench::Cluster<{blocks}>;"
