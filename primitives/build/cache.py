"""The disk cache of compiled code. Its keys include the toolchain, so an upgrade never meets old results."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coopbench.results import paths

from . import toolchain

MAX_BYTES = 1 << 30
_CHECKSUM_BYTES = 32


def cached(inputs: tuple[object, ...], build: Callable[[], bytes]) -> bytes:
    """What `build` gave for these inputs and this toolchain, in any process, or else its result now."""
    key = key_for(inputs)
    data = load(key)
    if data is None:
        data = build()
        store(key, data)
    return data


def key_for(inputs: tuple[object, ...]) -> str:
    return hashlib.sha256(repr((_toolchain_key(), inputs)).encode()).hexdigest()


def load(key: str) -> bytes | None:
    """None if the entry is missing or damaged. A cache that cannot be used only makes builds slower."""
    with contextlib.suppress(OSError):
        stored: bytes = _open(paths.cache_dir()).get(key) or b""
        checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(data).digest() == checksum:
            return data
    return None


def store(key: str, data: bytes) -> None:
    with contextlib.suppress(OSError):
        _open(paths.cache_dir())[key] = hashlib.sha256(data).digest() + data


def digest_of_sources(*folders: Path) -> str:
    """A hash of the Python, C++ and LLVM files in some of the package's own folders."""
    files = sorted(path for folder in folders for path in folder.rglob("*.*"))
    sources = (path.read_bytes() for path in files if path.suffix in (".py", ".cu", ".cuh", ".ll"))
    return hashlib.sha256(b"".join(sources)).hexdigest()


@functools.cache
def _open(folder: Path) -> Any:
    from cuda.core.utils import FileStreamProgramCache

    return FileStreamProgramCache(folder, max_size_bytes=MAX_BYTES)


@functools.cache
def _toolchain_key() -> tuple[object, ...]:
    versions = toolchain.cub_version(), toolchain.nvrtc_version(), toolchain.linker_version()
    return digest_of_sources(toolchain.OWN_HEADERS), versions
