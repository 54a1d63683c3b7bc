"""An argmin chooses its kernels as an argmax does."""

from coopbench.ops.argmax.variants import variants

__all__ = ["variants"]
