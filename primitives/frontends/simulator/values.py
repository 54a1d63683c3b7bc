"""Makes NumPy's values behave as those of a compiled kernel do."""

import functools
from typing import Any

import numpy as np
from numba.cuda.simulator.cudadrv.devicearray import FakeWithinKernelCUDAArray

from coopbench.primitives.build.calls import parts_of
from coopbench.primitives.dtypes import supported_dtype
from coopbench.primitives.layout import DType

# Every thread asks at every call.
item_type = functools.cache(supported_dtype)


class Records(np.recarray[Any, Any]):
    """A local array of structs that takes a record of a global array, as it does in a compiled kernel."""

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, unwrapped(value))


def converted(value: Any, dtype: DType) -> Any:
    """As the GPU converts: integers wrap, and a tuple fills a struct."""
    value = unwrapped(value)
    if not isinstance(value, tuple):
        return np.asarray(value).astype(dtype.base)[()]
    members = [converted(member, part) for member, (part, _) in zip(value, parts_of(dtype), strict=True)]
    return np.array(members if dtype.subdtype else tuple(members), dtype.base)[()]


def unwrapped(value: Any) -> Any:
    return value._item._ary if isinstance(value, FakeWithinKernelCUDAArray) else value


def with_attributes(value: Any) -> Any:
    """A record's fields are attributes too, as in a compiled kernel."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return np.asarray(value).view(np.recarray)[()]
    return value
