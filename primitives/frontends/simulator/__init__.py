"""The front end under NUMBA_ENABLE_CUDASIM=1, where each GPU thread is a Python thread."""
