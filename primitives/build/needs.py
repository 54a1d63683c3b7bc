"""The guard on a launch's block."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Block:
    """The block that a kernel's wrappers were built for."""

    dim: tuple[int, int, int]
    built_by: str

    def check_launch(self, dim: tuple[int, ...], kernel_name: str) -> None:
        if tuple(dim) != self.dim:
            raise ValueError(
                f"{kernel_name} was launched with {describe_block(dim)} threads per block, but its {self.built_by} was "
                f"built for {describe_block(self.dim)}. Launch with the wrapper's threads_per_block, or build the "
                f"wrapper with threads_per_block={describe_block(dim)}."
            )


def describe_block(dim: tuple[int, ...]) -> str:
    return str(dim[0] if math.prod(dim) == dim[0] else dim[:2] if dim[2] == 1 else dim)
