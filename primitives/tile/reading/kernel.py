"""Reads a whole kernel for one call. The functions that it calls are read into it."""

import ast
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, cast

from coopbench.primitives.items.dtypes import BOOL
from coopbench.primitives.items.structs import DType
from coopbench.primitives.runtime import plan
from coopbench.primitives.runtime.arguments import is_tuple, make_tuple, tuple_class
from coopbench.primitives.runtime.scalars import decode
from coopbench.primitives.runtime.symbols import Size, Symbol
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.chunks.proof import suits_any_chunks
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.formulas import is_narrow_float
from coopbench.primitives.tile.graph.nodes import FLOAT32, INT64, Memory
from coopbench.primitives.tile.graph.program import Overlaps, Program, remove_dead_statements
from coopbench.primitives.tile.interpreter import users_function

from . import composites, library, syntax
from .builder import Builder
from .elementwise import converted
from .item_functions import read_function
from .scalars import as_node
from .statements import StatementReader
from .syntax import Function
from .values import Array, Scalar, Span, UnsupportedError, Unusable, describe

_MOST_DEPTH = 16
_MOST_PLACES = 4
_OTHER_LANGUAGES = "triton.", "jax."


def read_kernel(
    kernel: FunctionType,
    arguments: Mapping[str, Any],
    grid: tuple[Size, Size, Size],
    overlaps: Overlaps,
    *,
    checks_only_asserts: bool = False,
) -> Program:
    """A fault raises the error that NumPy would, and names the user's line.

    Args:
        arguments: An array is a `View`. None or a Python bool is itself, and a Python integer is a `Size`. Any other
            number is a plan's `Scalar` or `Constant`.
        checks_only_asserts: For a caller that vouches for all the kernel's indices and lengths.
    """
    function = syntax.parse(kernel)

    def read(*, has_one_chunk: bool) -> Program:
        builder = Builder(function.place(function.definition), grid, overlaps)
        builder.has_one_chunk, builder.checks_only_asserts = has_one_chunk, checks_only_asserts
        return _read(kernel, builder, arguments, grid)

    program = read(has_one_chunk=False)
    return program if suits_any_chunks(program) else read(has_one_chunk=True)


def _read(
    kernel: FunctionType, builder: Builder, arguments: Mapping[str, Any], grid: tuple[Size, Size, Size]
) -> Program:
    function = syntax.parse(kernel)
    calls = _Calls(builder)
    try:
        given = _Arguments(builder)
        variables = {name: given.value(name, each) for name, each in arguments.items()}
        arrays = [name for name, value in variables.items() if isinstance(value, Array)]
        calls.read(function, variables, function.body)
    except Exception as error:
        raise _with_places(error, [str(builder.place)]) from None
    for axis in (1, 2):
        if axis not in builder.axes_read and grid[axis] > 1:
            raise ValueError(
                f"the grid of {kernel.__name__} has {grid[axis]} programs along axis {axis}, and nothing reads "
                f"tile.program_id({axis}). A tile kernel takes no block: launch it as {kernel.__name__}[programs](...)."
            )
    body = builder.scopes[0].block
    remove_dead_statements(body)
    if not body:
        _refuse_lost_result(function, arrays)
    return Program(kernel.__name__, body, builder.arguments, builder.names, builder.overlaps, grid, builder.chunk)


def read_item_function(
    function: Any, dtypes: Sequence[DType], result: DType | None, *, widens_halves: bool
) -> nodes.ItemFunction:
    """A function of single items, outside any kernel. A tuple that it returns fills a `result` that is a struct."""
    builder = Builder(nodes.Place("", 0, "", ""), (1, 1, 1), {})
    _Calls(builder)

    def result_of(*items: Scalar) -> nodes.Node:
        is_widened = [widens_halves and is_narrow_float(item.dtype) for item in items]
        pairs = zip(items, is_widened, strict=True)
        found = builder.call(
            function, [converted(builder, item, FLOAT32) if wide else item for item, wide in pairs], {}
        )
        if found is None:
            raise TypeError("the function returns None. Return a number.")
        if isinstance(found, tuple):
            if not result or not result.names:
                raise TypeError(
                    f"the function returns {describe(found)}. Return one number. Only a map= may return several, if "
                    "you pass a dtype= with a field for each."
                )
            if len(found) != len(result.names):
                fields = ", ".join(result.names)
                raise TypeError(f"the function returns a tuple of {len(found)}. Return one value for each of {fields}.")
            return as_node(builder, found, result)
        return builder.cast(own := as_node(builder, found), result or own.dtype)

    try:
        return read_function(builder, dtypes, result_of)
    except Exception as error:
        raise _with_places(error, []) from None


def _with_places(error: Exception, usual: Sequence[str]) -> Exception:
    """An error of Python's own kind, whose message names the user's lines."""
    kind = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
    places = list(dict.fromkeys(getattr(error, "__notes__", usual)))
    made: Exception = kind("\n  ".join([str(error), *places[:_MOST_PLACES]]))
    return made


def _refuse_lost_result(function: Function, arrays: Sequence[str]) -> None:
    """For a kernel that does nothing, since it ends by giving an array's name to its result."""
    match function.body[-1]:
        case ast.Assign(targets=[ast.Name(id=name)]) as last if name in arrays:
            raise ValueError(
                f"{name} = ... writes nothing to the array. Use tile.store({name}[row], t), or {name}[row] = s.\n"
                f"  {function.place(last)}"
            )


class _Arguments:
    """Gives the values of a kernel's parameters, and notes what the lowered kernel must be passed."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._array_count = 0

    def value(self, wanted_name: str, argument: Any) -> Any:
        builder = self._builder
        if is_tuple(argument):
            members = (self.value(f"{wanted_name}_{number}", each) for number, each in enumerate(argument))
            return make_tuple(tuple_class(argument), members)
        if argument is None or isinstance(argument, bool):
            return argument
        if isinstance(argument, plan.Scalar | plan.Constant) and argument.kind.item is None:
            return None
        name = builder.names.new(wanted_name)
        builder.arguments[name] = argument
        if isinstance(argument, View):
            return self._array(name, argument)
        if isinstance(argument, int | Symbol):
            return Scalar(nodes.Given(name, argument, dtype=INT64), is_python=True)
        item = argument.kind.item
        if argument.kind.enum or not item.cpp:
            raise TypeError(f"argument {wanted_name!r} is of {argument.kind}, which a tile kernel cannot take.")
        size = argument.value if isinstance(argument, plan.Scalar) else None
        if isinstance(argument, plan.Constant) and (item.is_integer or item == BOOL):
            size = int(decode(*argument))
        # NumPy's float64 and complex128 are subclasses of Python's own numbers, and a call does not tell them apart.
        return Scalar(nodes.Given(name, size, dtype=item.numpy), is_python=item.name in ("float64", "complex128"))

    def _array(self, name: str, view: View) -> Array:
        builder = self._builder
        if not view.item.cpp:
            raise TypeError(f"argument {name!r} has dtype {view.item}, which a tile cannot hold.")
        lengths = [nodes.Given(f"{name}.shape[{axis}]", size, dtype=INT64) for axis, size in enumerate(view.shape)]
        builder.arguments[name] = view = view if view.shape else view.with_axis()
        memory = Memory(name, view.item.numpy, view, self._array_count)
        self._array_count += 1
        spans = tuple(Span(builder.constant(0), builder.constant(1), length) for length in lengths)
        return Array(memory, spans, tuple(range(len(spans))))


class _Calls:
    """The calls that are being read. An error gets a note with the line of each, the innermost first."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._readers: list[StatementReader] = []
        builder.call = self._call

    def read(self, function: Function, variables: dict[str, Any], body: Sequence[ast.stmt]) -> None:
        if len(self._readers) == _MOST_DEPTH:
            raise UnsupportedError(f"calls are nested over {_MOST_DEPTH} deep, as in a recursion. Use a loop.")
        builder, place = self._builder, self._builder.place
        self._readers.append(StatementReader(builder, function, variables, tuple(self._readers)))
        try:
            self._readers[-1].read_block(body)
        except Exception as error:
            error.add_note(str(builder.place))
            raise
        finally:
            self._readers.pop()
            builder.place = place

    def _call(self, callee: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        # A user's object could change unseen after its kernel is built, so only the operations' have methods here.
        if isinstance(callee, MethodType) and callee.__module__.startswith("coopbench.ops."):
            callee, arguments = callee.__func__, [callee.__self__, *arguments]
        if python := _readable(callee):
            callee = syntax.parse(python)
        if not isinstance(callee, Function):
            return library.call(self._builder, callee, arguments, keywords)
        variables = _bound(callee, arguments, keywords) | {syntax.HAS_RETURNED: False}
        self.read(callee, variables, syntax.with_one_exit(callee.body))
        if isinstance(result := variables.get(syntax.RESULT), Unusable):
            raise UnsupportedError(result.reason)
        if result is not None:
            message = f"{callee.name} returns nothing on this path. End it with a return."
            self._builder.require(as_node(self._builder, variables[syntax.HAS_RETURNED]), TypeError, message)
        return result


def _readable(callee: Any) -> FunctionType | None:
    """The Python of a function that may be in the tile language."""
    module = getattr(callee, "__module__", None) or ""
    if module == composites.__name__:
        return cast(FunctionType, callee)
    # The functions of `cb.ops` run on the host, but the modules below it have tile code.
    is_foreign = module == "coopbench.ops" or f"{module}.".startswith(_OTHER_LANGUAGES)
    return None if is_foreign else users_function(callee)


def _bound(function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    given, kinds = function.definition.args, inspect.Parameter
    if given.kwarg:
        raise UnsupportedError(f"{function.name} cannot take **{given.kwarg.arg} in a kernel. Name its parameters.")
    groups = [
        (given.posonlyargs, kinds.POSITIONAL_ONLY),
        (given.args, kinds.POSITIONAL_OR_KEYWORD),
        ([given.vararg] if given.vararg else [], kinds.VAR_POSITIONAL),
        (given.kwonlyargs, kinds.KEYWORD_ONLY),
    ]
    parameters = [
        inspect.Parameter(each.arg, kind, default=function.defaults.get(each.arg, kinds.empty))
        for members, kind in groups
        for each in members
    ]
    try:
        bound = inspect.Signature(parameters).bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{function.name} takes ({ast.unparse(given)}): {error}.") from None
    bound.apply_defaults()
    return dict(bound.arguments)
