"""What the operations share: planning over rows, the groups of threads that take them, and their tuning."""

from coopbench.primitives import frontends

frontends.require(frontends.NUMBA_CUDA, "cb.ops")
