"""Carries what is known of variables and tiles from each block of a kernel's IR to the next, and around its loops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .control_flow import ControlFlow
from .padding import depend_on_position, joined, slot_of_result
from .values import FROM_VARIABLE, Guard, Op, Padding, Path, Slot, Source, Value, shared_by, sources_of, trip_count


@dataclass
class Bindings:
    """The variables, and the padding of each local array that has been written, at one point of the kernel."""

    variables: dict[str, Value] = field(default_factory=dict)
    tiles: dict[Path, Padding] = field(default_factory=dict)


class Place(NamedTuple):
    """The block of the IR that is being read. `conditions` are those of the branches that decide whether it runs."""

    guards: tuple[Guard, ...]
    conditions: Sequence[Value]
    is_in_loop: bool


class FlowState:
    """A loop's first pass takes nothing to change in it. Each pass tells the next what did."""

    def __init__(self, blocks: Mapping[int, Any]) -> None:
        self._flow = ControlFlow(blocks)
        # By a loop's first block, what its body hands back to it.
        self._carried: dict[int, dict[str, Value]] = {}
        self._carried_tiles: dict[int, dict[Path, Padding]] = {}
        self._conditions: dict[int, Value] = {}
        self._entries: dict[int, dict[str, Value]] = {}
        self._exits: dict[tuple[int, int], Bindings] = {}

    def assumptions(self) -> object:
        """What the next pass will start from. It is the last if it ends with the same."""
        carried = {
            (label, name): (value.shared_by, bool(value.struct))
            for label, values in self._carried.items()
            for name, value in values.items()
        }
        conditions = {label: (value.shared_by, bool(value.slot)) for label, value in self._conditions.items()}
        return carried, dict(self._carried_tiles), conditions

    def one_pass(self) -> Iterator[tuple[int, Bindings, Place]]:
        """Each block that can run, with the state at its start. Call `leave` once that state is the one at its end."""
        self._entries = {}
        self._exits = {}
        for label in self._flow.order:
            if state := self._enter(label):
                self._entries[label] = dict(state.variables)
                yield label, state, self._place_of(label)
        for label in self._entries:
            self._close_loop(label)

    def leave(self, label: int, state: Bindings, condition: Value | None) -> None:
        """`condition` is that of the block's branch, if it ends with one."""
        targets = self._flow.successors[label]
        if condition:
            self._conditions[label] = condition
            if type(condition.constant) in (bool, int):
                targets = targets[:1] if condition.constant else targets[1:]
        for target in targets:
            self._exits[label, target] = state
        for target in targets:
            if self._flow.is_back_edge(label, target):
                self._skip_entry_to_exit(target)

    def _place_of(self, label: int) -> Place:
        known = self._conditions
        guards = tuple(Guard(known[each], outcome) for each, outcome in self._flow.entrances[label] if each in known)
        conditions = [known[each] for each in sorted(self._flow.deciders[label]) if each in known]
        return Place(guards, conditions, self._flow.is_in_loop(label))

    def _enter(self, label: int) -> Bindings | None:
        """None if only a branch on a constant would lead to the block."""
        if label == self._flow.order[0]:
            return Bindings()
        sources = [source for source in self._flow.predecessors[label] if (source, label) in self._exits]
        if not sources:
            return None
        states = [self._exits[source, label] for source in sources]
        tiles = [*(state.tiles for state in states), self._carried_tiles.get(label, {})]
        state = Bindings(dict(states[0].variables), _joined_tiles(tiles))
        if len(states) > 1:
            # The branches that are settled here decide which of a variable's values it has.
            deciders = {each for source in sources for each in (source, *self._flow.deciders[source])}
            settled = sorted((deciders - self._flow.deciders[label]) & self._conditions.keys())
            conditions = [self._conditions[each] for each in settled]
            paths = [self._guards_of_edge(source, label) for source in sources]
            for name in {name for each in states for name in each.variables}:
                values = [each.variables.get(name) for each in states]
                choices = list(dict.fromkeys(filter(None, values)))
                state.variables[name] = value = choices[0] if len(choices) == 1 else _one_of(choices, conditions)
                if len(choices) > 1 and all(values):
                    value.choices = tuple(zip(filter(None, values), paths, strict=True))
                    value.sources |= sources_of(conditions) - {Source.MEMORY}
        state.variables |= self._carried.get(label, {})
        return state

    def _guards_of_edge(self, source: int, target: int) -> tuple[Guard, ...]:
        """Those beyond the target's own."""
        entrances = [each for each in self._flow.entrances[source] if each not in self._flow.entrances[target]]
        if len(targets := self._flow.successors[source]) == 2:
            entrances.append((source, target == targets[0]))
        return tuple(Guard(self._conditions[each], outcome) for each, outcome in entrances)

    def _skip_entry_to_exit(self, header: int) -> None:
        """A loop over a tile's slots runs at least once, so it leaves the tiles as its body does."""
        condition = self._conditions.get(header)
        if condition and condition.op is Op.HAS_NEXT and trip_count(condition.parts[0]):
            edge = header, self._flow.successors[header][1]
            tiles = _joined_tiles([state.tiles for _, state in self._back_edges(header)])
            self._exits[edge] = replace(self._exits[edge], tiles=tiles)

    def _back_edges(self, header: int) -> list[tuple[int, Bindings]]:
        sources = (each for each in self._flow.predecessors[header] if self._flow.is_back_edge(each, header))
        return [(source, self._exits[source, header]) for source in sources if (source, header) in self._exits]

    def _close_loop(self, header: int) -> None:
        if not (back_edges := self._back_edges(header)):
            return
        self._carried_tiles[header] = _joined_tiles([state.tiles for _, state in back_edges])
        carried = self._carried.setdefault(header, {})
        entry = self._entries[header]
        sources = [each for each in self._flow.predecessors[header] if (each, header) in self._exits]
        conditions = self._place_of(back_edges[0][0]).conditions
        for name in {name for _, state in back_edges for name in state.variables}:
            states = [self._exits[source, header].variables for source in sources]
            choices = list(dict.fromkeys(each[name] for each in states if name in each))
            is_carried = choices != [entry[name]] if name in entry else not name.startswith("$")
            if is_carried:
                carried[name] = replace(_one_of(choices, conditions), op=Op.CARRIED, sources=FROM_VARIABLE, slot=None)


def _one_of(choices: Sequence[Value], conditions: Sequence[Value]) -> Value:
    """A variable that the branches on these conditions give different values."""
    slot = slot_of_result(None, [*choices, *conditions])
    if slot and depend_on_position(conditions):
        slot = Slot(Padding(), slot.index)
    members = (each.parts if each.op in (Op.UNKNOWN, Op.CARRIED, Op.TUPLE) else [each] for each in choices)
    arrays = [each for some in members for each in some if each.root.op is Op.ARGUMENT or each.is_local_array]
    struct = next((each.struct for each in choices if each.struct), None)
    threads = shared_by([*choices, *conditions])
    return Value(Op.UNKNOWN, tuple(dict.fromkeys(arrays)), threads, sources_of(choices) | FROM_VARIABLE, slot, struct)


def _joined_tiles(states: Sequence[dict[Path, Padding]]) -> dict[Path, Padding]:
    paths = {path for tiles in states for path in tiles}
    return {path: joined([tiles[path] for tiles in states if path in tiles]) for path in paths}
