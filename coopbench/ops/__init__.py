"""Ready-made, tuned kernels for arrays that you already have.

Each takes an array of PyTorch, CuPy, Numba or NumPy, and returns the same kind. All take ``out=``, and
``stream=``, which is by default the array's library's current stream. Only NumPy arrays make them wait.
"""

from typing import TYPE_CHECKING

from . import registry

if TYPE_CHECKING:
    # Type checkers and editors cannot read the registry.
    from .reduce.api import OPERATION as _REDUCE
    from .scan.api import OPERATION as _SCAN
    from .softmax.api import OPERATION as _SOFTMAX
    from .sort.api import OPERATION as _SORT
    from .topk.api import OPERATION as _TOPK

    reduce = _REDUCE.reduce
    scan = _SCAN.scan
    softmax = _SOFTMAX.softmax
    sort = _SORT.sort
    topk = _TOPK.topk

# Each function takes the place of its folder as an attribute of this package.
globals().update({name: operation.function for name, operation in registry.operations().items()})
__all__ = list(registry.operations())
