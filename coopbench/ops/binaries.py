"""Finished kernels, from the disk cache or else built."""

import functools
import hashlib
import json
from importlib import metadata
from pathlib import Path
from typing import Any

from coopbench.primitives.build.cache import cached
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.operators import parse_operator
from coopbench.primitives.targets import Arch
from coopbench.results.policy import Policy

from .plans import Launch
from .views import View


def build(launch: Launch, arch: Arch) -> tuple[bytes, str, int]:
    """The cubin, its entry point, and its bytes of dynamic shared memory."""
    from coopbench.primitives.frontends import compile_kernel
    from coopbench.primitives.frontends.numba_cuda.offline import array_type

    kernel = launch.kernel
    layouts = [(a.item, len(a.shape), a.is_contiguous) if isinstance(a, View) else None for a in launch.arguments]

    def compiled() -> bytes:
        built = compile_kernel(kernel.make(**kernel.options), tuple(array_type(each) for each in layouts), arch)
        return json.dumps([built.name, built.dynamic_shared_bytes]).encode() + b"\n" + built.cubin

    options = {name: _described(value, name, kernel.options) for name, value in kernel.options.items()}
    types = [each and (each[0].name, *each[1:]) for each in layouts]
    header, cubin = cached((_version(), kernel.make.__name__, options, types, str(arch)), compiled).split(b"\n", 1)
    name, shared_bytes = json.loads(header)
    return cubin, name, shared_bytes


def _described(value: Any, name: str, options: Any) -> object:
    if name == "op":
        return repr(parse_operator(value, options["work"]))
    return value.knobs if isinstance(value, Policy) else value.name if isinstance(value, ItemType) else value


@functools.cache
def _version() -> str:
    """Changes with any code that a kernel is made from."""
    folders = Path(__file__).parent, Path(__file__).parent.parent / "primitives"
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest() + metadata.version("numba-cuda")
