import pytest
from tile_kernels import CASES, ROWS
from tile_support import TEAMS, check, pinned

pytestmark = pytest.mark.kernel
# A cluster cannot run a kernel that has a scan, a sort, a selection or a top-k, nor a lane one that sorts many items.
ORDERED = {"narrow_integers", "linear_recurrence", "operator_with_loop", "sorts", "best_items", "compact_structs"}
ORDERED |= {"gather_and_scatter", "shrinking_tile", "columns"}


@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize("name", CASES)
def test_a_launch_gives_what_numpy_does(name, team):
    kernel, make_arguments = CASES[name]
    if team == "cluster" and name in ORDERED:
        with pytest.raises(ValueError, match="a cluster needs"):
            pinned(kernel, **TEAMS[team])[ROWS](*make_arguments(8))
        return
    for width in (13, 56):
        check(pinned(kernel, **TEAMS[team]), ROWS, *make_arguments(width))
