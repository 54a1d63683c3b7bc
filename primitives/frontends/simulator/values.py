"""Makes NumPy's values behave as those of a compiled kernel do."""

import functools
from typing import Any, NoReturn

import numpy as np
from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray, FakeWithinKernelCUDAArray

from coopbench.primitives.build.calls import parts_of
from coopbench.primitives.items import fp8
from coopbench.primitives.items.dtypes import FP8_DTYPES, supported_dtype
from coopbench.primitives.items.structs import DType

# Every thread asks at every call.
item_type = functools.cache(supported_dtype)


class Record(np.void):  # type: ignore[misc]
    """A struct whose fields are attributes, even one such as `mean` that has the name of one of NumPy's own."""

    def __getattribute__(self, name: str) -> Any:
        is_field = name != "dtype" and name in (self.dtype.names or ())
        return self[name] if is_field else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __getitem__(self, field: Any) -> Any:
        return with_attributes(super().__getitem__(field))

    def __setitem__(self, field: Any, value: Any) -> None:
        super().__setitem__(field, unwrapped(value))


class Records(np.ndarray[Any, Any]):
    """An array of structs. It takes a record of a global array, as it does in a compiled kernel."""

    def __getattr__(self, name: str) -> Any:
        if name not in (self.dtype.names or ()):
            raise AttributeError(f"an array of {self.dtype} has no attribute {name!r}")
        return self[name]

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return with_attributes(np.asarray(part)) if isinstance(index, str) else part

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, unwrapped(value))


class Fp8Item:
    """An item of an FP8 array. As in a compiled kernel, it can only be copied to another."""

    def __init__(self, value: np.generic) -> None:
        self.value = value

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(fp8.misuse(self.value.dtype.name))

    __array_ufunc__ = __bool__ = __float__ = __int__ = __abs__ = __neg__ = __eq__ = __lt__ = __le__ = _refuse
    __gt__ = __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __pow__ = _refuse


class Fp8Items(np.ndarray[Any, Any]):
    """An array of FP8. NumPy's own would compute, and make NaN of a number that is too large."""

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return Fp8Item(part) if isinstance(part, np.generic) and self.dtype in FP8_DTYPES else part

    def __setitem__(self, index: Any, value: Any) -> None:
        given = np.asarray(unwrapped(value))
        if given.dtype != self.dtype and self.dtype in FP8_DTYPES:
            raise TypeError(fp8.misuse(self.dtype.name))
        super().__setitem__(index, given)


def converted(value: Any, dtype: DType) -> Any:
    """As the GPU converts: integers wrap, and a tuple fills a struct."""
    value = unwrapped(value)
    if not isinstance(value, tuple):
        return np.asarray(value).astype(dtype.base)[()]
    members = [converted(member, part) for member, (part, _) in zip(value, parts_of(dtype), strict=True)]
    return np.array(members if dtype.subdtype else tuple(members), dtype.base)[()]


def unwrapped(value: Any) -> Any:
    if isinstance(value, FakeWithinKernelCUDAArray):
        value = value._item._ary
    if isinstance(value, Fp8Items):
        return np.asarray(value)
    return value.value if isinstance(value, Fp8Item) else value


def guarding_fp8(value: Any) -> Any:
    """A view of an FP8 array that refuses what a compiler would. Any other value is given back as it is."""
    array = value._ary if isinstance(value, FakeCUDAArray) else value
    return array.view(Fp8Items) if isinstance(array, np.ndarray) and array.dtype in FP8_DTYPES else value


def with_attributes(value: Any) -> Any:
    """A view of a struct, or of an array of them, whose fields are attributes too, as in a compiled kernel."""
    if not isinstance(value, np.ndarray | np.void) or not value.dtype.names:
        return guarding_fp8(value)
    records = np.asarray(value).view(np.dtype((Record, value.dtype)), Records)
    return records if records.ndim else records[()]
