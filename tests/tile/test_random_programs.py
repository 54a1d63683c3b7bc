"""Random kernels, arguments and knobs, against `interpret`.

COOPBENCH_TEST_PROGRAMS gives the count of kernels, as in 400, or their seeds, as in 400:800.
"""

import os
import re
from random import Random

import numpy as np
import pytest
from random_programs import BINS, RandomProgram
from support import ON_SIMULATOR
from tile_support import define, launch_on_views

from coopbench import tile
from coopbench.primitives.tile import knobs

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
SEEDS = range(*map(int, os.environ.get("COOPBENCH_TEST_PROGRAMS", "24" if ON_SIMULATOR else "48").split(":")))
STEPS = 8 if ON_SIMULATOR else 12
LONGEST_SORTED, LONGEST = (100, 200) if ON_SIMULATOR else (2048, 60_000)
# The room that any result needs, beside the width.
MARGIN = 16
UNSUITED_KNOBS = re.compile("knobs do not suit|threads cannot hold|cannot be sorted on the chip|shared memory")
NUMPYS_ERRORS = IndexError, OverflowError, ValueError, ZeroDivisionError


def draw_team(random):
    kind = random.choice(["lanes", "lanes", "block", "block", "block", "cluster"])
    if kind == "lanes":
        lanes = random.choice([1, 2, 4] if ON_SIMULATOR else [1, 2, 4, 8, 16, 32, 32, 32])
        block = lanes * random.choice([1, 2]) if ON_SIMULATOR else random.choice([32, 64, 128, 256])
        return {"threads_per_program": lanes, "threads_per_block": block, "blocks_per_cluster": 1}
    threads = random.choice([3, 5, 6] if ON_SIMULATOR else [64, 64, 96, 128, 128, 192, 256, 320, 512, 1024])
    blocks = 1 if kind == "block" else 2 if ON_SIMULATOR else random.choice([2, 4, 8])
    return {"threads_per_program": threads, "threads_per_block": threads, "blocks_per_cluster": blocks}


def draw_knobs(random):
    pins = draw_team(random) | {"items_per_thread": random.choice([1, 2, 4, 4, 8, 8, 12, 16])}
    others = [knobs.VECTOR, knobs.EARLY_LOADS, knobs.LOAD_ALGORITHM, knobs.STORE_ALGORITHM]
    others += [knobs.LOAD_MODIFIER, knobs.STORE_MODIFIER]
    pins |= {knob.name: random.choice(knob.searched) for knob in others}
    pins["scan_algorithm"] = random.choice(["raking", "raking_memoize", "warp_scans"])
    pins["reduce_algorithm"] = random.choice(["raking", "warp_reductions"])
    return pins


def draw_width(random, pins):
    held = pins["threads_per_program"] * pins["blocks_per_cluster"] * pins["items_per_thread"]
    near = [held, held - 1, held + 1, 2 * held, random.randint(1, held), random.randint(held, 4 * held)]
    return min(random.choice([random.choice([0, 1, 2, 7]), *near, 16 * random.randint(1, held // 8 + 1)]), LONGEST)


def draw_items(rng, shape, dtype):
    """With many ties, and at times with the ends of the dtype's range."""
    items = rng.integers(-9, 10, shape) * (0.5 if dtype.kind not in "biu" else 1)
    items = (items > 0 if dtype.kind == "b" else items).astype(dtype)
    if dtype.kind != "b" and rng.random() < 0.3:
        edges = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype.kind in "iu" else [np.nan, np.inf, -np.inf, -0.0]
        is_edge = rng.random(shape) < 2 / shape[1]
        items[is_edge] = rng.choice(np.array(edges, dtype), is_edge.sum())
    return items


class Arguments:
    """The `arrays` own the memory. `text` is the kernel's arguments as Python, which takes views of those."""

    def __init__(self, random, program, rows, width):
        self.rows = rows
        self.arrays = {}
        self._random = random
        self._rng = np.random.default_rng(random.getrandbits(32))
        views = [self._matrix(name, program.dtypes[name], width) for name in ("x", "y")]
        self.arrays["work"] = draw_items(self._rng, (rows, width + MARGIN), program.dtypes["work"])
        aliases = [f":{width}", f"1:{width + 1}", f"{MARGIN}:", f"{MARGIN}:][:, ::-1"]
        views += [f"work[:, :{width}]", f"work[:, {random.choice(aliases)}]", "turns", "shared"]
        self.arrays["turns"] = self._rng.integers(0, 4, rows, np.int32)
        self.arrays["shared"] = np.zeros(BINS, np.int64)
        views += [str(random.choice([0, 1, 2, 5, 9])), str(random.choice([0.5, 3.0, 0.3]))]
        for name, (dtype, is_tile) in program.outputs.items():
            self.arrays[name] = np.ones((rows, width + MARGIN) if is_tile else rows, dtype)
        self.text = ", ".join([*views, *program.outputs])

    def _matrix(self, name, dtype, width):
        rows = self.rows
        forms = [
            *[((rows, max(width, 1)), f"[:, :{width}]")] * 4,
            ((rows, width + MARGIN), f"[:, 1:{width + 1}]"),
            ((rows, 2 * width + 1), "[::-1, 1::2]"),
            ((width + 1, rows), "[1:].T"),
        ]
        shape, view = self._random.choice(forms)
        self.arrays[name] = draw_items(self._rng, shape, dtype)
        return name + view

    def copies(self):
        """New arrays, and the arguments that lie in them."""
        arrays = {name: array.copy() for name, array in self.arrays.items()}
        return arrays, eval(self.text, {}, arrays)

    def __str__(self):
        arrays = (f"{name}: {array.dtype}{list(array.shape)}" for name, array in self.arrays.items())
        return f"kernel[{self.rows}]({self.text})\n{', '.join(arrays)}"


def compare(kernels, arguments):
    """Launch the first of the kernels whose knobs suit. Gives False if NumPy raises."""
    (expected, interpreted), (found, launched) = arguments.copies(), arguments.copies()
    try:
        kernels[0][arguments.rows].interpret(*interpreted)
    except NUMPYS_ERRORS:
        # On a GPU, a check that fails would end the process's context.
        if ON_SIMULATOR:
            with pytest.raises(NUMPYS_ERRORS):
                kernels[-1][arguments.rows](*launched)
        return False
    for kernel in kernels:
        try:
            launch_on_views(kernel[arguments.rows], list(found.values()), launched)
            break
        except ValueError as error:
            if kernel is kernels[-1] or not UNSUITED_KNOBS.search(str(error)):
                raise
            print(f"Other knobs are tried: {error}")
    for name, array in found.items():
        wide = array.dtype if array.dtype.kind in "biu" else np.float64
        np.testing.assert_array_equal(array.astype(wide), expected[name].astype(wide), name)
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel_gives_what_numpy_does(seed, tmp_path):
    random = Random(seed)
    for attempt in range(10):
        pins = draw_knobs(random)
        width = draw_width(random, pins)
        is_ordered = pins["blocks_per_cluster"] == 1
        program = RandomProgram(random, STEPS, is_ordered=is_ordered, can_sort=width <= LONGEST_SORTED)
        function = define(program.source, tmp_path / f"random_kernel_{attempt}.py")
        without_team = {name: value for name, value in pins.items() if name not in draw_team(random)}
        kernels = [tile.jit(pin=each)(function) for each in (pins, without_team, None)]
        print(program.source, f"pin={pins}", sep="\n")
        # Further calls may reuse a plan. On a GPU most would need a build, whose time is better spent on a new kernel.
        widths = [width, max(width - 1, 0), random.randint(0, width)] if ON_SIMULATOR else [width]
        compared = []
        for each in widths:
            arguments = Arguments(random, program, random.choice([1, 2, 3] if ON_SIMULATOR else [1, 3, 9, 37]), each)
            print(arguments)
            compared.append(compare(kernels, arguments))
        if any(compared):
            return
    pytest.fail("NumPy raised for every kernel.")
