"""What a kernel's wrappers need of it: one block shape, launch bounds, scratch, and arrays of the right length."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from coopbench.primitives.machine.targets import STATIC_SHARED_BYTES, Arch

from . import codegen
from .calls import Shim

Dim = tuple[int, int, int]


@dataclass(frozen=True)
class CallSite:
    """One call of a wrapper in a kernel.

    Attributes:
        wrapper: The wrapper, as messages name it.
        min_blocks: Its second launch bound.
        is_bound_given: Whether the user chose that bound.
        stand_ins: Gives the shims to try if the compiler refuses this one's stored knobs, the best first.
        note_refusal: Is told the error, once a stand-in has compiled.
    """

    wrapper: str
    shim: Shim
    min_blocks: int
    is_bound_given: bool
    stand_ins: Callable[[], Iterable[Shim]] = field(compare=False, repr=False)
    note_refusal: Callable[[Exception], None] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Block:
    """The block that a kernel's wrappers were built for."""

    dim: Dim
    built_by: str

    def check_launch(self, dim: tuple[int, ...], kernel_name: str) -> None:
        if tuple(dim) != self.dim:
            raise ValueError(
                f"{kernel_name} was launched with {describe_block(dim)} threads per block, but its {self.built_by} was "
                f"built for {describe_block(self.dim)}. Launch with the wrapper's threads_per_block, or build the "
                f"wrapper with threads_per_block={describe_block(dim)}."
            )


def describe_block(dim: tuple[int, ...]) -> str:
    if math.prod(dim) == dim[0]:
        return str(dim[0])
    return str(dim[:2] if dim[2] == 1 else dim)


def agreed_block(blocks: Sequence[Block]) -> Block | None:
    """The one block that all of a kernel's wrappers were built for."""
    for other in blocks[1:]:
        if other.dim != blocks[0].dim:
            raise ValueError(
                f"one kernel calls {blocks[0].built_by}, built for {describe_block(blocks[0].dim)} threads "
                f"per block, and {other.built_by}, built for {describe_block(other.dim)}. Build one "
                "of them with policy=other.policy, so that they share a shape."
            )
    return blocks[0] if blocks else None


def agreed_cluster(sites: Sequence[CallSite]) -> int:
    """The blocks in each of a kernel's clusters. A collective of one block suits any cluster."""
    by_size = {site.shim.call.blocks_per_cluster: site.wrapper for site in sites}
    by_size.pop(1, None)
    if len(by_size) > 1:
        (size, wrapper), (other_size, other), *_ = by_size.items()
        raise ValueError(
            f"one kernel calls {wrapper}, built for {size} blocks per cluster, and {other}, built for {other_size}. "
            "Give both the same blocks_per_cluster."
        )
    return next(iter(by_size), 1)


def cluster_objection(blocks: int, arch: Arch) -> str | None:
    if blocks == 1 or arch.has_clusters:
        return None
    return (
        f"blocks_per_cluster={blocks} needs sm_90 or later, and the target is {arch}. "
        'Use 1, or "auto", which is 1 there.'
    )


def cluster_grid_error(blocks: int) -> ValueError:
    return ValueError(
        f"the kernel's wrappers were built for clusters of {blocks} blocks, and its grid is not a multiple of that. "
        "Launch wrapper.blocks_per_cluster blocks along x for each cluster."
    )


def launch_bounds(block: Block, sites: Sequence[CallSite], given: int | Sequence[int] | None) -> tuple[int, int]:
    """The most threads in a block, and the fewest blocks on a multiprocessor, or 0. `given` are the kernel's own."""
    threads = math.prod(block.dim)
    if given is None:
        # A bound that the user gave a wrapper wins. Otherwise the loosest does, since a tight one can cause spills.
        chosen = [site.min_blocks for site in sites if site.is_bound_given]
        return threads, max(chosen) if chosen else min(site.min_blocks for site in sites)
    most, blocks, *_ = (given, 0) if isinstance(given, int) else (*given, 0)
    if most < threads:
        raise ValueError(
            f"the kernel has launch_bounds of {most} threads, but its {block.built_by} was built for "
            f"{threads}. Leave launch_bounds out, or raise it to {threads}."
        )
    return most, blocks


def dynamic_scratch_bytes(sites: Sequence[CallSite], own_bytes: int, has_own_dynamic: bool, arch: Arch) -> int:
    """The shared memory that a launch must add: none while the scratch and the kernel's own arrays fit in 48 KiB."""
    scratch = codegen.scratch_bytes(site.shim for site in sites)
    if not scratch or scratch + own_bytes <= STATIC_SHARED_BYTES:
        return 0
    need = f"the kernel needs {scratch:,} bytes of shared memory for its wrappers and {own_bytes:,} for its own arrays"
    if scratch + own_bytes > (limit := arch.shared_bytes_per_block):
        raise ValueError(f"{need}, and {arch.name} has {limit:,} for a block. Use a smaller tile.")
    if has_own_dynamic:
        raise ValueError(
            f"{need}. Over {STATIC_SHARED_BYTES:,} the wrappers take the dynamic shared memory, which the "
            "kernel already uses. Give its shared arrays fixed sizes, or pass a part of one as storage=."
        )
    return scratch
