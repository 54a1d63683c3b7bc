"""The user's own kernels: `cb.jit` and `cb.autotune`."""
