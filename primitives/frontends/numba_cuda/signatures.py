"""How numba-cuda passes a kernel's arguments."""

from coopbench.primitives.build.kernels import ArrayField

#: The first two are an array's owner and its Python object, which no kernel reads.
ARRAY_FIELDS = (
    ArrayField.ZERO,
    ArrayField.ZERO,
    ArrayField.SIZE,
    ArrayField.ITEM_BYTES,
    ArrayField.ADDRESS,
    ArrayField.SHAPE,
    ArrayField.STRIDES,
)
