"""Dtypes as the file of calls has them, and back."""

import numpy as np

from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import MAX_NESTING, ItemType, kernel_item
from coopbench.primitives.items.structs import DType
from coopbench.results import calls


def describe_dtype(dtype: DType) -> calls.Dtype:
    if (target := structs.pointee(dtype)) is not None:
        return calls.PointerDtype(describe_dtype(target))
    if not dtype.names:
        # The name of a string's dtype, such as str96, is not one that NumPy reads.
        return dtype.str if dtype.kind in "SU" else dtype.name
    fields = [
        calls.StoredField(name, describe_dtype(kind.base), at, kind.shape) for name, kind, at in structs.fields(dtype)
    ]
    return calls.StructDtype(tuple(fields), dtype.itemsize, dtype.isalignedstruct)


def rebuild_item(described: calls.Dtype) -> ItemType:
    try:
        return kernel_item(_rebuild_dtype(described, 0))
    except (TypeError, SyntaxError, OverflowError) as error:
        raise ValueError(f"it is not a dtype: {error}") from None


def _rebuild_dtype(described: calls.Dtype, depth: int) -> DType:
    if depth > MAX_NESTING:
        raise ValueError(f"the dtype is nested more than {MAX_NESTING} deep")
    if isinstance(described, str):
        return np.dtype(described)
    if isinstance(described, calls.PointerDtype):
        return structs.pointer_to(_rebuild_dtype(described.to, depth + 1))
    fields = described.fields
    return np.dtype(
        {
            "names": [field.name for field in fields],
            "formats": [(_rebuild_dtype(field.dtype, depth + 1), field.shape) for field in fields],
            "offsets": [field.offset for field in fields],
            "itemsize": described.itemsize,
        },
        align=described.aligned,
    )
