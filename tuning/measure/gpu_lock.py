"""Lets the tuners and benchmarks of one user share a GPU without disturbing each other's timings."""

import contextlib
import fcntl
import functools
from collections.abc import Iterator
from typing import IO

from cuda.core import Device

from coopbench.results import paths


@functools.cache
def _lock_file(ordinal: int) -> IO[bytes]:
    paths.locks_dir().mkdir(parents=True, exist_ok=True)
    return (paths.locks_dir() / f"gpu-{Device(ordinal).uuid}.lock").open("ab")


def await_turn(ordinal: int) -> None:
    """The turn lasts until the next `turn` ends, or the process does."""
    fcntl.flock(_lock_file(ordinal), fcntl.LOCK_EX)


@contextlib.contextmanager
def turn(ordinal: int) -> Iterator[None]:
    await_turn(ordinal)
    try:
        yield
    finally:
        fcntl.flock(_lock_file(ordinal), fcntl.LOCK_UN)
