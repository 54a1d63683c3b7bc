"""Small random kernels under random policies: each result is right, or the call is refused."""

import os
from typing import NamedTuple

import numpy as np
import pytest
from numba import cuda
from support import ON_SIMULATOR
from winners import store_winner, use_tables

import coopbench as cb
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.wrappers.policies import ROOMIEST
from coopbench.tuning.space.builder import SpaceBuilder

pytestmark = pytest.mark.kernel

#: A longer run takes more, as in COOPBENCH_TEST_KERNELS=2000.
KERNEL_COUNT = int(os.environ.get("COOPBENCH_TEST_KERNELS", 96))
PIN = {"threads_per_block": [32, 64] if ON_SIMULATOR else [32, 64, 96], "items_per_thread": [1, 2, 3, 4, 8, 16]}
LARGEST_TILE = 16 * PIN["threads_per_block"][-1]

# What each kind of kernel does to a tile, and what NumPy makes of a row of those items.
STEPS = {
    "sum": ("total += add(items{valid})", lambda row: np.full_like(row, row.sum())),
    "max": ("top = max(top, largest(items{valid}))", lambda row: np.full_like(row, row.max())),
    "scan": ("scan(items, items, carry=carry{valid})", np.cumsum),
    "sort": ("sort(items{valid})", np.sort),
    "copy": ("pass", lambda row: row),
}
SOURCE = """
def make(policy):
    load = cb.block.load(DTYPE, memory_dtype=X_DTYPE, algorithm=ARRANGEMENT, policy=policy)
    load_weights = cb.block.load(DTYPE, memory_dtype=W_DTYPE, algorithm=ARRANGEMENT, policy=policy)
    store = cb.block.store(DTYPE, {store_options})
    {factory}

    @cb.jit
    def kernel(x, w, out):
        row = cuda.blockIdx.x
        items = cuda.local.array(load.items_per_thread, ITEM)
        weights = cuda.local.array(load.items_per_thread, ITEM)
        carry = cuda.local.array(1, ITEM)
        carry[0], total, top = 0, ITEM(0), ITEM(-1000)
        {loop}
            count = load(x[row{cut}], items)
            load_weights(w{weights_cut}, weights)
            for i in range(load.items_per_thread):
                items[i] = {formula}
            {step}
            {store}
        for column in range(cuda.threadIdx.x, out.shape[1], cuda.blockDim.x):
            {fill}

    return kernel
"""
FACTORIES = {
    "sum": "add = cb.block.sum(DTYPE, policy=policy)",
    "max": "largest = cb.block.reduce(DTYPE, op=MAX, commutative=True, policy=policy)",
    "scan": "scan = cb.block.inclusive_sum(DTYPE, policy=policy)",
    "sort": "sort = cb.block.merge_sort(DTYPE, policy=policy)",
    "copy": "",
}
FORMULAS = {"items[i]": lambda x, w: x, "items[i] * weights[i]": lambda x, w: x * w, "items[i] - 7": lambda x, w: x - 7}


class Drawn(NamedTuple):
    kind: str
    has_loop: bool
    arrangement: str | None
    formula: str
    dtypes: tuple[str, str, str]
    width: int
    make: object


def larger(a, b):
    return a if a > b else b


def draw_kernel(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    kind = pick(*STEPS)
    has_loop = kind != "sort" and pick(True, False)
    arrangement = pick(None, None, "vector_striped", "vector_striped", "striped" if kind != "scan" else None)
    formula = pick(*FORMULAS)
    dtypes = pick(
        ("float32", "float32", "float32"),
        ("float32", "float16", "float32"),
        ("float64", "float32", "float16"),
        ("int32", "int8", "int32"),
        ("int64", "int64", "int16"),
    )
    # A sort leaves a blocked tile, which a store that is told to be striped would permute.
    stores_alike = (
        "algorithm=ARRANGEMENT, policy=policy" if (kind, arrangement) != ("sort", "striped") else "policy=policy"
    )
    is_reduction = kind in ("sum", "max")
    cut = ", start:" if has_loop else ""
    source = SOURCE.format(
        store_options=pick(stores_alike, "policy=load.policy"),
        factory=FACTORIES[kind],
        loop="for start in range(0, x.shape[1], load.tile_size):" if has_loop else "if True:",
        cut=cut,
        weights_cut="[start:]" if has_loop else "",
        formula=formula,
        step=STEPS[kind][0].format(valid=pick("", ", valid=count")),
        store="pass" if is_reduction else f"store(out[row{cut}], items)",
        fill={"sum": "out[row, column] = total", "max": "out[row, column] = top"}.get(kind, "pass"),
    )
    scope = {"cb": cb, "cuda": cuda, "ARRANGEMENT": arrangement, "ITEM": np.dtype(dtypes[0]).type, "__name__": "drawn"}
    scope |= dict(zip(("DTYPE", "X_DTYPE", "W_DTYPE"), dtypes, strict=True), MAX=pick("max", larger))
    exec(source, scope)
    width = pick(1, 31, 64, 100, 128, 257, 600, LARGEST_TILE + 1 if not has_loop else 333)
    return Drawn(kind, has_loop, arrangement, formula, dtypes, width, scope["make"])


@pytest.mark.parametrize("seed", range(KERNEL_COUNT))
def test_each_result_is_right_or_refused(seed, home, monkeypatch):
    use_tables(monkeypatch)
    rng = np.random.default_rng(seed)
    drawn = draw_kernel(rng)
    dtype, x_dtype, w_dtype = drawn.dtypes
    # All the items are below zero, so that a padding of zeros would show in any result.
    x, w = rng.integers(-9, 0, (2, drawn.width)).astype(x_dtype), rng.integers(1, 4, drawn.width).astype(w_dtype)
    rows = FORMULAS[drawn.formula](x.astype(dtype), w.astype(dtype))
    expected = np.array([STEPS[drawn.kind][1](row) for row in rows])

    tuned = cb.autotune(grid=lambda x: len(x), pin=PIN)(drawn.make)
    space = SpaceBuilder(tuned._workload, parse_dtype(x_dtype), 20, ROOMIEST).space()
    knobs = space[rng.integers(len(space))]
    store_winner(tuned, knobs, x_dtype, size=20)
    tile = knobs["threads_per_block"] * knobs["items_per_thread"]

    def as_jit_kernel(*arguments):
        drawn.make(cb.Policy(knobs))[len(x)](*arguments)

    for call, room in ((tuned, LARGEST_TILE), (as_jit_kernel, tile)):
        out = np.zeros(x.shape, dtype)
        try:
            call(x, w, out)
        except ValueError as error:
            assert "its tile holds" in str(error)
            assert not drawn.has_loop and drawn.width > room
        except TypeError as error:
            assert "a striped tile" in str(error)
            assert drawn.arrangement == "striped"
        else:
            np.testing.assert_array_equal(out, expected, err_msg=f"{drawn} {knobs}")
