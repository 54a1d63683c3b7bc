"""An argsort chooses its kernels as a sort does."""

from coopbench.ops.sort.variants import variants

__all__ = ["variants"]
