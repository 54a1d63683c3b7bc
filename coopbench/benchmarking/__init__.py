"""`coopbench bench`: a workload's tuned kernel beside CUB's defaults, memcpy and other libraries."""

from coopbench.primitives import frontends

frontends.require(frontends.NUMBA_CUDA, "coopbench bench")
