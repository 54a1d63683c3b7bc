"""Strings that stand in a graph for Python objects, such as the user's operators.

Only tracing makes handles, and an object is kept for as long as the process lives, since a graph may be too.
"""

import hashlib
import threading
from typing import Any

from coopbench.primitives.build.identity import identify

_PREFIX = "coopbench-handle:"

_lock = threading.Lock()
_objects: dict[str, Any] = {}
_handles_by_id: dict[int, str] = {}


def handle_of(value: Any) -> str:
    """A program gives the same handles in each run, so PyTorch finds its graphs in the disk cache."""
    with _lock:
        if id(value) not in _handles_by_id:
            # With the digest, a graph that another program saved cannot pick the wrong operator.
            digest = hashlib.sha256(repr(identify(value).key).encode()).hexdigest()[:12]
            handle = f"{_PREFIX}{len(_objects)}:{digest}"
            _objects[handle] = value
            _handles_by_id[id(value)] = handle
        return _handles_by_id[id(value)]


def resolve(value: Any) -> Any:
    """The object, if `value` is a handle, and otherwise `value` itself."""
    if not isinstance(value, str) or not value.startswith(_PREFIX):
        return value
    if value not in _objects:
        raise RuntimeError(
            "this graph calls a tile kernel, Python function or RawOp of the process that traced it. Trace it again in "
            'this process. A named operator, such as "+", works in any.'
        )
    return _objects[value]
