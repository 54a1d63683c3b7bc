"""The threads that an untuned kernel gives to each of a few long rows."""

import numpy as np
import pytest
from tile_support import check, normal

from coopbench import tile
from coopbench.primitives.machine.targets import lookup_target
from coopbench.tile.calls import call_on_host
from coopbench.tile.planner import Planner


@tile.jit
def softmax(x, out):
    row = tile.program_id()
    t = tile.load(x[row])
    powers = np.exp(t - t.max())
    tile.store(out[row], powers / powers.sum())


@tile.jit
def total(x, out):
    row = tile.program_id()
    out[row, 0] = np.abs(tile.load(x[row])).sum()


@tile.jit
def shift_in_place(x, _):
    row = tile.program_id()
    tile.store(x[row, 1:], tile.load(x[row, :-1]) * 2)


@tile.jit
def running_total(x, out):
    row = tile.program_id()
    tile.store(out[row], tile.load(x[row]).cumsum())


def untuned(kernel, rows, width, arch="sm_90"):
    planner, x = Planner(kernel._definition), np.zeros((rows, width), "f4")
    call = call_on_host(planner, {"x": x, "out": x.copy()}, (rows, 1, 1))
    return planner.policy(call, planner.read(call), lookup_target(arch)).knobs


@pytest.mark.parametrize(
    ("kernel", "rows", "width", "arch", "blocks"),
    [
        (softmax, 1, 9386, "sm_90", 8),
        (softmax, 32, 32_768, "sm_90", 8),
        (softmax, 4, 8192, "sm_90", 1),
        (softmax, 1000, 9386, "sm_90", 1),
        (softmax, 4, 9386, "sm_80", 1),
        (total, 4, 9386, "sm_90", 1),
        (total, 4, 17_331, "sm_90", 8),
        (running_total, 4, 17_331, "sm_90", 1),
    ],
)
def test_only_few_long_rows_are_spread(kernel, rows, width, arch, blocks):
    assert untuned(kernel, rows, width, arch)["blocks_per_cluster"] == blocks


@pytest.mark.parametrize(("rows", "width", "threads"), [(64, 23_240, 1024), (144, 23_240, 256), (144, 99_999, 1024)])
def test_the_largest_blocks_do_not_take_turns_for_one_pass_each(rows, width, threads):
    assert untuned(total, rows, width)["threads_per_block"] == threads


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [softmax, total, shift_in_place])
@pytest.mark.parametrize(("rows", "width"), [(1, 9386), (5, 17_331), (32, 32_768), (144, 23_240)])
def test_few_long_rows_are_right(kernel, rows, width):
    x = normal((rows, width))
    check(kernel, rows, x, np.zeros_like(x))
