"""Ready-made, tuned kernels for arrays that you already have.

Each takes a Numba, CuPy, PyTorch or NumPy array, and returns the same kind. All take ``out=``, and
``stream=``, which is by default the array's library's current stream. Only NumPy arrays make them wait.
"""

from .reducing import reduce
from .scanning import scan
from .selecting import topk
from .softmaxing import softmax
from .sorting import sort

__all__ = ["reduce", "scan", "softmax", "sort", "topk"]
