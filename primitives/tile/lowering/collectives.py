"""The steps that a program's threads make together, as calls of the wrappers.

One that takes a whole tile is a generator. It yields before the work on each window of the tile, and after that work.
"""

import math
from collections.abc import Iterator
from typing import Any

from coopbench.primitives.machine.targets import STATIC_SHARED_BYTES
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.tile import knobs
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.alignment import takes_every_item
from coopbench.primitives.tile.graph.nodes import INT64, Apply, ItemFunction, Line, Memory, Node
from coopbench.results.arguments import power_of_two

from . import own_items, transfers
from .barriers import Access
from .cpp import WrittenOperator
from .steps import Step
from .writer import Window, Writer

Phases = Iterator[None]


def integer(value: int) -> Node:
    return nodes.Constant(INT64.type(value), dtype=INT64)


def applied(function: str, first: Node, second: Node, dtype: Any = INT64) -> Node:
    return Apply(function, (first, second), dtype=dtype, length=first.length)


def new_buffer(writer: Writer, wanted_name: str, dtype: Any, length: Node) -> Line:
    memory = Memory(writer.source.names.new(wanted_name), dtype, length=length)
    return Line(memory, (None,), integer(0), integer(1), length)


def _operator(op: Any) -> Any:
    return WrittenOperator.of(op) if isinstance(op, ItemFunction) else op


def _valid(window: Window) -> str:
    return "" if window.is_full else f", valid={window.valid}"


def across_team(writer: Writer, op: str, dtype: Any, own: str) -> str:
    """The fold of one value from each thread."""
    total = writer.source.assign("total", f"{writer.wrapper('reduce', dtype, 1, op=op)}({own})")
    writer.note_collective()
    return total


def reduce(writer: Writer, node: nodes.Reduce) -> Phases:
    tile, source, is_long = node.value, writer.source, writer.layouts.is_long(node.value)
    if isinstance(node.op, str):
        writer.names[node, "own"] = own = source.local_array("own_total", node.dtype, 1)
        if is_long:
            source.add(f"{own}[0] = {writer.value(own_items.identity_of(node.op, node.dtype))}")
        yield
        own_items.fold(writer, tile, node.op, own, goes_on=is_long)
        yield
        writer.names[node] = across_team(writer, node.op, node.dtype, own)
        return
    yield
    window = writer.window(tile.length)
    if is_long:
        _, carry = _scan(writer, nodes.Scan(tile, node.op, dtype=tile.dtype, length=tile.length), _valid(window))
        total = f"{carry}[0]"
    else:
        wrapper = writer.wrapper("reduce", node.dtype, window.layout.slots, op=_operator(node.op))
        total = f"{wrapper}({writer.value(tile)}{_valid(window)})"
    yield
    writer.names[node] = source.assign("total", total)
    if not is_long:
        writer.note_collective()


def scan(writer: Writer, node: nodes.Scan) -> str:
    """The spare slots come last, and so change no result. They are left out only if the operator could fail on them."""
    is_harmless = isinstance(node.op, str) or (isinstance(node.op, ItemFunction) and not node.op.may_fail)
    return _scan(writer, node, "" if is_harmless else _valid(writer.window(node.length)))[0]


def _scan(writer: Writer, node: nodes.Scan, valid: str) -> tuple[str, str]:
    """Gives the scanned tile, and for a long one, the array that carries its total from window to window."""
    assert node.length
    source, layout = writer.source, writer.layouts.of(node.length)
    factory = "exclusive_scan" if node.is_exclusive else "inclusive_scan"
    wrapper = writer.wrapper(factory, node.dtype, layout.slots, op=_operator(node.op))
    out = writer.new_tile("scanned", node.dtype, node.length)
    call, carry = f"{wrapper}({writer.value(node.value)}, {out}{valid}", ""
    if layout.is_long:
        carry = source.local_array("carry", node.dtype, 1)
        _scan_window(writer, node, call, carry)
    else:
        source.add(f"{call}, initial={writer.value(node.initial)})" if node.initial else f"{call})")
    writer.note_collective()
    return out, carry


def _scan_window(writer: Writer, node: nodes.Scan, call: str, carry: str) -> None:
    """`call` lacks its last keyword and its closing parenthesis."""
    source, is_first = writer.source, f"if {writer.pass_start} == 0"
    if node.initial or isinstance(node.op, str):
        start = writer.value(node.initial or own_items.identity_of(node.op, node.dtype))
        with source.block(is_first):
            source.add(f"{carry}[0] = {start}")
        source.add(f"{call}, carry={carry})")
        return
    with source.block(is_first):
        source.add(f"{call}, aggregate={carry})")
    with source.block("else"):
        source.add(f"{call}, carry={carry})")


def reduce_rows(writer: Writer, node: nodes.ReduceRows) -> Phases:
    """Each thread folds what it has of a row, and the lanes that share a row fold their results. If a row's pieces
    lie further apart than that, they meet in a buffer."""
    tile, dtype, team = node.value, node.value.dtype, writer.team
    assert tile.length
    layout = writer.layouts.of(tile.length)
    own = math.gcd(node.width, layout.run)
    lanes = math.gcd(node.width // own, team.threads, WARP) if own == layout.run else 1
    piece = own * lanes
    pieces = node.line
    if piece < node.width:
        pieces = new_buffer(writer, "row_pieces", dtype, applied("floor_divide", tile.length, integer(piece)))
    transfers.check_room(writer, pieces)
    yield
    totals = writer.source.local_array("piece_totals", dtype, layout.slots // own)
    own_items.fold(writer, tile, node.op, totals, width=own)
    if lanes > 1:
        wrapper = writer.wrapper("reduce", dtype, 1, lanes=lanes, op=node.op, broadcast=False)
        for stripe in range(layout.slots // own):
            writer.source.add(f"{totals}[{stripe}] = {wrapper}({totals}[{stripe}])")
    _write_piece_totals(writer, tile, totals, pieces, own, piece)
    yield
    if piece < node.width:
        _join_pieces(writer, node, pieces, node.width // piece)


def _write_piece_totals(writer: Writer, tile: Node, totals: str, pieces: Line, own: int, piece: int) -> None:
    """By the thread that has a piece's first item. Each of its `totals` stands for `own` slots."""
    position, total = nodes.Position(dtype=INT64, length=tile.length), Node(dtype=tile.dtype, length=tile.length)
    is_first = applied("equal", applied("remainder", position, integer(piece)), integer(0), nodes.BOOL)
    index = applied("floor_divide", position, integer(piece))
    step = Step(writer, writer.window(tile.length))
    step.give(total, totals, own)
    transfers.scatter(writer, nodes.Scatter(pieces, index, total, mask=is_first), step)


def _join_pieces(writer: Writer, node: nodes.ReduceRows, pieces: Line, count: int) -> None:
    """One thread folds the `count` pieces of each row."""
    rows = node.line.length
    first_pieces = applied("multiply", nodes.Position(dtype=INT64, length=rows), integer(count))
    joined = nodes.Gather(pieces, first_pieces, node.op, count, dtype=node.value.dtype, length=rows)
    writer.write_statements([joined, nodes.Store(node.line, joined)])


def scatter_in_order(writer: Writer, node: nodes.Scatter) -> None:
    """Of equal indices the last must win, as in NumPy. If any item is then found not to be there, the threads write
    their items again, in turns."""
    length = node.index.length
    assert length
    transfers.scatter(writer, node)
    found = nodes.Gather(node.line, node.index, dtype=node.value.dtype, length=length)
    is_lost = writer.source.local_array("is_lost", nodes.BOOL, 1)
    own_items.fold(writer, applied("differs", found, node.value, nodes.BOOL), "|", is_lost)
    window = writer.window(length)
    with writer.block(f"if {across_team(writer, '|', nodes.BOOL, is_lost)}"):
        turn, run = writer.source.names.new("turn"), window.layout.run
        stop = f"{window.first} + min({window.valid}, {writer.team.threads * window.layout.slots})"
        with writer.loop(f"for {turn} in range({window.first}, {stop}, {run})"):
            position = nodes.Position(dtype=INT64, length=length)
            run_start = applied("subtract", position, applied("remainder", position, integer(run)))
            is_turn = applied("equal", run_start, nodes.Given(turn, dtype=INT64), nodes.BOOL)
            transfers.scatter(writer, nodes.Scatter(node.line, node.index, node.value, mask=is_turn))


def _copy(writer: Writer, wanted_name: str, tile: Node) -> str:
    """For a wrapper that works in place."""
    assert tile.length
    return own_items.compute_tile(writer, tile, writer.new_tile(wanted_name, tile.dtype, tile.length))


def sort(writer: Writer, node: nodes.Sort) -> str:
    """Where its results would be transposed to be stored, the wrapper gives them striped instead."""
    window = writer.window(node.length)
    arrays = [_copy(writer, "keys", node.keys)]
    if node.values:
        writer.names[node, "values"] = values = _copy(writer, "values", node.values)
        arrays.append(values)
    options: dict[str, Any] = {"value_dtype": node.values and node.values.dtype, "descending": node.is_descending}
    options["striped"] = writer.knobs[knobs.STORE_ALGORITHM.name] in knobs.TRANSPOSES and writer.layouts.stripe_after(
        node
    )
    try:
        wrapper = writer.wrapper("sort", node.dtype, window.layout.slots, **options)
    except ValueError as error:
        raise ValueError(
            f"this tile cannot be sorted on the chip: {error} Or use cb.ops.sort.\n  {node.place}"
        ) from None
    call = f"{wrapper}({', '.join(arrays)}{_valid(window)}"
    if writer.slab:
        writer.source.add(f"{call}, storage={writer.slab.storage})")
        writer.source.add("cuda.syncthreads()")
    else:
        writer.source.add(f"{call})")
    writer.note_collective()
    return arrays[0]


def reads_array(writer: Writer, node: nodes.TopK) -> bool:
    """Whether a top-k reads its array by itself, which is quicker than to be handed tile after tile."""
    return not writer.team.is_warp and node.source is not None and takes_every_item(node.source)


def prepare_topks(writer: Writer) -> None:
    """Make their wrappers. Those that are handed tiles share a state, which gets its room before any buffer does."""
    steps = [each for each in writer.program.statements() if isinstance(each, nodes.TopK)]
    writer.names |= {(node, "wrapper"): _topk_wrapper(writer, node) for node in steps}
    with_state = [node for node in steps if not writer.team.is_warp and not reads_array(writer, node)]
    sizes = [writer.source.scope[writer.names[node, "wrapper"]].storage_bytes for node in with_state]
    if sizes and max(sizes) > STATIC_SHARED_BYTES:
        raise ValueError(f"a top-k needs {max(sizes):,} bytes of shared memory with these knobs. Pin others.")
    if sizes:
        writer.names["topk state"] = writer.buffers.shared_bytes("topk_state", max(sizes))
        writer.names["first topk"] = writer.names[with_state[0], "wrapper"]


def _topk_wrapper(writer: Writer, node: nodes.TopK) -> str:
    assert node.value.length
    options: dict[str, Any] = {"largest": node.is_largest}
    if not writer.team.is_warp:
        options["k"] = power_of_two(writer.ranges.of(node.count).high)
        options["sorted"] = not writer.knobs.get(knobs.UNSORTED_TOPK)
    if writer.team.blocks > 1:
        options[knobs.CLUSTER.keyword] = writer.team.blocks
    slots = writer.layouts.of(node.value.length).slots
    if reads_array(writer, node):
        slots = min(writer.knobs[knobs.ITEMS.name], max(slots, 4))
    return writer.wrapper("topk", node.value.dtype, slots, **options)


def topk(writer: Writer, node: nodes.TopK) -> Phases:
    tile, source, wrapper = node.value, writer.source, writer.names[node, "wrapper"]
    results = f"{writer.sliced(node.keys)}, {writer.sliced(node.indices)}"
    if node.source and reads_array(writer, node):
        writer.access(Access(node.source.memory, "read"))
        call = f"{wrapper}({writer.sliced(node.source)}, {results})"
    elif writer.team.is_warp:
        yield
        call = f"{wrapper}({writer.value(tile)}, {results}{_valid(writer.window(tile.length))})"
        yield
    else:
        state = writer.names["topk state"]
        if wrapper != writer.names["first topk"]:
            writer.barrier()
        source.add(f"{wrapper}.start({state})")
        yield
        window = writer.window(tile.length)
        source.add(f"{wrapper}.add({state}, {writer.value(tile)}, {window.first}{_valid(window)})")
        yield
        call = f"{wrapper}.finish({state}, {results})"
    for line in (node.keys, node.indices):
        writer.access(Access(line.memory, "write"))
    source.add(call)


def per_thread(writer: Writer, node: nodes.PerThread) -> str:
    window = writer.window(node.length)
    function = node.make(writer.policy(window.layout.slots), node.dtype, **node.options)
    if not hasattr(function, "py_func"):
        raise TypeError(f"{node.make.__name__} must return a device function; got {function!r}.\n  {node.place}")

    def passed(argument: Node | Memory | None) -> str:
        if argument is None:
            return "None"
        if isinstance(argument, Memory):
            writer.access(Access(argument, "write"))
            return argument.name
        return _copy(writer, "items", argument) if argument.length else writer.value(argument)

    writer.needs_all_warps = True
    items, *texts = map(passed, node.arguments)
    name = writer.source.refer_to(node.make.__name__, function)
    writer.source.add(f"{name}({', '.join([items, window.valid, *texts])})")
    return items


def atomic(writer: Writer, node: nodes.Atomic, *, is_used: bool) -> str:
    """The other threads get the old value from a sum, to which they add nothing."""
    line, source = node.line, writer.source
    index = writer.value(applied("add", line.start, applied("multiply", node.index, line.step)))
    call = f"cuda.atomic.{node.function}({', '.join([writer.array(line), index, *map(writer.value, node.operands)])})"
    old = source.assign("old", f"np.{node.dtype.name}(0)")
    writer.access(Access(line.memory, "write", "leader"))
    with source.block("if is_leader"):
        source.add(f"{old} = np.{node.dtype.name}({call})")
    return across_team(writer, "+", node.dtype, old) if is_used else old
