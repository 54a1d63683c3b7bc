"""Launches a tile kernel that has a program for each row, or for each part of a row.

To read and lower a kernel takes milliseconds, and would tie a plan to many facts about its call. So a plan only
describes an example call: one that is larger than any other, and whose arrays are aligned no better than the knobs
need. The kernel is lowered for that, when it is built. Whatever the lowering concludes from the example then holds for
the real call too.

A kernel finds its rows as shares.py says.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

from numba import cuda

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.rows import address_bits, is_columnar, is_dense, widest_vector
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.policy.rules import USUAL_BLOCK, WARP
from coopbench.primitives.runtime.arguments import leaves, map_leaves
from coopbench.primitives.runtime.plan import Members, Scalar
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum, product, where
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.primitives.tile import knobs as tile_knobs
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.graph.ranges import divisor_of
from coopbench.primitives.tile.lowering.kernel import lower
from coopbench.primitives.tile.reading.kernel import read_kernel
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.space.any_width import ANY_WIDTH, HELD, IN_PASSES, SKEWED, lower_for_any_width

from .shares import WHOLE_ROW, ColumnParts, Combiner, Packing, Parts, Share

#: Takes a kernel's options, and gives its function in the tile language.
Write = Callable[..., Any]
Grid = tuple[Size, Size, Size]

#: The knob of a policy for columns that counts those of a program.
COLUMNS = "columns_per_program"
#: A program takes no longer row than this.
WIDEST_ROW = 1 << 30
_EXAMPLE_ROW_BITS = 36
_EXAMPLE_TURNS = 1 << 20
_EXAMPLE_VECTOR_LENGTH = 1 << 61
# What each thread has of a part.
_BYTES_OF_PARTS, _MOST_ITEMS_OF_PARTS = 64, 16
_SIMULATED_THREADS = 4
_DEFAULT_KNOBS = {knob.name: knob.default for knob in tile_knobs.KNOBS} | {tile_knobs.VECTOR.name: 1}
_ELASTIC_ALGORITHMS = {
    "reduce_algorithm": ["butterfly"],
    "scan_algorithm": ["warp_scans"],
    "load_algorithm": ["vectorize", "warp_transpose", *tile_knobs.STAGED],
    "store_algorithm": ["vectorize", "warp_transpose", *tile_knobs.STAGED],
}


def team_size(knobs: Knobs) -> int:
    """The threads that run one program."""
    return int((knobs.get("lanes") or knobs[THREADS.name]) * knobs.get(CLUSTER.name, 1))


def capacity(knobs: Knobs) -> int:
    """The items that a program holds at once."""
    return team_size(knobs) * int(knobs[ITEMS.name])


def is_skewed(knobs: Knobs) -> bool:
    return bool(knobs.get(ANY_WIDTH, "").endswith(SKEWED))


class Split(NamedTuple):
    """How rows are handed to programs.

    Attributes:
        parts: The count of programs for each row.
        links: The kernel's argument of that name.
    """

    share: Share = WHOLE_ROW
    parts: Size = 1
    links: Any = None


WHOLE_ROWS = Split()


def into_parts(policy: Policy, x: View) -> Split:
    """Each part is as long as a program holds."""
    length = capacity(policy.knobs)
    return Split(Parts(length=length), ceil_div(x.shape[-1], length))


def launch_rows(
    planner: Planner,
    policy: Policy,
    write: Write,
    options: Mapping[str, Any],
    rows: Mapping[str, Any],
    others: Mapping[str, Any] | None = None,
    split: Split = WHOLE_ROWS,
) -> None:
    """The kernel's parameters are `sizes`, the `rows`, the `others` and `links`.

    Args:
        rows: The arrays, or tuples of them, whose rows are the tiles. They have one shape.
        others: Scalars, vectors, arrays with the batch axes and an item for each row or part, tuples of these, or None.
    """
    knobs, share = policy.knobs, _fitted(split.share, policy.knobs, list(leaves(rows.values())))
    others = {name: _as_tuples(each) for name, each in {**(others or {}), "links": split.links}.items()}
    if share.packings:
        columns = knobs[COLUMNS]
        rows = {name: map_leaves(functools.partial(_as_words, count=columns), each) for name, each in rows.items()}
        others = {name: map_leaves(functools.partial(_by_slots, count=columns), each) for name, each in others.items()}
    *batch, width = next(leaves(rows.values())).shape
    if is_skewed(knobs):
        rows = {name: map_leaves(_from_aligned_start, each) for name, each in rows.items()}
    described = {"policy": policy, "write": write, "options": {**options, "share": share}}
    described |= _example_call(knobs, share, len(batch), rows, others)

    threads = knobs[THREADS.name]
    count = product(batch)
    programs, layers = (count, split.parts) if isinstance(share, ColumnParts) else (count * split.parts, 1)
    blocks = ceil_div(programs, threads // (knobs.get("lanes") or threads)) * knobs.get(CLUSTER.name, 1)
    if split.share is WHOLE_ROW and planner.target and _is_elastic(knobs, options.get("combiner")):
        threads = int(minimum(WARP * ceil_div(width, WARP * knobs[ITEMS.name]), threads))
        described["is_elastic"] = True
    passed = [each for each in leaves([*batch, *rows.values(), *others.values()]) if each is not None]
    planner.launch(Kernel(_lowered_kernel, threads, described), blocks, *passed, programs, layers, 1, layers=layers)


def for_each_part(planner: Planner, x: View, item: ItemType, parts: Size) -> View:
    """A temporary with an item for each part of each row. It has columns if `x` does."""
    batch = x.shape[:-1]
    if not is_columnar(x):
        return planner.temporary(item, (*batch, parts))
    return planner.temporary(item, (parts, *batch)).permuted([*range(1, len(x.shape)), 0])


def _fitted(share: Share, knobs: Knobs, rows: Sequence[View]) -> Share:
    """With the packing and the prefetch that the knobs ask for."""
    columns = knobs.get(COLUMNS, 1)
    packings = tuple(Packing(view.item, columns) for view in rows) if columns > 1 else ()
    ahead = ceil_div(knobs.get("ahead_kib", 0) * 1024, capacity(knobs) * rows[0].item.size)
    return replace(share, packings=packings, ahead=int(ahead))


def _in_groups(view: View, count: int) -> View:
    """With only the first of each `count` neighbouring rows."""
    *outer, rows, length = view.shape
    *pitches, step, stride = view.strides
    return view._replace(shape=(*outer, rows // count, length), strides=(*pitches, step * count, stride))


def _as_words(view: View, count: int) -> View:
    return _in_groups(view, count)._replace(item=Packing(view.item, count).word)


def _by_slots(value: Any, count: int) -> Any:
    """An array with the batch axes gets one more, which picks one of a program's rows."""
    if not isinstance(value, View) or (axes := len(value.shape)) == 1:
        return value
    return _in_groups(value, count).with_axis(count, value.strides[-2]).permuted([*range(axes - 1), axes, axes - 1])


def _example_call(
    knobs: Knobs, share: Share, batch_axes: int, rows: Mapping[str, Any], others: Mapping[str, Any]
) -> dict[str, Any]:
    vector = knobs.get(tile_knobs.VECTOR.name, 1)
    batch, part, parts = (1 << _EXAMPLE_ROW_BITS // batch_axes,) * batch_axes, capacity(knobs), share.example_parts
    if isinstance(share, ColumnParts):
        part *= _EXAMPLE_TURNS
        width = (parts - 1) * part + vector
    elif isinstance(share, Parts):
        # The last part may have any length, unless the knobs were fitted to rows that end at a whole vector.
        width = (parts - 1) * part + (vector if knobs.get(ANY_WIDTH) == IN_PASSES else 1)
    else:
        width = part if knobs[ANY_WIDTH].startswith(HELD) else WIDEST_ROW

    def example_rows(view: View) -> View:
        shape = *view.shape[: -batch_axes - 1], *batch, width
        is_column = COLUMNS in knobs and (bool(share.packings) or not is_dense(view))
        alignment = VECTOR_BYTES if is_skewed(knobs) else _alignment(view, 1 if is_column else vector)
        example = _example(view, shape, alignment, may_be_dense=not is_column)
        *pitches, stride = example.strides
        if is_skewed(knobs) and isinstance(share, Parts):
            pitches = [pitch + stride for pitch in pitches]
        return example._replace(strides=(*pitches, 2 * stride if is_column else stride))

    def example_other(value: Any) -> Any:
        if isinstance(value, Scalar):
            return value._replace(slot=0)
        if not isinstance(value, View):
            # The only plain number is the length of a part.
            return None if value is None else part
        last = _EXAMPLE_VECTOR_LENGTH if isinstance(share, Parts) else parts
        shape = (*batch, *value.shape[batch_axes:-1], last) if len(value.shape) > 1 else (_EXAMPLE_VECTOR_LENGTH,)
        return _example(value, shape, _alignment(value, 1), may_be_dense=False)

    example = {
        "sizes": batch,
        **{name: map_leaves(example_rows, each) for name, each in rows.items()},
        **{name: map_leaves(example_other, each) for name, each in others.items()},
    }
    return {"example": example, "grid": (product(batch), parts if isinstance(share, ColumnParts) else 1, 1)}


def _as_tuples(argument: Any) -> Any:
    return tuple(map(_as_tuples, argument.arguments)) if isinstance(argument, Members) else argument


def _is_elastic(knobs: Knobs, combiner: Combiner | None) -> bool:
    """Whether a block can be launched without the warps that a row leaves idle. The build checks this."""
    is_one_block = not knobs.get("lanes") and knobs.get(CLUSTER.name, 1) == 1
    has_warps = knobs[THREADS.name] > WARP and knobs[THREADS.name] % WARP == 0
    suits = all(knobs.get(name, values[0]) in values for name, values in _ELASTIC_ALGORITHMS.items())
    is_named = combiner is None or isinstance(combiner.op, str)
    return is_one_block and has_warps and suits and is_named and COLUMNS not in knobs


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


def read_example(function: FunctionType, example: Mapping[str, Any], grid: Grid) -> Program:
    """A result may be its input, since each program stores an item only once its threads have loaded that."""
    return read_kernel(function, example, grid, {}, checks_only_asserts=True)


def _lowered_kernel(
    policy: Policy,
    write: Write,
    options: Mapping[str, Any],
    example: Mapping[str, Any],
    grid: Grid,
    is_elastic: bool = False,
) -> Any:
    knobs = _DEFAULT_KNOBS | dict(policy.knobs)
    knobs[tile_knobs.PROGRAM_THREADS.name] = knobs.pop("lanes", 0) or knobs[THREADS.name]
    program, of_tiles = read_example(write(**options), example, grid), Policy(knobs, arch=policy.arch)
    # The length of a part is unknown to the lowering as it is.
    lowered = (lower if options["share"].example_parts > 1 else lower_for_any_width)(program, of_tiles, cuda)
    assert lowered and not lowered.temporaries, f"{program.name} cannot be lowered for any width with {knobs}"
    assert lowered.launched_threads or not is_elastic, f"{program.name} needs all its warps with {knobs}"
    return cuda.jit(lowered.function)
