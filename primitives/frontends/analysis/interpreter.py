"""Goes through a kernel's IR with no arguments, and notes its wrapper calls and how it reaches into its arrays."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from coopbench.primitives.frontends.protocol import Collective

from . import expressions, mistakes
from .findings import Access, BufferFill, Findings, WrapperCall
from .flow_state import Bindings, FlowState, Place
from .inlining import InlinedKernel, SourceSite, node_kind, source_name
from .padding import accumulated_padding, depend_on_position, slot_of_result
from .values import (
    FROM_VARIABLE,
    WHOLE_BLOCK,
    Op,
    Padding,
    Path,
    Slot,
    Source,
    Value,
    constant,
    derived,
    shared_by,
    sources_of,
    trip_count,
)

_ANYTHING = Value(Op.UNKNOWN, shared_by=1, sources=frozenset({Source.CALL}))
# Each pass can only learn that more values vary. Kernels need three to five.
_MAX_PASSES = 32


class Interpreter:
    _findings: Findings
    _state: Bindings
    _place: Place

    def __init__(self, kernel: InlinedKernel) -> None:
        self._kernel = kernel
        statements = [statement for block in kernel.blocks.values() for statement in block.body]
        self._read_names = {
            variable.name
            for statement in statements
            for variable in statement.list_vars()
            if variable is not getattr(statement, "target", None)
        }
        # The local arrays that go where it cannot follow, in this pass or an earlier one.
        self._untracked_tiles: set[Path] = set()

    def run(self) -> Findings:
        flow = FlowState(self._kernel.blocks)
        for _ in range(_MAX_PASSES):
            assumed = flow.assumptions(), len(self._untracked_tiles)
            self._run_pass(flow)
            if (flow.assumptions(), len(self._untracked_tiles)) == assumed:
                break
        return self._findings

    def _run_pass(self, flow: FlowState) -> None:
        self._findings = Findings(self._kernel.callees)
        for label, state, place in flow.one_pass():
            self._state = state
            self._place = place
            *statements, last = self._kernel.blocks[label].body
            for statement in statements:
                self._execute(statement)
            flow.leave(label, state, self._value(last.cond) if node_kind(last) == "Branch" else None)

    def _lose_track(self, values: Iterable[Value]) -> None:
        """For values that go where the analysis cannot follow. Any array among them may be read or written there."""
        for value in values:
            if value.op in (Op.TUPLE, Op.UNKNOWN, Op.CARRIED):
                self._lose_track(value.parts)
            elif value.root.op is Op.ARGUMENT:
                self._findings.lost_arrays.append(value)
            elif value.is_local_array:
                self._untracked_tiles.add(value.root.parts[0])

    def _use_as_array(self, value: Value) -> None:
        if value.root.op in (Op.UNKNOWN, Op.CARRIED):
            self._lose_track([value.root])

    # Statements

    def _execute(self, statement: Any) -> None:
        site = self._kernel.sites.get(id(statement))
        match node_kind(statement):
            case "Assign":
                value = self._state.variables[statement.target.name] = self._value(statement.value, statement, site)
                if site and value.struct and node_kind(statement.value) != "call" and self._place.is_in_loop:
                    self._findings.struct_copies[site.path] = value.struct
            case "SetItem":
                self._write(self._value(statement.target), self._value(statement.index), self._value(statement.value))
            case "SetAttr":
                self._write(self._value(statement.target), constant(statement.attr), self._value(statement.value))

    def _value(self, node: Any, statement: Any = None, site: SourceSite | None = None) -> Value:
        value = self._value
        match node_kind(node):
            case "Var":
                return self._state.variables.get(node.name, _ANYTHING)
            case "Arg":
                return Value(Op.ARGUMENT, (node.index,))
            case "Const" | "Global" | "FreeVar":
                return expressions.of_object(node.value)
            case "cast" | "exhaust_iter" | "getiter":
                return value(node.value)
            case "getattr":
                return expressions.attribute(value(node.value), node.attr)
            case "getitem":
                return self._read(value(node.value), value(node.index))
            case "static_getitem":
                return self._read(value(node.value), constant(node.index))
            case "build_tuple":
                return derived(Op.TUPLE, *map(value, node.items))
            case "unary":
                return expressions.applied(node.fn, value(node.value))
            case "binop" | "inplace_binop":
                function = node.fn if node.op == "binop" else node.immutable_fn
                return self._noting_arithmetic(expressions.applied(function, value(node.lhs), value(node.rhs)))
            case "iternext":
                return self._next_of(value(node.value))
            case "pair_first" | "pair_second":
                return expressions.item(value(node.value), constant(int(node.op == "pair_second")))
            case "call" if site:
                return self._call(statement, site)
        self._lose_track(map(value, node.list_vars() if hasattr(node, "list_vars") else ()))
        return _ANYTHING

    def _next_of(self, iterable: Value) -> Value:
        """The loop's variable, and whether there is one."""
        if iterable.op is not Op.RANGE:
            self._lose_track([iterable])
            unknown = Value(Op.CARRIED, (), iterable.shared_by, FROM_VARIABLE)
            return derived(Op.TUPLE, unknown, unknown)
        start, _, step = iterable.parts
        loop = derived(Op.LOOP, iterable)
        loop.sources = sources_of([start, step]) | {loop}
        return derived(Op.TUPLE, loop, derived(Op.HAS_NEXT, loop))

    def _noting_arithmetic(self, value: Value) -> Value:
        if value.op is Op.APPLY and not depend_on_position(self._place.conditions):
            for padding in accumulated_padding(value.parts[0], value.parts[1:]):
                self._findings.accumulated_tiles |= padding.loaded_into
        if value.op is Op.APPLY and value.parts[0] is operator.sub and type(value.parts[1].constant) is int:
            self._findings.minuends.add(value.parts[1].constant)
        return value

    def _read(self, owner: Value, index: Value) -> Value:
        self._use_as_array(owner)
        if owner.op is Op.LOCAL_ARRAY:
            self._findings.read_arrays.add(owner.parts[0])
            padding = self._padding_of(owner) if _visits_every_slot(index, owner) else Padding()
            return replace(expressions.item(owner, index), shared_by=1, slot=Slot(padding, index))
        value = expressions.item(owner, index)
        if value.op is Op.INDEX and value.root.op is Op.ARGUMENT:
            self._findings.accesses.append(Access(value, self._place.guards, is_write=False))
        return value

    def _write(self, owner: Value, index: Value, value: Value) -> None:
        self._use_as_array(owner)
        if owner.root.op is Op.ARGUMENT:
            self._findings.accesses.append(Access(expressions.item(owner, index), self._place.guards, is_write=True))
        if owner.op in (Op.LOCAL_ARRAY, Op.SHARED_ARRAY) and index.op is Op.LOOP and trip_count(index) is None:
            self._findings.buffer_fills.append(BufferFill(owner.parts[-1], index, self._place.guards))
        if (tile := owner.root).op is not Op.LOCAL_ARRAY:
            return
        is_field = isinstance(index.constant, str)
        if owner is not tile:
            index = owner.slot.index if is_field and owner.slot else _ANYTHING
        slot = slot_of_result(float, [value]) or slot_of_result(None, self._place.conditions)
        if not _visits_every_slot(index, tile) or depend_on_position(self._place.conditions):
            padding = Padding()
        elif slot and slot.index is index:
            padding = slot.padding
        else:
            # A struct's other fields may have come from a tile.
            padding = self._padding_of(tile) if is_field else Padding()
        self._state.tiles[tile.parts[0]] = padding._replace(is_zero=padding.is_zero and not is_field)

    def _padding_of(self, tile: Value) -> Padding:
        is_tracked = tile.op is Op.LOCAL_ARRAY and tile.parts[0] not in self._untracked_tiles
        return self._state.tiles.get(tile.parts[0], Padding()) if is_tracked else Padding()

    # Calls

    def _call(self, statement: Any, site: SourceSite) -> Value:
        call = statement.value
        callee = self._value(call.func)
        operands = [*map(self._value, call.args)]
        keywords = {name: self._value(variable) for name, variable in call.kws}
        mistakes.check_callee(callee.constant, site)
        if isinstance(callee.constant, Collective) and not call.vararg:
            return self._wrapper_call(callee.constant, statement, site)
        if callee.op is Op.CUDA and callee.parts[0] == "local.array":
            return Value(Op.LOCAL_ARRAY, (site.path, keywords.get("shape") or operands[0]))
        if callee.op is Op.CUDA and callee.parts[0] == "shared.array":
            self._findings.has_shared_arrays = True
            return Value(Op.SHARED_ARRAY, (keywords.get("shape") or operands[0],))
        if result := expressions.builtin_call(callee, operands):
            return self._noting_arithmetic(result)
        owner = callee.parts[0] if callee.op is Op.ATTRIBUTE else callee
        operands += [owner, *keywords.values(), *([self._value(call.vararg)] if call.vararg else [])]
        self._lose_track(operands)
        threads = shared_by(operands)
        if callee.op is Op.CUDA:
            threads = expressions.cuda_result_shared_by(callee.parts[0])
        slot = slot_of_result(None, operands)
        return Value(Op.UNKNOWN, (), threads, sources_of(operands) | {Source.CALL}, slot)

    def _wrapper_call(self, wrapper: Collective, statement: Any, site: SourceSite) -> Value:
        try:
            variables = wrapper._signature.bind(*statement.value.args, **dict(statement.value.kws)).arguments
        except TypeError:
            # The compiler will say what the wrapper takes.
            return _ANYTHING
        given = {name: value for name, each in variables.items() if not (value := self._value(each)).is_none}
        mistakes.check_arguments(wrapper, given, site)
        for value in given.values():
            self._use_as_array(value)
        traits = wrapper._traits
        tile_name = next((name for name in ("items", "keys") if name in variables), None)
        tile = given.get(tile_name or "", _ANYTHING)
        call = WrapperCall(
            site=site,
            wrapper=wrapper,
            traits=traits,
            arguments=given,
            tile=tile,
            tile_variable=source_name(variables[tile_name]) if tile_name else "",
            padding=self._padding_of(tile),
            guards=self._place.guards,
            shared_by=shared_by(self._place.conditions),
            is_result_used=statement.target.name in self._read_names,
        )
        self._findings.calls.append(call)
        self._note_effects(call)
        is_of_one_value = tile_name and tile.op is not Op.LOCAL_ARRAY and traits.role not in ("load", "reduce")
        is_shared = traits.shares_result and not is_of_one_value and not {"head", "tail"} & given.keys()
        threads = (traits.threads if traits.is_warp else WHOLE_BLOCK) if is_shared else 1
        struct = (wrapper, traits.struct_result) if traits.struct_result is not None else None
        sources = {Source.CALL, Source.LOAD} if traits.role == "load" else {Source.CALL}
        return Value(Op.UNKNOWN, (), threads, frozenset(sources), struct=struct)

    def _note_effects(self, call: WrapperCall) -> None:
        role = call.traits.role
        tiles = self._state.tiles
        for name, value in call.arguments.items():
            if role in ("load", "store") and name in ("src", "dst"):
                self._findings.accesses.append(Access(value, call.guards, role == "store", call))
            elif value.root.op is not Op.LOCAL_ARRAY:
                self._lose_track([value] if name in ("src", "keys", "indices", "counts") else [])
            elif value.op is not Op.LOCAL_ARRAY:
                # A part of a local array may be written.
                self._lose_track([value])
            elif (padding := call.padding_after(name)) is not None:
                path = value.parts[0]
                if role == "load":
                    # The count of the array's earlier load is gone.
                    tiles.update({other: Padding() for other, each in tiles.items() if path in each.loaded_into})
                tiles[path] = padding


def _visits_every_slot(index: Value, tile: Value) -> bool:
    length = tile.parts[1].constant
    return index.op is Op.LOOP and length is not None and trip_count(index) == length
