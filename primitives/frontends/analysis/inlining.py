"""Reads a kernel's bytecode as Numba's IR, with the device functions that it calls inlined.

Both compilers have a copy of that IR, and so does the simulator. Its nodes are told apart by their classes' names.
"""

import importlib
import inspect
import itertools
import re
from collections.abc import Callable, Container, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .control_flow import ControlFlow
from .values import Path

_INLINED_PREFIX = re.compile(r"^\$inlined\d+_")


class SourceSite(NamedTuple):
    """Where a statement is. `lines` has its own line, after those of the calls that lead to it."""

    path: Path
    lines: tuple[int, ...]
    file: str

    def __str__(self) -> str:
        return f"line {self.lines[-1]} of {self.file}"


def node_kind(node: Any) -> str:
    """An expression's operation, such as "call", and for any other node its class's name."""
    name = type(node).__name__
    return str(node.op) if name == "Expr" else name


def source_name(variable: Any) -> str:
    """What a variable is called in its own function."""
    return _INLINED_PREFIX.sub("", variable.name).partition(".")[0]


class InlinedKernel:
    """A kernel's IR. `package` is the compiler's that has `core` in it. With `only`, just those calls are inlined.

    Attributes:
        nodes: The compiler's module of the IR's classes.
        sites: The place of each statement that is in the source, by its `id`.
        callees: The code of the device functions that were inlined.
    """

    def __init__(self, function: FunctionType, package: str, only: Container[Path] | None = None) -> None:
        self._package = package
        self.nodes = self._module("ir")
        self.code = self._read(function)
        self.blocks: dict[int, Any] = self.code.blocks
        self.scope = self.blocks[min(self.blocks)].scope
        self.sites: dict[int, SourceSite] = {}
        self.callees: set[CodeType] = set()
        self._definitions: dict[str, list[Any]] = {}
        self._callers: dict[Path, tuple[FunctionType, ...]] = {(): (function,)}
        self._numbers = itertools.count()
        self._note_statements(self.blocks, SourceSite((), (), ""))
        waiting = sorted(self.blocks)
        while waiting:
            waiting += self._inline_first_call(waiting.pop(), only)

    def finished_code(self) -> Any:
        """The IR, with its blocks numbered in the order of its flow. numba-cuda-mlir lowers them by their numbers."""
        self.code.blocks = _relabelled(self.blocks, ControlFlow(self.blocks).order, first_label=0)
        self.code._definitions = self._module("ir_utils").build_definitions(self.code.blocks)
        return self.code

    def _module(self, name: str) -> Any:
        return importlib.import_module(f"{self._package}.core.{name}")

    def _read(self, function: FunctionType) -> Any:
        """The function's IR, with the functions that it defines inlined."""
        bytecode = self._module("bytecode")
        identity = bytecode.FunctionIdentity.from_function(function)
        code = self._module("interpreter").Interpreter(identity).interpret(bytecode.ByteCode(func_id=identity))
        if any(isinstance(each, CodeType) for each in function.__code__.co_consts):
            options = self._module("options").ParallelOptions(False)
            self._module("inline_closurecall").InlineClosureCallPass(code, options, {}, False).run()
        return code

    def _note_statements(self, blocks: dict[int, Any], call: SourceSite) -> None:
        statements = (statement for label in sorted(blocks) for statement in blocks[label].body)
        for number, statement in enumerate(statements):
            loc = statement.loc
            self.sites[id(statement)] = SourceSite((*call.path, number), (*call.lines, loc.line), loc.filename)
            if node_kind(statement) == "Assign":
                self._definitions.setdefault(statement.target.name, []).append(statement.value)

    def _inline_first_call(self, label: int, only: Container[Path] | None) -> list[int]:
        """The labels of the blocks that this adds."""
        for position, statement in enumerate(self.blocks[label].body):
            if node_kind(statement) != "Assign" or node_kind(statement.value) != "call":
                continue
            site = self.sites[id(statement)]
            callee = getattr(self._constant(statement.value.func), "py_func", None)
            callers = self._callers[site.path[:-1]]
            if not isinstance(callee, FunctionType) or callee in callers or not (only is None or site.path in only):
                continue
            if (arguments := _bound_arguments(callee, statement.value)) is not None:
                self._callers[site.path] = *callers, callee
                return self._inline(label, position, callee, arguments)
        return []

    def _inline(self, label: int, position: int, callee: FunctionType, arguments: list[Any]) -> list[int]:
        nodes = self.nodes
        block = self.blocks[label]
        call = block.body[position]
        self.callees.add(callee.__code__)
        rest_label = max(self.blocks) + 1
        body = self._adopt(self._read(callee).blocks, first_label=rest_label + 1)

        parameters = [
            each for each in body[min(body)].body if node_kind(each) == "Assign" and node_kind(each.value) == "Arg"
        ]
        for statement in parameters:
            given = arguments[statement.value.index]
            statement.value = given if node_kind(given) == "Var" else nodes.Global("default", given, statement.loc)
        self._note_statements(body, self.sites[id(call)])
        # The binding of a parameter is no assignment of the source's.
        for statement in parameters:
            del self.sites[id(statement)]
        for each in body.values():
            if node_kind(last := each.body[-1]) == "Return":
                del self.sites[id(last)]
                each.body[-1:] = nodes.Assign(last.value, call.target, last.loc), nodes.Jump(rest_label, last.loc)

        rest = nodes.Block(self.scope, block.loc)
        rest.body = block.body[position + 1 :]
        del self.sites[id(call)]
        block.body[position:] = [nodes.Jump(min(body), call.loc)]
        self.blocks.update({rest_label: rest, **body})
        return [rest_label, *body]

    def _adopt(self, blocks: dict[int, Any], first_label: int) -> dict[int, Any]:
        """A callee's blocks, with labels and variables that the kernel does not have yet."""
        prefix = f"$inlined{next(self._numbers)}_"
        statements = [statement for block in blocks.values() for statement in block.body]
        for variable in {id(each): each for statement in statements for each in statement.list_vars()}.values():
            variable.name = prefix + variable.name
            variable.scope = self.scope
            self.scope.get_or_define(variable.name, variable.loc)
        for block in blocks.values():
            block.scope = self.scope
        return _relabelled(blocks, sorted(blocks), first_label)

    def _constant(self, node: Any) -> Any:
        """The Python object that a node stands for, if that is plain to see."""
        match node_kind(node):
            case "Var":
                definitions = self._definitions.get(node.name, ())
                return self._constant(definitions[0]) if len(definitions) == 1 else None
            case "Global" | "FreeVar":
                return node.value
            case "getattr":
                owner = self._constant(node.value)
                return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
        return None


def _relabelled(blocks: dict[int, Any], order: Sequence[int], first_label: int) -> dict[int, Any]:
    labels = {label: first_label + number for number, label in enumerate(order)}
    for label in order:
        last = blocks[label].terminator
        for field in {"Jump": ["target"], "Branch": ["truebr", "falsebr"]}.get(node_kind(last), ()):
            setattr(last, field, labels[getattr(last, field)])
    return {labels[label]: blocks[label] for label in order}


def _bound_arguments(callee: Callable[..., Any], call: Any) -> list[Any] | None:
    """A variable or a default value for each parameter. None if the call cannot be inlined."""
    signature = inspect.signature(callee, follow_wrapped=False)
    if call.vararg or any(each.kind is not each.POSITIONAL_OR_KEYWORD for each in signature.parameters.values()):
        return None
    try:
        bound = signature.bind(*call.args, **dict(call.kws))
    except TypeError:
        return None
    bound.apply_defaults()
    return list(bound.arguments.values())
