import pytest
from support import ON_SIMULATOR

import coopbench as cb
from coopbench.ops.core import row_sizes
from coopbench.primitives import frontends


@pytest.fixture(scope="module")
def small_tiles():
    """On the simulator, tiles are made small so that long rows are short enough to run."""
    with pytest.MonkeyPatch.context() as patch:
        if ON_SIMULATOR:
            patch.setattr(row_sizes, "MOST_ITEMS", 128)
        yield


@pytest.fixture
def compiled_kernels(monkeypatch):
    """A function that gives what `cb.compile` makes of each kernel that an operation has asked for."""
    from coopbench.primitives.frontends.numba_cuda.values import TYPES

    asked, build = [], frontends.active().build
    monkeypatch.setattr(frontends.active(), "build", lambda *arguments: asked.append(arguments) or build(*arguments))
    return lambda: [
        cb.compile(kernel, tuple(map(TYPES.to_numba, types)), arch=arch.name) for kernel, types, arch in [*asked]
    ]
