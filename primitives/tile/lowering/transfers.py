"""The steps that read and write memory."""

import math
import threading
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import Knob
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.primitives.tile import knobs, operators
from coopbench.primitives.tile.graph import alignment, formulas, nodes, skew
from coopbench.primitives.tile.graph.formulas import cpp_type
from coopbench.primitives.tile.graph.nodes import FLOAT32, INT64, Line, Node

from . import own_items
from .barriers import Access
from .layouts import Layout
from .source import as_carrier, carrier
from .steps import Address, Simulated, Step
from .writer import Window, Writer

# On the simulator, the programs of a block run side by side.
_ADDING = threading.Lock()
# More would only push other lines out of the cache.
_MOST_PREFETCHED_BYTES = 1 << 20
_TOO_LONG = (
    "a tile whose length depends on data is too long for the buffer that it must go through. Bound its length, as in "
    "x[start:stop][:4096], or slice it in a loop over a range."
)


def _modifier(writer: Writer, knob: Knob, line: Line) -> str:
    """What all the programs read, such as a weight, is left to the cache."""
    # The read-only cache would give stale items of an array that the kernel writes.
    is_stale = writer.knobs[knob.name] == "ldg" and writer.program.may_write(line.memory)
    return str(writer.knobs[knob.name] if alignment.is_own(line) and not is_stale else knob.default)


def _cpp_modifier(writer: Writer, knob: Knob, line: Line) -> str:
    return knob.cpp({knob.name: _modifier(writer, knob, line)})


def _vector_items(writer: Writer, line: Line, layout: Layout) -> int:
    if layout.anchor is None:
        return math.gcd(alignment.vector_items(line, writer.ranges), layout.run)
    return min(skew.widest_run(line), layout.run) if skew.are_in_step(line, layout.anchor, writer.ranges) else 1


def _staging_bytes(writer: Writer, line: Line, layout: Layout) -> int:
    """Each warp has room for its items at any alignment."""
    return writer.team.block_threads // WARP * (WARP * layout.slots * line.memory.dtype.itemsize + VECTOR_BYTES)


def _is_staged(writer: Writer, knob: Knob, line: Line, layout: Layout) -> bool:
    """Whether the knob asks for that, each warp's items of the line may be one run, and shared memory has room."""
    team, size = writer.team, line.memory.dtype.itemsize
    if writer.knobs[knob.name] not in knobs.STAGED or team.is_interleaved or team.block_threads % WARP or layout.anchor:
        return False
    if team.threads < WARP:
        has_runs = writer.layouts.are_warps_converged and not layout.is_long
    else:
        has_runs = team.threads == WARP or team.is_elastic or layout.run == layout.slots
    is_plain = alignment.is_dense(line) and alignment.natural_alignment(line) == size < VECTOR_BYTES
    room = _staging_bytes(writer, line, layout)
    return has_runs and is_plain and alignment.is_own(line) and writer.buffers.find_room_to_stage(room)


def _transfer(writer: Writer, knob: Knob, line: Line, window: Window, step: Step) -> str:
    """The C++ class with which the step moves a thread's items of the line."""
    team, vector = writer.team, _vector_items(writer, line, window.layout)
    item_word = alignment.item_alignment(line, writer.ranges)
    # A column's transfer steps from slot to slot, and so cannot reach the ends of a skewed tile.
    if (team.is_interleaved or team.size == 1) and not alignment.is_dense(line) and not window.layout.anchor:
        return f"tile::ColumnTransfer<{item_word}>"
    direct = (
        f"tile::Transfer<{vector}, {vector * line.memory.dtype.itemsize if vector > 1 else item_word}, {item_word}>"
    )
    if not _is_staged(writer, knob, line, window.layout):
        return direct
    step.staging_bytes = _staging_bytes(writer, line, window.layout)
    copy = f"tile::Copy::{writer.knobs[knob.name].upper()}"
    return f"tile::StagedTransfer<{min(team.threads, WARP)}, {team.block_threads // WARP}, {copy}, {direct}>"


def _transposing(writer: Writer, knob: Knob, line: Line, length: Node) -> str | None:
    """CUB's algorithm, if the line is to go through shared memory so that its accesses are coalesced."""
    algorithm = str(writer.knobs[knob.name])
    is_blocked = writer.layouts.families[length].is_ordered and writer.layouts.of(length).run > 1
    suits = is_blocked and line.memory.view and alignment.takes_every_item(line) and not writer.team.is_interleaved
    if algorithm not in (*knobs.TRANSPOSES, knobs.TIMESLICED) or not suits:
        return None
    return "transpose" if writer.team.is_warp or writer.team.threads % 32 else algorithm


def _window_start(step: Step, address: Address) -> str:
    return f"{address.first} + {step.first()} * {address.stride}"


def load(writer: Writer, line: Line, length: Node) -> str:
    """Gives the local array. `length` is the line's, as a node of the tile's family."""
    if writer.slab and line.memory.argument == 0:
        return writer.slab.items
    dtype, window = line.memory.dtype, writer.window(length)
    out = writer.new_tile(f"{line.memory.name}_items", dtype, length)
    if algorithm := _transposing(writer, knobs.LOAD_ALGORITHM, line, length):
        options: dict[str, Any] = {
            "algorithm": algorithm,
            "cache_modifier": _modifier(writer, knobs.LOAD_MODIFIER, line),
        }
        wrapper = writer.wrapper("load", carrier(dtype).numpy, window.layout.slots, **options)
        part = writer.sliced(line, window.first)
        writer.access(Access(line.memory, "read"))
        writer.source.add(f"{wrapper}({part}, {out})")
        writer.unpacked.add(out)
        return out
    step = Step(writer, window)
    address = step.address(line, writes=False)
    mover = _transfer(writer, knobs.LOAD_ALGORITHM, line, window, step)
    method = f"{mover}::load<{_cpp_modifier(writer, knobs.LOAD_MODIFIER, line)}>"
    body = f"{method}(slots, {_window_start(step, address)}, {address.stride}, {step.output(out, dtype)});"

    def in_numpy(call: Simulated) -> None:
        array, places = call.vectors(address, _vector_items(writer, line, window.layout))
        call.fill("out", array[places])

    text = step.call(f"load_{line.memory.name}", body, in_numpy)
    writer.access(Access(line.memory, "read", (line, window.layout)))
    writer.source.add(text)
    return out


def prefetch(writer: Writer, line: Line) -> None:
    """Each block of a cluster asks for its share. A line with gaps is left alone."""
    step, blocks = Step(writer, None), writer.team.blocks
    address = step.address(line, writes=False)
    step.parameter("count", "scalar", INT64, writer.value(line.length))
    step.parameter("share", "scalar", INT64, "block_rank" if blocks > 1 else "0")
    first, stride, size = address.first, address.stride, line.memory.dtype.itemsize
    body = f"""
        const int bytes = coopbench::clamp(count[0] * {size} / {blocks}, {_MOST_PREFETCHED_BYTES});
        if ({stride} == {size}) coopbench::prefetch({first} + share[0] * bytes, bytes, tid, B);
        if ({stride} == -{size}) coopbench::prefetch({first} + {size} - (share[0] + 1) * bytes, bytes, tid, B);
    """
    writer.source.add(step.call(f"prefetch_{line.memory.name}", body, lambda call: None))


def check_room(writer: Writer, line: Line) -> None:
    """Before a buffer is written."""
    if line.memory.length and (limit := writer.buffers.declare(line.memory)):
        own_items.check_at_most(writer, line.length, limit, _TOO_LONG)


def store(writer: Writer, line: Line, tile: Node) -> None:
    assert tile.length
    dtype, window = line.memory.dtype, writer.window(tile.length)
    if algorithm := _transposing(writer, knobs.STORE_ALGORITHM, line, tile.length):
        options: dict[str, Any] = {
            "algorithm": algorithm,
            "cache_modifier": _modifier(writer, knobs.STORE_MODIFIER, line),
        }
        if (wide := _before_narrowing(tile)) and not formulas.is_fp8(dtype):
            tile, options["memory_dtype"] = wide, dtype
        wrapper = writer.wrapper("store", carrier(tile.dtype).numpy, window.layout.slots, **options)
        text = f"{wrapper}({writer.sliced(line, window.first)}, {writer.value(tile)})"
        writer.access(Access(line.memory, "write"))
        writer.source.add(text)
        return
    if _has_room_for_spare_slots(writer, line, tile):
        slots = window.layout.slots
        window = Window(window.layout, "0", str(writer.team.threads * slots), sure=slots, fits=True)
    step = Step(writer, window)
    address, held = step.address(line, writes=True), parse_dtype(dtype).cpp
    if wide := _before_narrowing(tile):
        fill = step.for_each(f"wide[i] = {step.expressions.name(wide)};")
        fill = f"float wide[slots.COUNT]{{}};\n{fill}\ncoopbench::convert_all(wide, items);"
    else:
        fill = step.for_each(f"items[i] = {step.expressions.name(tile)};")
    mover = _transfer(writer, knobs.STORE_ALGORITHM, line, window, step)
    method = f"{mover}::store<{_cpp_modifier(writer, knobs.STORE_MODIFIER, line)}>"
    body = f"""
        {held} items[slots.COUNT]{{}};
        {fill}
        {method}(slots, {_window_start(step, address)}, {address.stride}, items);
    """

    def in_numpy(call: Simulated) -> None:
        array, places = call.vectors(address, _vector_items(writer, line, window.layout))
        array[places] = call.items(tile)

    text = step.call(f"store_{line.memory.name}", body, in_numpy)
    writer.access(Access(line.memory, "write", (line, window.layout)))
    writer.source.add(text)


def _has_room_for_spare_slots(writer: Writer, line: Line, tile: Node) -> bool:
    """Whether a tile that is at hand fills a whole buffer, whose slots past its end then need no guards."""
    assert tile.length
    layout, memory = writer.layouts.of(tile.length), line.memory
    is_whole = line.length is memory.length and writer.ranges.exact(line.start) == 0 and alignment.is_dense(line)
    is_held = tile in writer.names and not layout.is_long and layout.anchor is None
    has_room = writer.buffers.shared_widths.get(memory, 0) >= writer.team.threads * layout.slots
    return bool(is_whole and is_held and has_room)


def _before_narrowing(tile: Node) -> Node | None:
    """The float32s that a tile of a half or FP8 type comes from. Those are converted two at a time."""
    if not isinstance(tile, nodes.Apply) or not formulas.is_narrow_float(tile.dtype):
        return None
    narrows = tile.function == ("saturate" if formulas.is_fp8(tile.dtype) else "cast")
    return tile.operands[0] if narrows and tile.operands[0].dtype == FLOAT32 else None


def gather(writer: Writer, node: nodes.Gather) -> str:
    line, dtype = node.line, node.dtype
    step = Step(writer, writer.window(node.length) if node.length else None)
    address, index = step.address(line, writes=False), step.expressions.name(node.index)
    read = f"tile::read<{alignment.item_alignment(line, writer.ranges)}, cub::LOAD_DEFAULT, {parse_dtype(dtype).cpp}>"
    found = f"{cpp_type(dtype)} found = {read}({address.first} + {index} * {address.stride});\n"
    if node.op:
        following = f"const {cpp_type(dtype)} next = {read}({address.first} + ({index} + j) * {address.stride});"
        joined = own_items.combined(node.op, dtype, "found", "next")
        found += f"for (int j = 1; j < {node.count}; ++j) {{ {following} found = {joined}; }}\n"

    def values(call: Simulated) -> Any:
        indices = call.items(node.index) if node.length else call.value(node.index)
        array, places = call.memory(address, np.asarray(indices)[..., None] + np.arange(node.count))
        return (
            operators.UFUNCS[node.op].reduce(array[places], axis=-1, dtype=dtype) if node.op else array[places][..., 0]
        )

    if node.length is None:
        body = f"{found}result = {as_carrier('found', dtype)};"
        text = step.call(f"read_{line.memory.name}", body, values, dtype)
        writer.access(Access(line.memory, "read"))
        return writer.source.assign(f"{line.memory.name}_item", text)
    out = writer.new_tile(f"{line.memory.name}_items", dtype, node.length)
    body = f"const {cpp_type(dtype)} zero{{}};\n"
    body += f"#pragma unroll\nfor (int i = 0; i < slots.COUNT; ++i) {step.output(out, dtype)}[i] = zero;\n"
    body += step.for_each(f"{found}out[i] = found;", only_valid=True)
    text = step.call(f"gather_{line.memory.name}", body, lambda call: call.fill("out", values(call)))
    writer.access(Access(line.memory, "read"))
    writer.source.add(text)
    return out


def scatter(writer: Writer, node: nodes.Scatter, step: Step | None = None) -> None:
    """Of equal indices, any one wins. A scalar index is the leading thread's."""
    line, length = node.line, node.index.length
    step = step or Step(writer, writer.window(length))
    address = step.address(line, writes=True)
    index, item = step.expressions.name(node.index), step.expressions.name(node.value)
    word = alignment.item_alignment(line, writer.ranges)
    write = "tile::atomic_add" if node.mode == "add" else f"tile::write<{word}, cub::STORE_DEFAULT>"
    if node.mode == "last" and line.memory.view is None:
        write = f"tile::write_contested<{word}>"
    guard = f"if ({step.expressions.name(node.mask)}) " if node.mask else ""
    body = step.for_each(f"{guard}{write}({address.first} + {index} * {address.stride}, {item});", only_valid=True)

    def in_numpy(call: Simulated) -> None:
        chosen = call.items(node.mask) if node.mask else slice(None)
        array, places = call.memory(address, call.items(node.index)[chosen])
        if node.mode == "add":
            with _ADDING:
                np.add.at(array, places, call.items(node.value)[chosen])
        else:
            # A GPU promises no order among its threads, so the simulator takes that which NumPy would not.
            thread = np.nonzero(call.is_valid)[0][chosen]
            order = np.argsort(-thread, kind="stable")
            array[places[order]] = call.items(node.value)[chosen][order]

    text = step.call(f"{'scatter' if length else 'write'}_{line.memory.name}", body, in_numpy)
    writer.access(Access(line.memory, "add" if node.mode == "add" else "write", None if length else "leader"))
    writer.source.add(text)
