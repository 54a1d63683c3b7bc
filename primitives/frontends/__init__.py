"""The compilers that turn Python kernels into code. Only this folder touches their private API."""

import functools

from .protocol import FrontEnd


@functools.cache
def active() -> FrontEnd:
    """numba-cuda, or its simulator under NUMBA_ENABLE_CUDASIM=1. The first call imports it, and hooks into it."""
    from numba.cuda import config

    if config.ENABLE_CUDASIM:
        from .simulator.front_end import Simulator

        return Simulator()
    from .numba_cuda.front_end import NumbaCuda

    return NumbaCuda()
