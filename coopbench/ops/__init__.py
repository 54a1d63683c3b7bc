"""Ready-made, tuned kernels for arrays that you already have.

Each takes an array of PyTorch, CuPy, Numba or NumPy, and returns the same kind. All take ``out=``, and
``stream=``, which is by default the array's library's current stream. Only NumPy arrays make them wait,
and results whose length depends on the data.
"""

from typing import TYPE_CHECKING

from . import registry

if TYPE_CHECKING:
    # Type checkers and editors cannot read the registry.
    from .argmax.api import argmax as argmax
    from .argmin.api import argmin as argmin
    from .argsort.api import argsort as argsort
    from .bincount.api import bincount as bincount
    from .kth.api import kth as kth
    from .reduce.api import reduce as reduce
    from .runs.api import runs as runs
    from .scan.api import scan as scan
    from .select.api import select as select
    from .softmax.api import softmax as softmax
    from .sort.api import sort as sort
    from .topk.api import topk as topk

# Each function takes the place of its folder as an attribute of this package.
globals().update({name: caller.function for name, caller in registry.callers().items()})
__all__ = list(registry.operations())
