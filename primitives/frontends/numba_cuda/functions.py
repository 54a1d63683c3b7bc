"""Compiles a Python function into one that C++ can call through pointers, so that no by-value ABI has to agree."""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from cuda.core import ObjectCode
from llvmlite import ir
from numba import cuda
from numba.cuda import compiler, types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.errors import NumbaError
from numba.cuda.cudadrv import nvvm
from numba.cuda.extending import intrinsic

from coopbench.primitives import layout
from coopbench.primitives.build import cache
from coopbench.primitives.build.externs import ArrayOf, ExternFunction
from coopbench.primitives.build.identity import identify
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import OLDEST, Arch, lookup_target

from . import freshness, values
from .building import pretend_device
from .linking import llvm_texts
from .origins import UNKNOWN, Origins

_PLACEHOLDER = "coopbench_python_function"
# Numba numbers each function that it compiles, in its symbol, its inlined variables and labels, and its module's name.
_SERIAL = re.compile(r'B\d+v\d+(?=B\d)|(?<=_)v\d+(?=_)|(?<=["\n])B\d+|; ModuleID = ".*"')


class _Lowered(NamedTuple):
    """A function as LLVM modules, with what NVVM and the linker need for them.

    Callers come before their callees, since NVVM drops a function that no earlier module has named.
    """

    texts: list[str]
    nvvm_options: dict[str, Any]
    files: tuple[Any, ...] = ()


def lower_function(
    keyword: str, given: Any, arguments: Sequence[ItemType | ArrayOf], result: ItemType
) -> ExternFunction:
    python = getattr(given, "py_func", given)
    fastmath = getattr(given, "targetoptions", {}).get("fastmath", False)
    with global_compiler_lock:
        identity = identify(python, fastmath, tuple(arguments), result)

        def lower() -> _Lowered:
            freshness.refresh_device_functions(identity)
            return _lower(f"{keyword}={python.__name__}", python, fastmath, arguments, result)

        if disk_key := freshness.disk_key(identity, python):
            texts, nvvm_options, files = _cached(("function", disk_key, python.__qualname__), lower)
        else:
            texts, nvvm_options, files = lower()
    serials: dict[str, str] = {}
    in_fixed_order = sorted(set(texts), key=lambda text: _SERIAL.sub("", text))
    code = _SERIAL.sub(lambda found: serials.setdefault(found[0], f"#{len(serials)}"), "".join(in_fixed_order))
    digest = hashlib.sha256(repr((code, fastmath)).encode()).hexdigest()[:16]
    symbol = f"coopbench_function_{digest}"

    def build(arch: Arch) -> Any:
        options = {"arch": str(arch).replace("sm", "compute"), "gen-lto": None, **nvvm_options}
        ltoir = nvvm.compile_ir([text.replace(_PLACEHOLDER, symbol) for text in texts], **options)
        return ObjectCode.from_ltoir(ltoir, name=symbol)

    return ExternFunction(symbol, digest, len(arguments), build, python, tuple(files))


def _cached(inputs: tuple[object, ...], lower: Callable[[], _Lowered]) -> _Lowered:
    key = cache.key_for(inputs)
    if stored := cache.load(key):
        return _Lowered(*json.loads(stored))
    lowered = lower()
    # For arithmetic on half types, Numba links C++ that it writes as it lowers. A stored function would lack that.
    if not lowered.files:
        cache.store(key, json.dumps(lowered).encode())
    return lowered


def _lower(
    name: str, python: Any, fastmath: Any, arguments: Sequence[ItemType | ArrayOf], result: ItemType
) -> _Lowered:
    # A dispatcher of its own reads globals afresh, and takes whatever layout the arguments have here.
    inner = cuda.jit(device=True, inline="always", fastmath=fastmath, debug=False, opt=True)(
        _with_defaults_bound(python)
    )
    origins = Origins()
    first, second = (_reader(argument, origins) for argument in arguments)
    target = lookup_target()
    arch = target.arch if target else OLDEST
    with pretend_device(arch):
        try:
            returned = inner.compile_device(tuple(map(_seen_as, arguments))).signature.return_type
        except (NumbaError, TypeError, KeyError) as error:
            types_ = ", ".join(str(getattr(argument, "dtype", argument)) for argument in arguments)
            raise ValueError(f"{name} does not compile for ({types_}): {error}") from error
        if not (described := values.describe(returned)).converts_to(result.numpy):
            hint = "one of its arguments, or a tuple of all the fields" if result.is_struct else "a value of that kind"
            raise ValueError(f"{name} returns {described.description}, which is not {result}. Return {hint}.")
        write = _writer(result, origins)

        def adapter(a: Any, b: Any, out: Any) -> None:
            write(out, inner(first(a), second(b)))

        library, _ = compiler._compile_pyfunc_with_fixup(
            adapter,
            types.void(types.voidptr, types.voidptr, types.voidptr),
            cc=divmod(arch.number, 10),
            debug=False,
            opt=True,
            fastmath=fastmath,
            abi_info={"abi_name": _PLACEHOLDER},
            forceinline=True,
        )
    origins.answer()
    return _Lowered(llvm_texts(library), library._nvvm_options, tuple(library._linking_files))


def _with_defaults_bound(python: Any) -> Any:
    """A function of two arguments, for one that has more with defaults, as in ``def op(a, b, cap=4)``."""
    code = python.__code__
    count = code.co_argcount + code.co_kwonlyargcount
    parameters = list(inspect.signature(python, follow_wrapped=False).parameters.values())[2:]
    if not parameters or count != 2 + len(parameters) or any(each.default is each.empty for each in parameters):
        return python
    # Numba has no keyword-only parameters, so a copy takes them all by position. Each default becomes a global.
    positional = FunctionType(
        code.replace(co_argcount=count, co_kwonlyargcount=0), python.__globals__, closure=python.__closure__
    )
    defaults = {f"default_{number}": each.default for number, each in enumerate(parameters)}
    scope = {"__name__": python.__module__, "function": cuda.jit(device=True, inline="always")(positional), **defaults}
    return eval(f"lambda a, b: function(a, b, {', '.join(defaults)})", scope)


def _accessible(dtype: layout.DType) -> layout.DType:
    """Numba cannot read a misaligned field, so a packed struct is shown to the function unpacked."""
    return layout.cpp_layout(dtype) if any(at % leaf.alignment for at, leaf in layout.leaves(dtype)) else dtype


def _seen_as(argument: ItemType | ArrayOf) -> Any:
    if isinstance(argument, ArrayOf):
        return types.Array(values.numba_type(argument.dtype.numpy), 1, "A")
    return values.numba_type(_accessible(argument.numpy))


def _reader(argument: ItemType | ArrayOf, origins: Origins) -> Any:
    kind = _seen_as(argument)

    def read(context: Any, builder: Any, signature: Any, operands: Sequence[Any]) -> Any:
        if isinstance(argument, ArrayOf):
            return _read_span(context, builder, kind, argument.dtype, *operands)
        shown = _accessible(argument.numpy)
        copy = values.new_slot(builder, shown.itemsize)
        values.copy_fields(context, builder, copy, shown, operands[0], argument.numpy)
        origins.addresses.append(values.read(context, builder, copy, shown))
        return origins.addresses[-1]

    return intrinsic(lambda _, address: (kind(types.voidptr), read))


def _read_span(context: Any, builder: Any, kind: Any, item: ItemType, address: Any) -> Any:
    """The array for a coopbench::Span."""
    array = context.make_array(kind)(context, builder)
    members = ir.LiteralStructType([array.data.type, ir.IntType(64), ir.IntType(64)])
    span = builder.load(builder.bitcast(address, members.as_pointer()))
    data, size, stride = (builder.extract_value(span, index) for index in range(3))
    context.populate_array(array, data=data, shape=[size], strides=[stride], itemsize=item.size, meminfo=None)
    return array._getvalue()


def _writer(result: ItemType, origins: Origins) -> Any:
    def write(context: Any, builder: Any, signature: Any, operands: Sequence[Any]) -> Any:
        (address, value), kind = operands, signature.args[1]
        choices = {UNKNOWN: value}
        if isinstance(kind, types.Record):
            choices |= {index: known for index, known in enumerate(origins.addresses) if known.type == value.type}
        origin = origins.ask(builder, value) if len(choices) > 1 else ir.IntType(8)(UNKNOWN)
        for index, choice in choices.items():
            with builder.if_then(builder.icmp_signed("==", origin, origin.type(index))):
                values.write(context, builder, address, result.numpy, kind, choice)
        return context.get_dummy_value()

    return intrinsic(lambda _, address, value: (types.void(types.voidptr, value), write))
