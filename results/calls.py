"""The file of calls that `COOPBENCH_RECORD` names: JSON Lines, to which many processes append.

A line has a call, and how many more times it was made. The same call may be on many lines, whose counts add up.
"""

import codecs
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from .schema import NotJsonError, PositiveCount, check_format, parse, parse_object, struct_of

FORMAT = 1
MAX_LINE_BYTES = 1 << 20
MAX_CALLS = 100_000
MAX_AXES = 64
#: No GPU has this many bytes, so no length, stride or count of items is as large.
MAX_EXTENT = 1 << 48

_LINE_START = b'{"format":'

Length = Annotated[int, Meta(ge=0, le=MAX_EXTENT)]
Programs = Annotated[int, Meta(ge=1, lt=1 << 31)]
Stride = Annotated[int, Meta(ge=-MAX_EXTENT, le=MAX_EXTENT)]
Shape = Annotated[tuple[Length, ...], Meta(max_length=MAX_AXES)]


class _Stored(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="kind"):
    """As in tables and records, a field that this release does not know is refused, since it may be mistyped."""


class CodePlace(_Stored, frozen=True, tag="code"):
    """Where an operator, a kernel or a class of the user's is defined.

    Attributes:
        name: Its name in the file.
        file: None if it has no name at the top level of a file, as a lambda or a notebook's function has none.
        module: The file's dotted name, if it is in a package.
    """

    name: str
    file: str | None = None
    module: str | None = None


class StoredField(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`shape` is that of a field which is an array."""

    name: str
    dtype: "Dtype"
    offset: Length
    shape: Shape = ()


class StructDtype(_Stored, frozen=True, tag="struct"):
    fields: tuple[StoredField, ...]
    itemsize: Length
    aligned: bool = False


class PointerDtype(_Stored, frozen=True, tag="pointer"):
    to: "Dtype"


Dtype = str | StructDtype | PointerDtype


class StoredArray(_Stored, frozen=True, tag="array"):
    """`strides` are in bytes, and `misalignment` is the address modulo 16."""

    dtype: Dtype
    shape: Shape
    strides: Annotated[tuple[Stride, ...], Meta(max_length=MAX_AXES)]
    misalignment: Annotated[int, Meta(ge=0, lt=16)] = 0
    read_only: bool = False

    def __post_init__(self) -> None:
        if len(self.strides) != len(self.shape):
            raise ValueError(f"`shape` has {len(self.shape)} axes, and `strides` has {len(self.strides)}")


class StoredNumber(_Stored, frozen=True, tag="number"):
    """A kernel's scalar. A value that JSON lacks, such as NaN, is text. Of a struct, only the dtype is kept.

    Attributes:
        numpy: Whether a tile kernel got it as NumPy's own int64 or bool, which it types otherwise than Python's.
    """

    dtype: Dtype
    value: bool | int | float | str = 0
    enum: CodePlace | None = None
    numpy: bool = False


class StoredTuple(_Stored, frozen=True, tag="tuple"):
    """`named` is a named tuple's class."""

    members: tuple["StoredArgument", ...]
    named: CodePlace | None = None


StoredArgument = StoredArray | StoredNumber | StoredTuple | None
StoredOption = bool | int | str | tuple[int, ...] | CodePlace | StructDtype | None


class StoredOperationCall(_Stored, frozen=True, tag="operation"):
    """A call of `cb.ops`, by the names of the function's parameters.

    Attributes:
        inputs: None stands for a value on the host: a number as `initial`, or a `count` that the call waits for.
        options: Those that are not at their defaults.
        overlaps: How each array in `out` lies to the inputs. Empty if they all lie apart.
    """

    name: str
    inputs: dict[str, StoredArray | None]
    options: dict[str, StoredOption] = {}
    out: tuple[StoredArray, ...] = ()
    overlaps: tuple[Literal["none", "in place", "partial"], ...] = ()


class StoredAutotunedCall(_Stored, frozen=True, tag="autotuned"):
    kernel: CodePlace
    arguments: dict[str, StoredArgument]


class StoredJitCall(_Stored, frozen=True, tag="jit"):
    """`block` is None if the launch names none."""

    kernel: CodePlace
    arguments: dict[str, StoredArgument]
    block: tuple[Length, Length, Length] | None = None
    shared_bytes: Length = 0


class SharedMemory(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The first item of one array lies `distance` bytes after that of an earlier one, and they share memory.

    A call's arrays count from 0, in the order of the kernel's parameters and of their tuples' members.
    """

    array: Length
    earlier: Length
    distance: Stride


class StoredTileCall(_Stored, frozen=True, tag="tile"):
    """`grid` counts programs."""

    kernel: CodePlace
    arguments: dict[str, StoredArgument]
    grid: tuple[Programs, Programs, Programs]
    shared: tuple[SharedMemory, ...] = ()


StoredCall = StoredOperationCall | StoredAutotunedCall | StoredJitCall | StoredTileCall
_StoredLine = struct_of(format=int, times=PositiveCount, call=StoredCall)


class CountedCall(NamedTuple):
    """`line` is the number of the first that has the call."""

    call: StoredCall
    times: int
    line: int


class Contents(NamedTuple):
    calls: list[CountedCall]
    cut_lines: list[int]


def append(path: Path, call: StoredCall, times: int) -> None:
    """Add a line, with one write. The threads of a process must take turns, since they share its lock on the file."""
    line = msgspec.json.encode({"format": FORMAT, "times": times, "call": call}) + b"\n"
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the call takes {len(line):,} bytes, and a line has at most {MAX_LINE_BYTES:,}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab+", buffering=0) as file:
        # Unlike flock's, this lock is not inherited by a fork, which could hold it for ever.
        fcntl.lockf(file, fcntl.LOCK_EX)
        size = os.fstat(file.fileno()).st_size
        follows_a_cut_line = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" + line if follows_a_cut_line else line)


def read(path: Path) -> Contents:
    """Each distinct call, in the order of their first lines. Nothing that the file names is opened."""
    calls: dict[bytes, CountedCall] = {}
    cut_lines = []
    for number, text in _numbered_lines(path):
        try:
            line = _parse(text)
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
        if line is None:
            cut_lines.append(number)
            continue
        key = msgspec.json.encode(line.call)
        earlier = calls.get(key, CountedCall(line.call, 0, number))
        calls[key] = earlier._replace(times=earlier.times + line.times)
        if len(calls) > MAX_CALLS:
            raise ValueError(f"{path} has more than {MAX_CALLS:,} distinct calls. Split it, or record a shorter run.")
    return Contents(list(calls.values()), cut_lines)


def _numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank. One that is too long comes in pieces, of which the first is still too long."""
    with path.open("rb") as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
            if text.removeprefix(codecs.BOM_UTF8).strip():
                yield number, text


def _parse(text: bytes) -> Any:
    """The fields of `_StoredLine`, or None for a line whose writer did not finish it."""
    if len(text) > MAX_LINE_BYTES:
        raise ValueError(f"it is longer than {MAX_LINE_BYTES:,} bytes. Remove it.")
    text = text.removeprefix(codecs.BOM_UTF8)
    try:
        check_format(parse_object(text), FORMAT)
        return parse(text, _StoredLine)
    except NotJsonError as error:
        # After a crash of the machine, the part that never reached the disk may read as zeros.
        start = text.rstrip(b"\0\r\n")[: len(_LINE_START)]
        if _LINE_START.startswith(start):
            return None
        raise ValueError(f"{error}. Name a file that COOPBENCH_RECORD wrote.") from None
