"""Launches a tile kernel that has a program for each row, or for each part of a row.

To read and lower a kernel takes milliseconds, and would tie a plan to many facts about its call. So a plan only
describes an example call: one that is larger than any other, and whose arrays are aligned no better than the knobs
need. The kernel is lowered for that, when it is built. Whatever the lowering concludes from the example then holds for
the real call too.

A kernel's first parameter, `batch`, has the lengths of the batch axes. It picks its rows with `place_in` and `row_of`.
"""

from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from numba import cuda

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.policy.rules import USUAL_BLOCK, WARP
from coopbench.primitives.runtime.arguments import leaves, map_leaves
from coopbench.primitives.runtime.plan import Members
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum, product, where
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.primitives.tile import knobs as tile_knobs
from coopbench.primitives.tile import language as tile
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.graph.ranges import divisor_of
from coopbench.primitives.tile.lowering.kernel import lower
from coopbench.primitives.tile.reading.kernel import read_kernel
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.space.any_width import ANY_WIDTH, HELD, SKEWED, lower_for_any_width

#: Takes a kernel's options, and gives its function in the tile language.
Write = Callable[..., Any]

#: A program takes no longer row than this.
WIDEST_ROW = 1 << 30
_EXAMPLE_ROW_BITS = 36
_EXAMPLE_PARTS = 1 << 24
_EXAMPLE_VECTOR_LENGTH = 1 << 62
# What each thread has of a part.
_BYTES_OF_PARTS, _MOST_ITEMS_OF_PARTS = 64, 16
_SIMULATED_THREADS = 4
_ELASTIC_ALGORITHMS = {
    "reduce_algorithm": ["butterfly"],
    "scan_algorithm": ["warp_scans"],
    "load_algorithm": ["vectorize", "warp_transpose"],
    "store_algorithm": ["vectorize", "warp_transpose"],
}


def place_in(batch: Any, row: Any) -> Any:
    """In a tile kernel, the index of a row from its number."""
    if len(batch) == 1:
        return (row,)
    return (*place_in(batch[:-1], row // batch[-1]), row % batch[-1])


def row_of(array: Any, at: Any) -> Any:
    """In a tile kernel, the row at an index. The array may have the further axis that `_from_aligned_start` adds."""
    return array[at] if array.ndim == len(at) + 1 else array[1][at]


def part_of_row(x: Any, length: int) -> Any:
    """In a tile kernel with a program for each part of that length, the number of its row and its slice of that."""
    parts = (x.shape[-1] + length - 1) // length
    start = tile.program_id() % parts * length
    return tile.program_id() // parts, slice(start, start + length)


def team_size(knobs: Knobs) -> int:
    """The threads that run one program."""
    return int((knobs.get("lanes") or knobs[THREADS.name]) * knobs.get(CLUSTER.name, 1))


def capacity(knobs: Knobs) -> int:
    """The items that a program holds at once."""
    return team_size(knobs) * int(knobs[ITEMS.name])


def address_bits(view: View) -> Size:
    """A number that has the low zero bits which the addresses of all the rows have."""
    bits = view.misalignment
    for count, pitch in zip(view.shape[:-1], view.strides, strict=False):
        bits |= where(count > 1, pitch, 0)
    return bits


def is_dense(view: View) -> Size:
    return view.strides[-1] == view.item.size


def widest_vector(item_bytes: int) -> int:
    return max(VECTOR_BYTES // item_bytes, 1) if item_bytes.bit_count() == 1 else 1


def launch_rows(
    planner: Planner,
    policy: Policy,
    write: Write,
    options: Mapping[str, Any],
    rows: Mapping[str, Any],
    others: Mapping[str, Any] | None = None,
    *,
    in_parts: bool = False,
) -> None:
    """The kernel's parameters are `batch`, the `rows` and the `others`.

    Args:
        rows: The arrays, or tuples of them, whose rows are the tiles. They have one shape.
        others: Scalars, vectors, and arrays with the batch axes and one item in each row.
        in_parts: Whether each part of `capacity` items has a program, and not each row. See `part_of_row`.
    """
    knobs, others = policy.knobs, {name: _as_tuples(each) for name, each in (others or {}).items()}
    first = next(leaves(rows.values()))
    batch = first.shape[:-1]
    is_skewed = knobs.get(ANY_WIDTH, "").endswith(SKEWED)
    if is_skewed:
        rows = {name: map_leaves(_from_aligned_start, each) for name, each in rows.items()}

    example_batch = (1 << _EXAMPLE_ROW_BITS // len(batch),) * len(batch)
    vector = 1 if is_skewed else knobs[tile_knobs.VECTOR.name]
    if in_parts:
        # The last part may have any length.
        width = _EXAMPLE_PARTS * capacity(knobs) + 1
    else:
        width = capacity(knobs) if knobs[ANY_WIDTH].startswith(HELD) else WIDEST_ROW

    def example_rows(view: View) -> View:
        shape = *view.shape[: -len(batch) - 1], *example_batch, width
        return _example(view, shape, VECTOR_BYTES if is_skewed else _alignment(view, vector))

    def example_other(value: Any) -> Any:
        if not isinstance(value, View):
            return value._replace(slot=0)
        shape = (*example_batch, 1) if len(value.shape) > 1 else (_EXAMPLE_VECTOR_LENGTH,)
        return _example(value, shape, _alignment(value, 1), may_be_dense=False)

    example = {
        "batch": example_batch,
        **{name: map_leaves(example_rows, each) for name, each in rows.items()},
        **{name: map_leaves(example_other, each) for name, each in others.items()},
    }
    count = product(example_batch) * (_EXAMPLE_PARTS + 1 if in_parts else 1)
    described = {"policy": policy, "write": write, "options": dict(options), "example": example, "programs": count}

    programs = product(batch) * (ceil_div(first.shape[-1], capacity(knobs)) if in_parts else 1)
    threads = knobs[THREADS.name]
    blocks = ceil_div(programs, threads // (knobs.get("lanes") or threads)) * knobs.get(CLUSTER.name, 1)
    passed = leaves([batch, *rows.values(), *others.values()])
    if not in_parts and planner.target and _is_elastic(knobs, options.get("op", "+")):
        threads = int(minimum(WARP * ceil_div(first.shape[-1], WARP * knobs[ITEMS.name]), threads))
        described["is_elastic"] = True
    planner.launch(Kernel(lowered_kernel, threads, described), blocks, *passed, programs, 1, 1)


def _as_tuples(argument: Any) -> Any:
    return tuple(map(_as_tuples, argument.arguments)) if isinstance(argument, Members) else argument


def _is_elastic(knobs: Knobs, op: Any) -> bool:
    """Whether a block can be launched without the warps that a row leaves idle. The build checks this."""
    is_one_block = not knobs.get("lanes") and knobs.get(CLUSTER.name, 1) == 1
    has_warps = knobs[THREADS.name] > WARP and knobs[THREADS.name] % WARP == 0
    suits = all(knobs.get(name, values[0]) in values for name, values in _ELASTIC_ALGORITHMS.items())
    return is_one_block and has_warps and suits and isinstance(op, str)


def part_policy(planner: Planner, rows: Sequence[View]) -> Policy:
    """For a kernel that streams through rows in parts."""
    item_bytes = max(view.item.size for view in rows)
    are_aligned = all(is_dense(view) & (address_bits(view) % VECTOR_BYTES == 0) for view in rows)
    vector = widest_vector(min(view.item.size for view in rows)) if are_aligned else 1
    items = round_up(max(min(_BYTES_OF_PARTS // item_bytes, _MOST_ITEMS_OF_PARTS), 1), vector)
    threads = USUAL_BLOCK if planner.target else _SIMULATED_THREADS
    knobs = {THREADS.name: threads, ITEMS.name: items, tile_knobs.VECTOR.name: vector}
    return Policy(knobs, arch=planner.arch_name)


def _from_aligned_start(view: View) -> View:
    """The lowering skews only arrays that start at a whole vector. Any other becomes the second of two that do."""
    if view.misalignment == 0:
        return view
    shift = view.misalignment
    return View(view.item, (2, *view.shape), (shift, *view.strides), view.slot, view.offset - shift)


def _alignment(view: View, vector: int) -> int:
    """The bytes that its rows are aligned to, as far as accesses of so many items can gain from that."""
    item_bytes = view.item.size & -view.item.size
    if view.item.is_real and vector == 1:
        return item_bytes
    bits = address_bits(view) | where(is_dense(view), 0, view.strides[-1])
    return divisor_of(bits | vector * item_bytes)


def _example(view: View, shape: Sequence[Size], alignment: int, *, may_be_dense: bool = True) -> View:
    step = view.item.size if may_be_dense and is_dense(view) else VECTOR_BYTES * view.item.size
    strides = *(VECTOR_BYTES * view.item.size for _ in shape[1:]), step
    return View(view.item, tuple(shape), strides, misalignment=alignment % VECTOR_BYTES)


def read_example(function: FunctionType, example: Mapping[str, Any], programs: int) -> Program:
    """A result may be its input, since each program stores an item only once its threads have loaded that."""
    return read_kernel(function, example, (programs, 1, 1), {})


def dense_example(item: ItemType, rows: int, width: int) -> dict[str, Any]:
    """For a kernel with the parameters `batch`, `x` and `out`."""
    x = View(item, (rows, width), (VECTOR_BYTES * item.size, item.size))
    return {"batch": (rows,), "x": x, "out": x}


def lowered_kernel(
    policy: Policy,
    write: Write,
    options: Mapping[str, Any],
    example: Mapping[str, Any],
    programs: int,
    is_elastic: bool = False,
) -> Any:
    knobs = {knob.name: knob.default for knob in tile_knobs.KNOBS} | dict(policy.knobs)
    knobs[tile_knobs.PROGRAM_THREADS.name] = knobs.pop("lanes", 0) or knobs[THREADS.name]
    program, of_tiles = read_example(write(**options), example, programs), Policy(knobs, arch=policy.arch)
    lowered = (lower_for_any_width if ANY_WIDTH in knobs else lower)(program, of_tiles, cuda)
    assert lowered and not lowered.temporaries, f"{program.name} cannot be lowered for any width with {knobs}"
    assert lowered.launched_threads or not is_elastic, f"{program.name} needs all its warps with {knobs}"
    return cuda.jit(lowered.function)
