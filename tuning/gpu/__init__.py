"""What runs in the process that owns the GPU: checking and timing a built kernel. It needs no Numba."""
