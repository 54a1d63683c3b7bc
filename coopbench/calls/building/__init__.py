"""Compiles kernels ahead of time into the cache, with no GPU. It is what `coopbench build` runs."""
