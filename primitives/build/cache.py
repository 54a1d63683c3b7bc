"""The disk cache of compiled code. Its keys include the toolchain, so an upgrade never meets old results.

It has two parts. What programs compile as they run is evicted when there is too much of it. What `coopbench build`
compiles is kept in `built/`, as plain files that any user can read, and is never evicted.
"""

import contextlib
import functools
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from coopbench.results import paths
from coopbench.results.writing import replace_file

from . import toolchain

MAX_BYTES = 1 << 30
_CHECKSUM_BYTES = 32
_SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".ll")
_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
# Only a link reads these, and a kernel that was built ahead is not linked again.
_INTERMEDIATE_KIND = "ltoir"

# While entries are being kept: their keys, and for each, whether it had to be made.
_kept: dict[str, bool] | None = None


def cached(inputs: tuple[object, ...], build: Callable[[], bytes]) -> bytes:
    """What `build` gave for these inputs and this toolchain, in any process, or else its result now."""
    key = key_for(inputs)
    data = load(key)
    if data is None:
        data = build()
        store(key, data)
    return data


def key_for(inputs: tuple[object, ...]) -> str:
    """The first input is a word for the kind of entry, such as "cubin". The key starts with it."""
    return f"{inputs[0]}-{hashlib.sha256(repr((_toolchain_key(), inputs)).encode()).hexdigest()}"


def kind_of(key: str) -> str:
    return key.partition("-")[0]


def load(key: str) -> bytes | None:
    """None if the entry is missing or damaged. A cache that cannot be used only makes builds slower."""
    if (data := _load_built(key)) is not None:
        if _kept is not None:
            _kept.setdefault(key, False)
    elif (data := _load_evictable(key)) is not None and _is_to_be_kept(key):
        _keep(key, data, is_new=False)
    return data


def store(key: str, data: bytes) -> None:
    if _is_to_be_kept(key):
        _keep(key, data, is_new=True)
    elif _kept is None and not is_read_only():
        with contextlib.suppress(OSError):
            _open(paths.cache_dir(), MAX_BYTES)[key] = _with_checksum(data)


@contextlib.contextmanager
def keeping() -> Iterator[dict[str, bool]]:
    """Within this, each entry that is loaded or stored goes into `built/`, and a failure to write there is an error.

    It gives a dict that fills with their keys, and for each, whether it had to be made.
    """
    global _kept
    _kept = {}
    try:
        yield _kept
    finally:
        _kept = None


def built_dir() -> Path:
    return paths.cache_dir() / "built"


def is_read_only() -> bool:
    """Root may write to any folder, but leaves alone one that nobody has the permission to write to."""
    folder = paths.cache_dir()
    try:
        return not (folder.stat().st_mode & _WRITE_PERMISSIONS and os.access(folder, os.W_OK))
    except OSError:
        return False


@functools.cache
def digest_of_sources(*folders: Path) -> str:
    """A hash of the Python, C++ and LLVM files in some of the package's own folders, wherever those lie."""
    digest = hashlib.sha256()
    for folder in folders:
        for parent, subfolders, names in os.walk(folder):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith(("__pycache__", ".")))
            for name in sorted(names):
                if name.endswith(_SOURCE_SUFFIXES):
                    # Making a `Path` would take longer than reading the file.
                    with open(f"{parent}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                        digest.update(file.read())
    return digest.hexdigest()


def _is_to_be_kept(key: str) -> bool:
    return _kept is not None and kind_of(key) != _INTERMEDIATE_KIND


def _keep(key: str, data: bytes, *, is_new: bool) -> None:
    assert _kept is not None
    built_dir().mkdir(parents=True, exist_ok=True)
    replace_file(built_dir() / key, _with_checksum(data))
    _kept[key] = is_new


def _load_built(key: str) -> bytes | None:
    try:
        return _checked((built_dir() / key).read_bytes())
    except OSError:
        return None


def _load_evictable(key: str) -> bytes | None:
    folder = paths.cache_dir()
    # Opening it would make this subfolder.
    if not (folder / "entries").is_dir():
        return None
    try:
        # With a limit on its size, it would first add up the sizes of all its files.
        return _checked(_open(folder, None).get(key) or b"")
    except OSError:
        return None


def _with_checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest() + data


def _checked(stored: bytes) -> bytes | None:
    data = stored[_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == stored[:_CHECKSUM_BYTES] else None


@functools.cache
def _open(folder: Path, max_bytes: int | None) -> Any:
    from cuda.core.utils import FileStreamProgramCache

    return FileStreamProgramCache(folder, max_size_bytes=max_bytes)


@functools.cache
def _toolchain_key() -> tuple[object, ...]:
    versions = toolchain.cub_version(), toolchain.nvrtc_version(), toolchain.linker_version()
    return digest_of_sources(toolchain.OWN_HEADERS), versions
