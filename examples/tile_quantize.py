"""Blockwise int8 quantisation as a tile kernel: each program scales 128 items by their largest magnitude."""

import math

import numpy as np

from coopbench import tile

GROUP = 128


@tile.jit
def quantize(x, codes, scales):
    group = tile.program_id()
    part = slice(group * GROUP, (group + 1) * GROUP)
    t = tile.load(x[part])
    scales[group] = scale = abs(t).max() / 127
    tile.store(codes[part], np.where(scale > 0, np.rint(t / scale), 0))


def main() -> None:
    x = np.random.default_rng(0).standard_normal(1200, np.float32)
    groups = math.ceil(x.size / GROUP)
    codes, scales = np.empty(x.size, np.int8), np.empty(groups, np.float32)
    quantize[groups](x, codes, scales)

    expected = np.maximum.reduceat(abs(x), range(0, x.size, GROUP)) / np.float32(127)
    np.testing.assert_array_equal(scales, expected)
    np.testing.assert_array_equal(codes, np.rint(x / expected.repeat(GROUP)[: x.size]))
    print("Matches NumPy")


if __name__ == "__main__":
    main()
