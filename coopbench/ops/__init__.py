"""Ready-made, tuned kernels for arrays that you already have.

Each takes an array of PyTorch, CuPy, Numba or NumPy, and returns the same kind. All take ``out=``, and
``stream=``, which is by default the array's library's current stream. Only NumPy arrays make them wait,
and results whose length depends on the data.
"""

from typing import TYPE_CHECKING

from . import registry

if TYPE_CHECKING:
    # Type checkers and editors cannot read the registry.
    from .argsort.api import OPERATION as _ARGSORT
    from .bincount.api import OPERATION as _BINCOUNT
    from .kth.api import OPERATION as _KTH
    from .reduce.api import OPERATION as _REDUCE
    from .runs.api import OPERATION as _RUNS
    from .scan.api import OPERATION as _SCAN
    from .select.api import OPERATION as _SELECT
    from .softmax.api import OPERATION as _SOFTMAX
    from .sort.api import OPERATION as _SORT
    from .topk.api import OPERATION as _TOPK

    argsort = _ARGSORT.argsort
    bincount = _BINCOUNT.bincount
    kth = _KTH.kth
    reduce = _REDUCE.reduce
    runs = _RUNS.runs
    scan = _SCAN.scan
    select = _SELECT.select
    softmax = _SOFTMAX.softmax
    sort = _SORT.sort
    topk = _TOPK.topk

# Each function takes the place of its folder as an attribute of this package.
globals().update({name: operation.function for name, operation in registry.operations().items()})
__all__ = list(registry.operations())
