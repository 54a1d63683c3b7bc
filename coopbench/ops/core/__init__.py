"""What every operation is, and how its calls are planned."""

from coopbench.primitives import frontends

frontends.require(frontends.NUMBA_CUDA, "cb.ops")
