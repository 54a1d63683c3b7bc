"""The syntax trees of the user's functions."""

import ast
import builtins
import copy
import functools
import linecache
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from coopbench.primitives.build.identity.walk import closure_of, is_library
from coopbench.primitives.tile.graph.nodes import Place

from .builder import Builder
from .values import UnsupportedError

Definition = ast.FunctionDef | ast.Lambda
#: The variables through which a function with several `return`s gives its result. No Python name is spelled so.
RESULT, HAS_RETURNED = "the result", "has returned"
_sources: WeakKeyDictionary[CodeType, list[str]] = WeakKeyDictionary()


@dataclass(eq=False)
class Function:
    """A function of the user's, which may be defined within a kernel.

    Attributes:
        defaults: By the names of its parameters.
        scope: What its other names stand for, the innermost first.
        is_ours: Whether it is one of the `composites`, whose lines no message names.
    """

    definition: Definition
    file: str
    lines: list[str]
    defaults: Mapping[str, Any]
    scope: tuple[Mapping[str, Any], ...]
    is_ours: bool

    @property
    def name(self) -> str:
        return getattr(self.definition, "name", "<lambda>")

    @property
    def body(self) -> list[ast.stmt]:
        body = self.definition.body
        return body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]

    def place(self, node: ast.stmt | ast.expr) -> Place:
        return Place(self.file, node.lineno, self.name, self.lines[node.lineno - 1].strip())


def source_lines(function: FunctionType) -> list[str]:
    """Those of its file, as that was when they were first asked for. A module that is reloaded has new code."""
    if (code := function.__code__) not in _sources:
        linecache.checkcache(code.co_filename)
        _sources[code] = linecache.getlines(code.co_filename, function.__globals__)
    return _sources[code]


def parse(function: FunctionType) -> Function:
    code = function.__code__
    lines = source_lines(function)
    if (definition := _find_definition("".join(lines), code)) is None:
        raise UnsupportedError(
            f"the source of {function.__name__} cannot be found, and a tile kernel is compiled from that. Define it "
            "in a file or a notebook's cell."
        )
    positional = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    scope = closure_of(function), function.__globals__, vars(builtins)
    defaults |= function.__kwdefaults__ or {}
    return Function(definition, code.co_filename, lines, defaults, scope, is_library(function.__module__ or ""))


def composed(builder: Builder, function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Reads a call of one of the `composites`."""
    return builder.call(parse(function), arguments, keywords)


def is_set(name: str) -> str:
    """The variable that tells whether `name` has a value. A name that has one on every path needs none."""
    return f"{name} is set"


@functools.lru_cache(maxsize=256)
def _find_definition(source: str, code: CodeType) -> Definition | None:
    """Several lambdas may share a line. The one sought is the innermost whose body has all the code's positions."""
    spans = [(line, column) for line, _, column, end in code.co_positions() if line and end]
    found = None
    for node in _definitions(source):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            if (first.lineno, node.name) == (code.co_firstlineno, code.co_name):
                return node
        elif code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
            found = node if all(start <= (line, column or 0) <= end for line, column in spans) else found
    return found


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> list[Definition]:
    """The outer ones come first."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if isinstance(node, Definition)]


def own_nodes(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All within them, except what lies in functions that they define."""
    for node in statements:
        yield node
        if not isinstance(node, Definition):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned_names(statements: Iterable[ast.AST]) -> list[str]:
    """With those whose items are assigned, since that changes a tile."""
    names = []
    for node in own_nodes(statements):
        if isinstance(node, ast.Name | ast.Subscript) and isinstance(node.ctx, ast.Store):
            target = node.value if isinstance(node, ast.Subscript) else node
            names += [target.id] if isinstance(target, ast.Name) else []
    return list(dict.fromkeys(names))


def has_any(statements: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(statements))


def with_one_exit(statements: list[ast.stmt], *, is_in_loop: bool = False) -> list[ast.stmt]:
    """The body of a function that is read into its caller: each `return` sets `RESULT` and skips the rest."""
    leave: list[ast.stmt] = [_assign(HAS_RETURNED, ast.Constant(True))]
    if is_in_loop:
        leave.append(ast.Break())
    for place, statement in enumerate(statements):
        before, rest = statements[:place], statements[place + 1 :]
        if isinstance(statement, ast.Return):
            return before + _at(statement, _assign(RESULT, statement.value or ast.Constant(None)), *leave)
        if not isinstance(statement, ast.If | ast.For | ast.While) or not has_any([statement], ast.Return):
            continue
        statement = copy.copy(statement)
        is_loop = not isinstance(statement, ast.If)
        if not is_loop and isinstance(statement.body[-1], ast.Return):
            statement.orelse, rest = statement.orelse + rest, []
        statement.body = with_one_exit(statement.body, is_in_loop=is_in_loop or is_loop)
        statement.orelse = with_one_exit(statement.orelse, is_in_loop=is_in_loop)
        after = ast.If(ast.Name(HAS_RETURNED, ast.Load()), leave, with_one_exit(rest, is_in_loop=is_in_loop))
        return [*before, statement, *_at(statement, after)]
    return statements


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def _at(original: ast.stmt, *statements: ast.stmt) -> list[ast.stmt]:
    return [ast.fix_missing_locations(ast.copy_location(each, original)) for each in statements]
