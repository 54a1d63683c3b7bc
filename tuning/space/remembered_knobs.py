"""Keeps on disk the valid knobs that are nearest to some wanted ones, for the package's own kernels.

Finding them means building a kernel's wrappers many times over, which would be most of a new process's first call.
"""

import json
from collections.abc import Callable
from pathlib import Path

from coopbench.primitives.build import cache
from coopbench.primitives.build.toolchain import ToolchainError
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch
from coopbench.results.policy import Knobs
from coopbench.tuning.workload.workload import Workload

# All the code that decides a built-in kernel's valid configurations.
_FOLDERS = [Path(__file__).parents[1].with_name(name) for name in ("ops", "primitives", "tuning")]


def remembered_knobs(
    workload: Workload, dtype: ItemType, arch: Arch, question: tuple[object, ...], find: Callable[[], Knobs]
) -> Knobs:
    """What `find` gives, which must depend on nothing but the other arguments."""
    functions = workload.make.function, *(constraint.function for constraint in workload.constraints)
    if not all(getattr(function, "__module__", "").startswith("coopbench.ops.") for function in functions):
        return find()
    space = workload.name, workload.pin, workload.knobs, [function.__qualname__ for function in functions]
    sources = [cache.digest_of_sources(folder) for folder in _FOLDERS]
    try:
        stored = cache.cached(
            ("knobs", sources, space, dtype.name, str(arch), question), lambda: json.dumps(find()).encode()
        )
    except ToolchainError:
        return find()
    knobs: Knobs = json.loads(stored)
    return knobs
