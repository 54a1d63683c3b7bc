"""The collectives that the blocks of a cluster make together."""

import numpy as np
import pytest
from patterns import PATTERNS, in_order, patterned
from support import ON_SIMULATOR, assert_same, cuda, launch, random_items, require_clusters

import coopbench as cb

pytestmark = pytest.mark.kernel

THREADS = 2 if ON_SIMULATOR else 96
CLUSTERS = 3


@pytest.fixture(autouse=True)
def _needs_clusters():
    require_clusters()


def fold_kernel(reduce, dtype):
    item = np.dtype(dtype)
    load = cb.block.load(dtype, algorithm="direct", policy=reduce.policy)

    @cuda.jit
    def kernel(rows, totals):
        row, part = divmod(cuda.blockIdx.x, reduce.blocks_per_cluster)
        items = cuda.local.array(reduce.items_per_thread, item)
        valid = load(rows[row, part * reduce.tile_size :], items)
        for turn in range(2):
            totals[row, turn, part * reduce.threads_per_block + cuda.threadIdx.x] = reduce(items, valid=valid)

    return kernel


@pytest.mark.parametrize(
    ("dtype", "op", "reference", "blocks"),
    [
        ("int32", "+", lambda rows: rows.sum(1, np.int32), 8),
        ("float64", "max", lambda rows: rows.max(1), 3),
        ("int16", lambda a, b: b, lambda rows: rows[:, -1], 4),
        ("int8", "min", lambda rows: rows.min(1), 1),
    ],
)
def test_every_thread_gets_the_fold_of_its_clusters_row(dtype, op, reference, blocks):
    reduce = cb.block.reduce(dtype, THREADS, 3, op=op, blocks_per_cluster=blocks)
    kernel = fold_kernel(reduce, dtype)
    for width in (blocks * reduce.tile_size, blocks * reduce.tile_size // 2 + 1, 1):
        rows = random_items(dtype, CLUSTERS * width).reshape(CLUSTERS, width)
        totals = np.zeros((CLUSTERS, 2, blocks * THREADS), dtype)
        launch(kernel, CLUSTERS * blocks, THREADS, rows, totals)
        assert_same(totals, np.broadcast_to(reference(rows)[:, None, None], totals.shape))


def test_a_cluster_with_no_valid_item_gives_the_identity():
    least = cb.block.reduce("int32", THREADS, 1, op="min", blocks_per_cluster=2)

    @cuda.jit
    def kernel(totals, valid):
        totals[cuda.grid(1)] = least(5, valid=valid)

    totals = np.zeros(2 * THREADS, np.int32)
    launch(kernel, 2, THREADS, totals, 0)
    assert_same(totals, np.full_like(totals, np.iinfo(np.int32).max))


def array_kernel(topk, dtype):
    @cuda.jit
    def kernel(rows, keys, indices, counts):
        row = cuda.blockIdx.x // topk.blocks_per_cluster
        counts[cuda.blockIdx.x] = topk(rows[row], keys[row], indices[row])

    return kernel


def tile_kernel(topk, dtype):
    item = np.dtype(dtype)
    load = cb.block.load(dtype, algorithm="direct", policy=topk.policy)

    @cuda.jit
    def kernel(rows, keys, indices, counts):
        state = cuda.shared.array(topk.storage_bytes, np.uint8)
        items = cuda.local.array(topk.items_per_thread, item)
        row, part = divmod(cuda.blockIdx.x, topk.blocks_per_cluster)
        topk.start(state)
        for start in range(part * topk.tile_size, rows.shape[1], topk.blocks_per_cluster * topk.tile_size):
            valid = load(rows[row, start:], items)
            topk.add(state, items, start, valid=valid)
        counts[cuda.blockIdx.x] = topk.finish(state, keys[row], indices[row])

    return kernel


@pytest.mark.parametrize(
    ("make_kernel", "dtype", "k", "blocks", "options"),
    [
        (array_kernel, "float32", 50, 8, {}),
        (array_kernel, "int64", 300, 3, {"sorted": False, "spare_candidates": 0}),
        (tile_kernel, "bfloat16", 7, 2, {"largest": False, "spare_candidates": 20}),
    ],
)
def test_the_best_of_a_clusters_row(make_kernel, dtype, k, blocks, options):
    topk = cb.block.topk(dtype, THREADS, 8, k=k, blocks_per_cluster=blocks, **options)
    kernel = make_kernel(topk, dtype)
    arrange = np.copy if options.get("sorted", True) else np.sort
    for width in (5 * blocks * topk.tile_size // 2 + 1, k + 1, 3):
        rows = np.array([patterned(pattern, dtype, width) for pattern in PATTERNS])
        best = np.array([in_order(row, options.get("largest", True))[:k] for row in rows])
        keys = np.zeros(best.shape, dtype)
        indices = np.zeros(best.shape, np.int64)
        counts = np.zeros(len(rows) * blocks, np.int32)
        launch(kernel, len(counts), THREADS, rows, keys, indices, counts)
        assert (counts == min(k, width)).all()
        assert_same(arrange(indices), arrange(best))
        assert keys.tobytes() == np.take_along_axis(rows, indices, 1).tobytes()


@pytest.mark.parametrize("jit", [cuda.jit, cb.jit])
def test_a_grid_of_broken_clusters_is_refused(jit):
    add = cb.block.sum("int32", THREADS, 1, blocks_per_cluster=4)

    @jit
    def kernel(out):
        out[cuda.blockIdx.x] = add(1)

    out = np.zeros(8, np.int32)
    with pytest.raises(ValueError, match="clusters of 4 blocks, and its grid is not a multiple"):
        kernel[6, THREADS](out)
    kernel[8, THREADS](out)
    assert (out == 4 * THREADS).all()


@pytest.mark.skipif(not ON_SIMULATOR, reason="on a GPU it hangs or goes wrong")
@pytest.mark.parametrize("absent", [0, 1])
def test_a_block_that_skips_the_call_is_reported(absent):
    add = cb.block.sum("int32", 2, 1, blocks_per_cluster=2)

    @cuda.jit
    def kernel():
        if cuda.blockIdx.x != absent:
            add(1)

    with pytest.raises(RuntimeError, match="not every block of the cluster"):
        kernel[2, 2]()
