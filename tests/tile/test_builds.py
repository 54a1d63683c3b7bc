"""Kernels whose faults only a compiler shows, since the simulator has no C++ and no limit on shared memory."""

import re

import numpy as np
import pytest
from tile_support import normal, pinned

import coopbench as cb
from coopbench import tile

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("k", [1000, 2048, 4096])
def test_large_top_ks_of_computed_tiles_fit_in_shared_memory(k):
    @tile.jit
    def kernel(x, out):
        t = tile.load(x) * 2
        tile.store(out, tile.topk(t, len(out))[0] - tile.topk(t, len(out), largest=False)[0])

    assert cb.compile(kernel[1], [normal(9000), normal(k)], arch="sm_80").source.count("topk") >= 2


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_items_of_every_type_can_be_gathered_scattered_and_selected(arch):
    @tile.jit
    def kernel(arrays, indices):
        for array in arrays:
            t = array[indices]
            array[indices] = np.where(indices > 0, t[::-1], t[0])
            array[0] = t[indices > 1][-1]

    dtypes = "bool", "uint64", "float8_e4m3fn", "float16", "bfloat16", "complex64", np.dtype("u1, f2")
    arrays = tuple(np.zeros(50, dtype) for dtype in dtypes)
    assert cb.compile(kernel[1], [arrays, np.arange(50)], arch=arch).registers


@tile.jit
def weigh(x, weight, out):
    row = tile.program_id()
    tile.store(out[row], tile.load(x[row]) * tile.load(weight))


@pytest.mark.parametrize("width, run", [(101, 1), (102, 2), (1001, 8), (1000, 8)])
def test_rows_are_coalesced_beside_a_weight_that_is_aligned_better(width, run):
    x = np.zeros((4096, width), "f2")
    compiled = cb.compile(weigh[len(x)], (x, x[0].copy(), x.copy()), arch="sm_90")
    assert compiled.policy.knobs["vector_items"] == run
    assert "narrow_access" not in [finding.kind for finding in compiled.findings]


def test_a_guarded_store_of_a_vector_is_not_split():
    @tile.jit
    def kernel(x, out):
        row = tile.program_id()
        tile.store(out[row], tile.load(x[row]) / tile.load(x[row]).sum())

    x = normal((1000, 7168), "float16")
    knobs = {"threads_per_block": 512, "items_per_thread": 16}
    compiled = cb.compile(pinned(kernel, **knobs)[1000], [x, x.copy()], arch="sm_90")
    assert re.findall(r"st\.global(\.v\d)?", compiled.ptx) == [".v4"] * 2


@pytest.mark.parametrize(("width", "replaced"), [(1536, 8), (2048, 0)])
def test_a_division_gets_ones_in_place_of_the_zeros_of_spare_slots(width, replaced):
    @tile.jit
    def kernel(x, y, out):
        row = tile.program_id()
        tile.store(out[row], tile.load(x[row]) / tile.load(y[row]))

    arrays = [normal((4, width), "float16") for _ in range(3)]
    compiled = cb.compile(pinned(kernel, threads_per_block=128, items_per_thread=16)[4], arrays, arch="sm_90")
    assert compiled.ptx.count("div.rn.f32") == 16
    assert len(re.findall(r"selp.* 0f3F800000", compiled.ptx)) == 2 * replaced


def test_a_loop_that_only_reads_a_buffer_and_writes_its_own_slices_has_its_barrier_before_it():
    @tile.jit
    def kernel(x, indices, out):
        running = tile.load(x).cumsum()
        for start in range(0, len(out), 64):
            tile.store(out[start : start + 64], running[tile.load(indices[start : start + 64])])

    source = cb.compile(kernel[1], [normal(1000), np.arange(640), normal(640)], arch="sm_90").source
    before, within = re.split(r"\n +for start", source)
    assert "barrier()" in before
    assert "barrier()" not in within
