"""A real call of a tile kernel as a workload. All that the tuner needs follows from the call's program."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.families import depends_on_data
from coopbench.primitives.tile.graph.program import Program
from coopbench.results.entries import Problem
from coopbench.results.policy import Policy

from .workload import Workload, module_name


@dataclass(frozen=True, kw_only=True)
class TileWorkload(Workload):
    """
    Attributes:
        arguments: The call's, without their data. Among them, Python's bools and integers are themselves.
        key: That of the call's winner.
        look_up: Takes a target and `uses_winners`, and gives the policy that the call would get.
    """

    function: FunctionType
    tile_program: Program
    arguments: Mapping[str, Any]
    key: Problem
    look_up: Callable[..., Policy]

    def problem(self, dtype: ItemType, size: int | None) -> Problem:
        return self.key

    @property
    def module(self) -> str | None:
        return module_name(self.function)

    @property
    def call_details(self) -> tuple[Any, ...]:
        python_numbers = [name for name, each in self.arguments.items() if type(each) in (bool, int)]
        return self.tile_program.grid, sorted(self.tile_program.overlaps.items()), python_numbers

    @property
    def unread_slots(self) -> Collection[int]:
        statements = list(self.tile_program.statements())
        read = [line.memory for each in statements for line in nodes.lines_read(each)]
        for each in statements:
            if is_atomic(each) or isinstance(each, nodes.PerThread):
                read += nodes.memories_written(each)
        return self.written_slots - {memory.argument for memory in read}

    @property
    def written_slots(self) -> set[int]:
        return {memory.argument for memory in self.tile_program.written() if memory.view}

    @property
    def has_chunks(self) -> bool:
        return self.tile_program.chunk in nodes.sources(*self.tile_program.statements())

    @property
    def loads_ragged_rows(self) -> bool:
        """Whether data decides how much of an array a program reads, so that made-up data would give other work."""
        lines = [line for each in self.tile_program.statements() for line in nodes.lines_read(each)]
        return any(line.memory.view and depends_on_data(line.length) for line in lines)

    @property
    def sees_order_of_atomics(self) -> bool:
        """Whether a program can tell which others have made their atomic updates before it."""
        statements = list(self.tile_program.statements())
        used = {source for node in nodes.sources(*statements) for source in node.inputs}
        read = {line.memory for each in statements for line in nodes.lines_read(each)}
        return any(
            each in used
            or getattr(each, "function", None) in ("exch", "cas")
            or any(memory.view and memory in read for memory in nodes.memories_written(each))
            for each in filter(is_atomic, statements)
        )

    @property
    def advice_on_varying(self) -> str:
        cause = "which programs run first: they may write to the same items, or read what others write"
        if self.sees_order_of_atomics:
            cause = "the order in which its programs make their atomic updates"
        return (
            f"Its answer depends on {cause}. Make it independent of that, or give tile.jit a wider rtol= or atol= for "
            "that output by name, or choose its knobs with pin=."
        )


def is_atomic(statement: nodes.Statement) -> bool:
    return isinstance(statement, nodes.Atomic) or (isinstance(statement, nodes.Scatter) and statement.mode == "add")
