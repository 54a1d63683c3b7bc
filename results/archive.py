"""The shipped trial records, which are packed into one archive. Compressed together, they take under half the room."""

import fnmatch
import functools
import io
import lzma
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from . import paths
from .writing import replace_file


@dataclass(frozen=True)
class PackedFile:
    """A file of records in an archive."""

    name: str
    content: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


def shipped_files(pattern: str = "*") -> list[PackedFile]:
    """Those whose names match a shell pattern, in the order of their names."""
    return [file for file in _read(paths.SHIPPED_TRIALS) if fnmatch.fnmatchcase(file.name, pattern)]


def replace_shipped_files(files: Iterable[PackedFile]) -> None:
    """The same files always give the same bytes."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for file in sorted(files, key=lambda file: file.name):
            member = tarfile.TarInfo(file.name)
            member.size = len(file.content)
            archive.addfile(member, io.BytesIO(file.content))
    compressed = lzma.compress(packed.getvalue(), preset=lzma.PRESET_DEFAULT | lzma.PRESET_EXTREME)
    replace_file(paths.SHIPPED_TRIALS, compressed)
    _read.cache_clear()


@functools.cache
def _read(path: Path) -> list[PackedFile]:
    with tarfile.open(path) as archive:
        return [PackedFile(member.name, file.read()) for member in archive if (file := archive.extractfile(member))]
