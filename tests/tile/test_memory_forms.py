"""Items as other code leaves them in memory: bools that are not 0 or 1, and structs with gaps between them."""

import numpy as np
import pytest
from support import ON_SIMULATOR
from tile_support import TEAMS, launch_on_views, pinned

from coopbench import tile

pytestmark = pytest.mark.kernel
PAIR = np.dtype([("first", "i4"), ("second", "f4")], align=True)


@tile.jit
def on_bools(mask, parities, all_so_far, in_order, places):
    t = tile.load(mask)
    tile.store(parities, np.logical_xor.accumulate(t))
    tile.store(all_so_far, np.logical_and.accumulate(t))
    tile.store(in_order, tile.sort(t))
    tile.store(places, tile.topk(t, len(places))[1])


@pytest.mark.parametrize("width", [24] if ON_SIMULATOR else [24, 3001])
def test_any_byte_but_zero_is_true(width):
    raw = np.random.default_rng(0).choice(np.array([0, 1, 2, 128, 255], np.uint8), width)
    raw[:4] = 1, 2, 128, 255
    found, places = [np.zeros(width, bool) for _ in range(3)], np.zeros(5, np.int64)
    on_bools[1](raw.view(bool), *found, places)
    clean = raw != 0
    expected = np.logical_xor.accumulate(clean), np.logical_and.accumulate(clean), np.sort(clean)
    assert [each.tobytes() for each in found] == [each.tobytes() for each in expected]
    assert places.tolist() == np.flatnonzero(clean)[:5].tolist()


@tile.jit
def copy_rows(x, out):
    row = tile.program_id()
    tile.store(out[row], tile.load(x[row]))


@pytest.mark.parametrize("team", ["default", "lanes"])
@pytest.mark.parametrize("columns", [slice(20), slice(None, None, 2)], ids=["short rows", "every other"])
def test_structs_with_gaps(team, columns):
    x, out = np.zeros((3, 40), PAIR), np.zeros((3, 40), PAIR)
    x["first"], x["second"] = np.arange(120).reshape(3, 40), 0.5
    launch_on_views(pinned(copy_rows, **TEAMS[team])[3], [x, out], [x[:, columns], out[:, columns]])
    expected = np.zeros_like(x)
    expected[:, columns] = x[:, columns]
    assert out.tobytes() == expected.tobytes()
