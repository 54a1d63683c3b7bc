"""The C++ names and the sizes of what include/group.cuh declares."""

from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.knobs import FLAG


def group_alias(lanes: int | None, *, is_elastic: bool = False) -> str:
    """Declares `Group`, for a block or for a logical warp of that many lanes."""
    return f"using Group = coopbench::Group<B, {FLAG[lanes is not None]}, {FLAG[is_elastic]}>;"


def group_bytes(threads: int) -> int:
    """The scratch of a `coopbench::Group`: four 64-bit words for each warp."""
    return 32 * -(-threads // 32)


def shared_tile_bytes(count: int, item_bytes: int) -> int:
    """The size of a `coopbench::SharedTile`, rounded up so that whatever follows it is aligned."""
    return round_up((count + count // 32) * item_bytes, 16)
