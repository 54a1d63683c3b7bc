"""Finds room for the buffers of a program: in shared memory, or else in a temporary array of the call."""

from typing import NamedTuple

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import STATIC_SHARED_BYTES
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.primitives.tile.graph.families import depends_on_data
from coopbench.primitives.tile.graph.nodes import Memory
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.graph.ranges import Ranges
from coopbench.primitives.tile.knobs import Team
from coopbench.primitives.tile.survey import largest_array, rounded_size

from .source import Source, carrier

# The rest of a block's static shared memory is left to the scratch of its reductions and scans.
_SHARED_BYTES = STATIC_SHARED_BYTES * 3 // 4
# Where lengths depend on data, the programs' buffers get this many times the items of the largest array, or else
# `_LEAST_ROOM` items, between them.
_ROOM_FACTOR = 4
_LEAST_ROOM = 1 << 26


class Temporary(NamedTuple):
    """A parameter of the lowered kernel, with a row for each program."""

    name: str
    item: ItemType
    width: Size


class Buffers:
    def __init__(self, source: Source, program: Program, team: Team, ranges: Ranges) -> None:
        self._source = source
        self._program = program
        self._team = team
        self._ranges = ranges
        self.used_shared_bytes = 0
        self._staged_sizes: set[int] = set()
        #: For each buffer, the text of its capacity if it may be too short, and otherwise None.
        self._limits: dict[Memory, str | None] = {}
        #: The items that each buffer in shared memory has room for.
        self.shared_widths: dict[Memory, int] = {}
        self.temporaries: list[Temporary] = []

    def shared_bytes(self, name: str, count: int) -> str:
        """An array that a whole block has."""
        self.used_shared_bytes += count
        return self._source.declare(name, f"cuda.shared.array({count}, np.uint8)")

    def find_room_to_stage(self, count: int) -> bool:
        """The staged loads and stores that take so many bytes all share them."""
        if count not in self._staged_sizes and self.used_shared_bytes + count <= _SHARED_BYTES:
            self._staged_sizes.add(count)
            self.used_shared_bytes += count
        return count in self._staged_sizes

    def declare(self, memory: Memory) -> str | None:
        """Gives the buffer's capacity, if the kernel has to check that it is enough."""
        if memory not in self._limits:
            self._limits[memory] = self._declare(memory)
        return self._limits[memory]

    def _declare(self, memory: Memory) -> str | None:
        assert memory.length
        source, team = self._source, self._team
        longest = self._ranges.of(memory.length).high
        bytes_per_item = team.per_block * memory.dtype.itemsize
        if team.blocks == 1 and longest * bytes_per_item <= _SHARED_BYTES:
            width = int(_whole_vectors(rounded_size(longest), memory))
            if self.used_shared_bytes + width * bytes_per_item <= _SHARED_BYTES:
                self.used_shared_bytes += width * bytes_per_item
                self.shared_widths[memory] = width
                shape, own = ((team.per_block, width), "[team]") if team.per_block > 1 else (width, "")
                array = f"cuda.shared.array({shape}, {source.dtype(memory.dtype)}, alignment=16)"
                source.head.append(f"{memory.name} = {array}{own}")
                return None
        room = maximum(_ROOM_FACTOR * largest_array(self._program), _LEAST_ROOM) // self._program.program_count
        is_cut = depends_on_data(memory.length) and bool(longest > room)
        name = source.names.new(f"{memory.name}_rows")
        self.temporaries.append(
            Temporary(name, carrier(memory.dtype), _whole_vectors(room if is_cut else longest, memory))
        )
        source.head.append(f"{memory.name} = {name}[(program_2 * programs_1 + program_1) * programs_0 + program_0]")
        return f"{name}.shape[1]" if is_cut else None


def _whole_vectors(count: Size, memory: Memory) -> Size:
    """Rounded up, so that each program's buffer is aligned for the widest access."""
    size = memory.dtype.itemsize
    multiple = max(VECTOR_BYTES // (size & -size), 1)
    return ceil_div(maximum(count, 1), multiple) * multiple
