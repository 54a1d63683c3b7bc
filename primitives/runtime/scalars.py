"""Numbers as the 64-bit words that a launch passes. A narrow number is a word's low bytes."""

import enum
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coopbench.primitives.build.calls import parts_of
from coopbench.primitives.build.signatures import ScalarType
from coopbench.primitives.items.dtypes import ItemType, kernel_item, parse_dtype

from .plan import Argument, Constant, Conversion, Members, Plan, Scalar
from .views import View

_AS_DOUBLE, _AS_WORD = struct.Struct("d"), struct.Struct("q")
_STRUCT_CODES = "bBhHiIlLqQfd"
#: The classes of integers and bools. `np.integer` would not do, since NumPy's timedelta is one of those.
INTEGER_TYPES: Any = int, np.bool, *dict.fromkeys(np.dtype(code).type for code in np.typecodes["AllInteger"])
_PYTHON_TYPES = ("bool", "int64", "float64", "complex128")


class ScalarLayout:
    """Stands for a number in a call's cache key. There is one for each type, so it hashes by its address."""

    def __init__(self, kind: ScalarType) -> None:
        self.kind = kind


#: Gives a value's word and layout. The third part is the stream that an array would have.
ScalarReader = Callable[[Any], tuple[int, ScalarLayout, None]]


@functools.cache
def _layout(dtype: Any, enumeration: type[enum.Enum] | None = None) -> ScalarLayout:
    return ScalarLayout(ScalarType(None if dtype is None else kernel_item(dtype), enumeration))


_BOOL, _INT64, _UINT64, _FLOAT64, _NONE = map(_layout, ("bool", "int64", "uint64", "float64", None))
#: The layouts of Python's own bools and integers. NumPy's have others.
PYTHON_INTEGERS = _BOOL, _INT64


class Untyped:
    """A value whose type the plan decides, such as an operation's `initial`."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def scalar_reader(kind: type) -> ScalarReader | None:
    """How to read values of this class, which get the types that Numba gives them. None if they are not scalars."""
    if kind is type(None) or kind is Untyped:
        return lambda value: (0, _NONE, None)
    if issubclass(kind, enum.Enum):
        return _read_enum
    if issubclass(kind, bool):
        return lambda value: (int(value), _BOOL, None)
    if issubclass(kind, int):
        return _read_int
    if issubclass(kind, float):
        return lambda value: (_AS_WORD.unpack(_AS_DOUBLE.pack(value))[0], _FLOAT64, None)
    if issubclass(kind, complex | np.complexfloating):
        # Its two parts are passed through a conversion.
        layout = _layout(np.dtype(kind) if issubclass(kind, np.generic) else "complex128")
        return lambda value: (0, layout, None)
    if issubclass(kind, np.generic) and not issubclass(kind, np.flexible):
        return lambda value: (int.from_bytes(value.tobytes(), "little"), _layout(value.dtype), None)
    return None


def _read_int(value: int) -> tuple[int, ScalarLayout, None]:
    if -(1 << 63) <= value < 1 << 63:
        return value, _INT64, None
    if 0 <= value < 1 << 64:
        return value, _UINT64, None
    raise ValueError(f"the integer {value} does not fit in 64 bits. Pass a float.")


def _read_enum(member: enum.Enum) -> tuple[int, ScalarLayout, None]:
    if type(member.value) is not int:
        raise TypeError(f"the value of {member} is not an integer. Pass .value.")
    return member.value, _layout("int64", type(member)), None


def converted(plan: Plan, position: int, item: ItemType, keyword: str) -> Argument:
    """The call's value at `position`, as an `item`. A struct is passed as a tuple of its fields.

    A call whose value that type cannot hold is refused, under the name `keyword`.
    """
    #: The offset and size of what goes into each word.
    pieces: list[tuple[int, int]] = []

    def argument_for(dtype: np.dtype[Any], offset: int) -> Argument:
        if dtype.names or dtype.subdtype:
            return Members(tuple, tuple(argument_for(part, offset + start) for part, start in parts_of(dtype)))
        kind = ScalarType(parse_dtype(dtype))
        size = dtype.itemsize // kind.parameter_count
        pieces.extend((offset + part * size, size) for part in range(kind.parameter_count))
        return Scalar(kind, plan.new_slots(kind.parameter_count))

    argument = argument_for(item.numpy, 0)
    packer = struct.Struct(item.numpy.char) if item.numpy.char in _STRUCT_CODES else None

    def encode(value: Any) -> list[int]:
        value = value.value if type(value) is Untyped else value
        if packer and type(value) in (int, float):
            try:
                return [int.from_bytes(packer.pack(value), "little")]
            except (struct.error, OverflowError):
                pass  # The slower way below takes 2.0 for an integer, and words the refusals.
        data = item.encode(keyword, value)
        return [int.from_bytes(data[start : start + size], "little") for start, size in pieces]

    plan.conversions.append(Conversion(position, encode))
    return argument


def words_of(value: np.generic) -> list[int]:
    """A NumPy number's words, for a caller that needs no layout."""
    parts = (value.real, value.imag) if isinstance(value, np.complexfloating) else (value,)
    return [int.from_bytes(part.tobytes(), "little") for part in parts]


def constant(value: Any) -> Constant | None:
    """A number, an enum's member or None as a kernel's argument. Anything else gives None."""
    if (read := scalar_reader(type(value))) is None:
        return None
    word, layout, _ = read(value)
    if layout.kind.item and layout.kind.item.kind == "c":
        return Constant(layout.kind, tuple(words_of(layout.kind.item.numpy.type(value))))
    return Constant(layout.kind, (word,) * layout.kind.parameter_count)


def decode(kind: ScalarType, words: Sequence[int]) -> Any:
    """The value that a kernel gets from these words, for the simulator."""
    if kind.item is None:
        return None
    if kind.item.numpy.names:
        return View.dense(kind.item, ()).on_host(words[0])[()]
    size = kind.item.size // len(words)
    data = b"".join((word % (1 << 8 * size)).to_bytes(size, "little") for word in words)
    value = np.frombuffer(data, kind.item.numpy)[0]
    if kind.item.name in _PYTHON_TYPES:
        value = value.item()
    return kind.enum(value) if kind.enum else value
