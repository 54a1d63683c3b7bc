"""Brute-force nearest neighbours in a few dimensions. The distances stay in registers, and are never written out."""

import numpy as np
from numba import cuda

import coopbench as cb

THREADS = 128
ITEMS = 16
MAX_K = 64

nearest = cb.block.topk("float32", THREADS, ITEMS, k=MAX_K, largest=False, striped=True, spare_candidates=512)
load = cb.block.load("float32", THREADS, ITEMS, "striped")


@cb.jit
def find_neighbours(queries, coordinates, squared_distances, neighbours):
    """`coordinates` has a row for each axis and a column for each point. The results' width is k, up to MAX_K."""
    query = cuda.blockIdx.x
    axes, points = coordinates.shape
    state = cuda.shared.array(nearest.storage_bytes, np.uint8)
    along_axis = cuda.local.array(ITEMS, np.float32)
    sums = cuda.local.array(ITEMS, np.float32)

    nearest.start(state)
    for start in range(0, points, nearest.tile_size):
        for i in range(ITEMS):
            sums[i] = 0
        for axis in range(axes):
            load(coordinates[axis, start:], along_axis)
            for i in range(ITEMS):
                difference = along_axis[i] - queries[query, axis]
                sums[i] += difference * difference
        nearest.add(state, sums, start, valid=points - start)
    nearest.finish(state, squared_distances[query], neighbours[query])


def main() -> None:
    rng = np.random.default_rng(0)
    # Whole numbers give exact distances, and many ties.
    queries = rng.integers(0, 50, (2, 3)).astype(np.float32)
    coordinates = rng.integers(0, 50, (3, 5000)).astype(np.float32)
    squared_distances = np.zeros((len(queries), 10), np.float32)
    neighbours = np.zeros((len(queries), 10), np.int64)
    find_neighbours[len(queries)](queries, coordinates, squared_distances, neighbours)

    all_distances = ((queries[:, :, None] - coordinates) ** 2).sum(axis=1)
    np.testing.assert_array_equal(neighbours, np.argsort(all_distances, kind="stable")[:, :10])
    np.testing.assert_array_equal(squared_distances, np.sort(all_distances)[:, :10])
    print("Matches NumPy")


if __name__ == "__main__":
    main()
