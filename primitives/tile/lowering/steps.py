"""What each thread does with its own items, as one call in the lowered kernel.

A step is C++ that the linker inlines, and the same in NumPy for the simulator. Numba's own arithmetic would not do:
it widens float32 and int32, and lacks the half types.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.build.calls import CppCall, Parameter
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.tile.graph import evaluation, nodes
from coopbench.primitives.tile.graph.alignment import is_axis_dense
from coopbench.primitives.tile.graph.nodes import INT64, Line, Node
from coopbench.primitives.tile.knobs import SKIPPED_TOGETHER, SKIPS_SPARE, Team
from coopbench.primitives.wrappers.simulation import positions_in_runs

from .cpp import NAMESPACE, Expressions
from .layouts import Layout
from .source import carrier
from .writer import Window, Writer

# On the simulator the spare slots get this byte, so that a step which fails to leave them out goes wrong.
_JUNK = 0x7B


class Address(NamedTuple):
    """A line, by the names of a step's parameters. `first` and `stride` are C++, in bytes."""

    array: str
    start: str
    step: str
    dtype: DType
    first: str
    stride: str


@dataclass(eq=False, repr=False)
class OwnValue(Node):
    """A tile whose items are equal within each thread, which has that value in a local `array` of one item."""

    array: str


class Simulated:
    """One call of a step on the simulator. A tile is the 1-D array of its valid items in the window."""

    def __init__(self, step: "Step", team: Team, arguments: Mapping[str, Any]) -> None:
        self.arguments = arguments
        self._known = {node: self._seen(name, node.dtype)[0, 0] for node, name in step.scalars.items()}
        if step.window:
            positions, self.is_valid = self._slot_positions(step.window.layout, team)
            self.positions = positions[self.is_valid] + self.number("first")
            self._known |= dict.fromkeys(step.positions, self.positions)
            for node, (name, repeats) in step.tiles.items():
                self._known[node] = self._seen(name, node.dtype).repeat(repeats, axis=1)[self.is_valid]

    def _slot_positions(self, layout: Layout, team: Team) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each slot's place in the window, and whether it is valid."""
        threads, across = team.threads, WARP if team.is_elastic else team.threads
        first_ones = positions_in_runs((across, layout.slots), layout.run)
        positions = np.concatenate([first_ones + start * layout.slots for start in range(0, threads, across)])
        count = min(max(self.number("count"), 0), positions.size)
        if layout.anchor is None:
            return positions, positions < count
        head, rank = min(self.number("head"), count), np.arange(threads)
        in_runs = (count - head) // layout.run * layout.run
        at_edges = np.where(rank < head, rank, rank + in_runs)
        return np.column_stack([head + positions, at_edges]), np.column_stack([positions < in_runs, at_edges < count])

    def _seen(self, name: str, dtype: DType) -> NDArray[Any]:
        return np.asarray(self.arguments[name]).view(dtype)

    def number(self, name: str) -> int:
        """A parameter, or a literal that stands in for one. A step that has no `first` or `head` has 0 for it."""
        if name in self.arguments:
            return int(self.arguments[name][0, 0])
        return 0 if name in ("first", "head") else int(name)

    def value(self, node: Node) -> Any:
        return evaluation.evaluate(node, self._known)

    def items(self, node: Node) -> NDArray[Any]:
        return np.broadcast_to(self.value(node), self.positions.shape)

    def fill(self, name: str, values: NDArray[Any]) -> None:
        slots = self._seen(name, values.dtype)
        slots.view(np.uint8)[:] = 1 if values.dtype.kind == "b" else _JUNK
        slots[self.is_valid] = values

    def memory(self, address: Address, indices: Any) -> tuple[NDArray[Any], Any]:
        """The array that a line lies in, and the places there of some of its items."""
        array = self._seen(address.array, address.dtype)
        places = self.number(address.start) + self.number(address.step) * np.asarray(indices)
        if np.any((places < 0) | (places >= len(array))):
            raise IndexError(f"a lowered tile kernel reaches beyond an array of {len(array)} items.")
        return array, places

    def vectors(self, address: Address, items: int) -> tuple[NDArray[Any], Any]:
        """`memory`, for the window's items. As on a GPU, each vector of so many must be aligned."""
        array, places = self.memory(address, self.positions)
        first = array.ctypes.data // array.itemsize + self.number(address.start) + self.number("head")
        if len(places) and first % items:
            raise IndexError(f"a lowered tile kernel moves {items} items at once, at an address that is not aligned.")
        return array, places


class Step:
    """Collects the parameters and the C++ of one step. With no `window`, it computes only scalars.

    `computed` is the tile that it is to put in a local array, if any.

    Attributes:
        scalars: The parameter of each scalar that it is given.
        tiles: The parameter of each tile that it is given, and for how many slots each item of that stands.
        staging_bytes: The shared memory that it moves items through.
    """

    def __init__(self, writer: Writer, window: Window | None, computed: Node | None = None) -> None:
        self._computed = computed
        self._writer = writer
        self.window = window
        self._parameters: dict[str, tuple[Parameter, str]] = {}
        self.expressions = Expressions(self._leaf, writer.ranges)
        self.scalars: dict[Node, str] = {}
        self.tiles: dict[Node, tuple[str, int]] = {}
        self.positions: list[Node] = []
        self.staging_bytes = 0

    def parameter(
        self,
        name: str,
        kind: Literal["items", "span", "scalar"],
        dtype: DType,
        text: str,
        length: int = 1,
        *,
        writes: bool = False,
    ) -> str:
        """`text` is the argument in the kernel's call."""
        self._parameters[name] = Parameter(name, kind, carrier(dtype), parse_dtype(dtype).cpp, length, writes), text
        return name

    def output(self, text: str, dtype: DType, length: int | None = None) -> str:
        assert self.window
        return self.parameter("out", "items", dtype, text, length or self.window.layout.all_slots, writes=True)

    def _leaf(self, node: Node) -> str | None:
        if isinstance(node, nodes.Position):
            self.positions.append(node)
            return f"{self.first()} + slots.position(i)"
        is_kept = node in self._writer.layouts.kept and node is not self._computed
        if isinstance(node, nodes.Apply) and not (is_kept or node in self._writer.names or node in self.tiles):
            return None
        if node.length is None:
            name = self.scalars[node] = f"scalar{len(self.scalars)}"
            return f"{self.parameter(name, 'scalar', node.dtype, self._writer.value(node))}[0]"
        if node not in self.tiles:
            assert self.window
            if isinstance(node, OwnValue):
                self.give(node, node.array, repeats=self.window.layout.all_slots)
            else:
                self.give(node, self._writer.value(node))
        name, repeats = self.tiles[node]
        is_unpacked = self._parameters[name][1] in self._writer.unpacked
        return f"{name}[i / {repeats}]" if is_unpacked else f"tile::item({name}, i / {repeats})"

    def give(self, node: Node, text: str, repeats: int = 1) -> None:
        """Pass a local array for a tile. Each of its items stands for so many of the window's slots."""
        assert self.window
        self.tiles[node] = name, _ = f"tile{len(self.tiles)}", repeats
        self.parameter(name, "items", node.dtype, text, self.window.layout.all_slots // repeats)

    def first(self) -> str:
        """The C++ for where the window starts."""
        if not self.window or self.window.first == "0":
            return "0ll"
        return f"{self.parameter('first', 'scalar', INT64, self.window.first)}[0]"

    def address(self, line: Line, *, writes: bool) -> Address:
        def number(name: str, node: Node) -> tuple[str, str]:
            if isinstance(node, nodes.Constant):
                return str(node.value), f"{node.value}ll"
            return self.parameter(name, "scalar", INT64, self._writer.value(node)), f"{name}[0]"

        dtype = line.memory.dtype
        array = self.parameter("array", "span", dtype, self._writer.array(line), writes=writes)
        (start, start_cpp), (step, step_cpp) = number("start", line.start), number("step", line.step)
        unit = f"{dtype.itemsize}ll" if is_axis_dense(line) else "array.stride"
        is_global = line.memory.view and not self._writer.slab
        data = "tile::in_global(array.data)" if is_global else "reinterpret_cast<char*>(array.data)"
        first = f"({data} + {start_cpp} * {unit})"
        return Address(array, start, step, dtype, first, f"({step_cpp} * {unit})")

    def for_each(self, statement: str, *, only_valid: bool = False) -> str:
        """A loop over the slots `i`, after all the nodes that it uses have been named."""
        if self.window is None:
            return statement
        guard = "if (slots.has(i)) " if only_valid or self.expressions.may_fail else ""
        body = "\n".join([*self.expressions.each, statement])
        each = f"{guard}{{\n{body}\n}}"
        # The wrappers that take an ordered tile read its spare slots too.
        if not self._writer.knobs.get(SKIPS_SPARE) or self.window.layout.run == self.window.layout.slots:
            return f"#pragma unroll\nfor (int i = 0; i < slots.COUNT; ++i) {each}"
        group = max(self.window.layout.run, SKIPPED_TOGETHER)
        skip = f"if (i > 0 && i % {group} == 0 && !slots.has(i)) break;"
        edge = f"\n{{ constexpr int i = slots.IN_RUNS; {each} }}" if self.window.head else ""
        return f"#pragma unroll\nfor (int i = 0; i < slots.IN_RUNS; ++i) {{\n{skip}\n{each}\n}}{edge}"

    def call(self, name: str, body: str, in_numpy: Callable[[Simulated], Any], result: DType | None = None) -> str:
        """The text of the step's call."""
        lines = [*self.expressions.once, body]
        if window := self.window:
            self.parameter("count", "scalar", INT64, window.valid)
            shape = window.layout.slots, window.layout.run, window.granule, window.sure
            team = self._writer.team
            # The next block of a cluster goes on where this one's launched threads end.
            threads = "blockDim.x" if team.is_elastic and team.blocks > 1 else "B"
            count = "count[0]" if window.fits else f"coopbench::clamp(count[0], {threads} * {window.layout.slots})"
            across, rank = "B", "tid"
            if team.is_elastic:
                across, rank = str(WARP), f"tile::first_run<{window.layout.slots // window.layout.run}>(tid)"
            if window.head:
                head = self.parameter("head", "scalar", INT64, window.head)
                slots = f"SkewedWindow<{across}, {shape[0]}, {shape[1]}> slots({rank}, {count}, {head}[0])"
            else:
                slots = f"Window<{across}, {', '.join(map(str, shape))}> slots({rank}, {count})"
            lines.insert(0, f"const tile::{slots};")
        parameters, texts = zip(*self._parameters.values(), strict=True) if self._parameters else ((), ())
        aliases = "\n".join([NAMESPACE, *self.expressions.definitions.values()])
        returned, body = result and carrier(result), "\n".join(lines)
        call = CppCall(parameters, aliases, body, returned, "cub::NullType", staging_bytes=self.staging_bytes)
        simulate = functools.partial(_simulate, self, self._writer.team, in_numpy, result)
        return f"{self._writer.step(name, call, simulate)}({', '.join(texts)})"


def _simulate(
    step: Step, team: Team, in_numpy: Callable[[Simulated], Any], result: DType | None, arguments: Mapping[str, Any]
) -> Any:
    found = in_numpy(Simulated(step, team, arguments))
    return None if result is None else np.asarray(found, result).view(carrier(result).numpy)
