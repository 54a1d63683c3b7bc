"""The disk cache of compiled shims and linked kernels."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coopbench.results import paths

from . import toolchain

MAX_BYTES = 1 << 30


def cached(inputs: tuple[object, ...], build: Callable[[], bytes]) -> bytes:
    """What `build` gave for these inputs and this toolchain, in any process, or else its result now."""
    key = hashlib.sha256(repr((_fingerprint(), inputs)).encode()).digest()
    # A cache that cannot be used, as under a read-only home, only makes builds slower.
    with contextlib.suppress(OSError):
        stored: bytes = _store(paths.cache_dir()).get(key) or b""
        checksum, data = stored[:32], stored[32:]
        if hashlib.sha256(data).digest() == checksum:
            return data
    data = build()
    with contextlib.suppress(OSError):
        _store(paths.cache_dir())[key] = hashlib.sha256(data).digest() + data
    return data


@functools.cache
def _store(folder: Path) -> Any:
    from cuda.core.utils import FileStreamProgramCache

    return FileStreamProgramCache(folder, max_size_bytes=MAX_BYTES)


@functools.cache
def _fingerprint() -> tuple[object, ...]:
    headers = b"".join(path.read_bytes() for path in sorted(toolchain.OWN_HEADERS.glob("*.cuh")))
    versions = toolchain.cub_version(), toolchain.nvrtc_version(), toolchain.linker_version()
    return hashlib.sha256(headers).hexdigest(), versions
