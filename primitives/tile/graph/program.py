"""A whole graph: what each program of one call does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from coopbench.primitives.runtime.plan import Argument
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.tile.names import Names

from . import nodes
from .nodes import ChunkLength, Memory, Node, Statement

#: The pairs of a call's arrays that share memory, by their numbers, the lower first. They are the "same" item for item,
#: or else "tangled".
Overlaps = Mapping[tuple[int, int], Literal["same", "tangled"]]


@dataclass(eq=False)
class Program:
    """
    Attributes:
        arguments: Those of the lowered kernel, by its names for them.
        grid: The count of programs along each axis.
    """

    name: str
    body: list[Statement]
    arguments: dict[str, Argument]
    names: Names
    overlaps: Overlaps
    grid: tuple[Size, Size, Size]
    chunk: ChunkLength

    @property
    def program_count(self) -> Size:
        x, y, z = self.grid
        return x * y * z

    def statements(self) -> Iterator[Statement]:
        return nodes.all_statements(self.body)

    def written(self) -> list[Memory]:
        return [memory for statement in self.statements() for memory in nodes.memories_written(statement)]

    def may_write(self, memory: Memory) -> bool:
        return any(may_overlap(memory, each, self.overlaps) for each in self.written())


def may_overlap(first: Memory, second: Memory, overlaps: Overlaps) -> bool:
    if first.view is None or second.view is None:
        return first is second
    return first.argument == second.argument or _pair(first, second) in overlaps


def is_same_memory(first: Memory, second: Memory, overlaps: Overlaps) -> bool:
    """Whether equal indices give the same bytes."""
    if first is second:
        return True
    if first.view is None or second.view is None or overlaps.get(_pair(first, second)) != "same":
        return False
    return (first.view.offset, first.dtype.itemsize) == (second.view.offset, second.dtype.itemsize)


def _pair(first: Memory, second: Memory) -> tuple[int, int]:
    return min(first.argument, second.argument), max(first.argument, second.argument)


def remove_dead_statements(body: list[Statement], results: Sequence[Node] = ()) -> None:
    """Keep what the `results` need, and what has an effect beyond the program's own variables and buffers."""
    statements = list(nodes.all_statements(body))
    live: set[Node] = set()
    needed: Sequence[Node] = [*results, *filter(_has_effect, statements)]
    while needed:
        live.update(nodes.sources(*needed))
        read = {line.memory for node in live for line in nodes.lines_read(node)}
        needed = [each for each in statements if each not in live and _changes(each, live, read)]
    for block in [body, *(inner for statement in statements for inner in nodes.blocks_of(statement))]:
        block[:] = [statement for statement in block if statement in live]


def _changes(statement: Statement, variables: set[Node], memories: set[Memory]) -> bool:
    if isinstance(statement, nodes.Assign):
        return statement.variable in variables
    return not memories.isdisjoint(nodes.memories_written(statement))


def _has_effect(statement: Statement) -> bool:
    if isinstance(statement, nodes.Check | nodes.Print | nodes.Prefetch | nodes.If | nodes.Loop | nodes.Jump):
        return True
    return any(memory.view for memory in nodes.memories_written(statement))
