import pytest
from support import ON_SIMULATOR

from coopbench.ops.common import row_sizes


@pytest.fixture(scope="module")
def small_tiles():
    """On the simulator, tiles are made small so that long rows are short enough to run."""
    with pytest.MonkeyPatch.context() as patch:
        if ON_SIMULATOR:
            patch.setattr(row_sizes, "MOST_ITEMS", 128)
        yield
