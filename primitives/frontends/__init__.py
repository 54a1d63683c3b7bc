"""The numba-cuda front end: the only code that touches Numba's extension and private API."""

from typing import TYPE_CHECKING, Any

from numba.cuda import config

if config.ENABLE_CUDASIM and not TYPE_CHECKING:
    from .simulator import call_in_python, compile_kernel, lower_function, wrapper_type
else:
    from .numba_cuda import kernels, lowering
    from .numba_cuda.functions import lower_function
    from .numba_cuda.offline import compile_kernel
    from .numba_cuda.typing import wrapper_type

    lowering.install()
    kernels.install()

    def call_in_python(wrapper: Any, args: Any, kwargs: Any) -> Any:
        raise TypeError(f"{wrapper} runs on the GPU. Call it inside a @cuda.jit kernel.")


__all__ = ["call_in_python", "compile_kernel", "lower_function", "wrapper_type"]
