"""Compiles a Python function into one that C++ can call through pointers, so that no by-value ABI has to agree."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.core import ObjectCode
from llvmlite import ir
from numba import cuda
from numba.cuda import compiler, types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.errors import NumbaError
from numba.cuda.cudadrv import nvvm
from numba.cuda.extending import intrinsic

from coopbench.primitives.build import cache
from coopbench.primitives.build.externs import ArrayOf, ExternFunction
from coopbench.primitives.frontends.python_functions import PLACEHOLDER, PythonFunction, accessible, symbol_and_digest
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch

from . import freshness, values
from .building import pretend_device
from .linking import compile_files, llvm_texts
from .origins import UNKNOWN, Origins

# Numba numbers each function that it compiles, in its symbol, its inlined variables and labels, and its module's name.
_SERIAL = re.compile(r'B\d+v\d+(?=B\d)|(?<=_)v\d+(?=_)|(?<=["\n])B\d+|; ModuleID = ".*"')


class _LlvmModules(NamedTuple):
    """A function as LLVM modules, with what NVVM and the linker need for them.

    Callers come before their callees, since NVVM drops a function that no earlier module has named.
    """

    texts: list[str]
    nvvm_options: dict[str, Any]
    files: tuple[Any, ...] = ()


def lower_function(function: PythonFunction) -> ExternFunction:
    with global_compiler_lock:
        texts, nvvm_options, files = _load_or_lower(function)
    in_fixed_order = sorted(set(texts), key=lambda text: _SERIAL.sub("", text))
    symbol, digest = symbol_and_digest("".join(in_fixed_order), _SERIAL, function.fastmath)

    def build(arch: Arch) -> Any:
        options = {"arch": str(arch).replace("sm", "compute"), "gen-lto": None, **nvvm_options}
        ltoir = nvvm.compile_ir([text.replace(PLACEHOLDER, symbol) for text in texts], **options)
        return ObjectCode.from_ltoir(ltoir, name=symbol)

    build_files = functools.partial(compile_files, files, is_lto=True)
    arity = len(function.arguments)
    return ExternFunction(symbol, digest, arity, build, function.python, files, build_files=build_files)


def _load_or_lower(function: PythonFunction) -> _LlvmModules:
    identity = function.identity()
    disk_key = freshness.disk_key(identity, function.python)
    key = cache.key_for(("function", disk_key, function.python.__qualname__)) if disk_key else None
    if key and (stored := cache.load(key)):
        return _LlvmModules(*json.loads(stored))
    freshness.refresh_device_functions(identity)
    lowered = _lower(function)
    # For arithmetic on half types, Numba links C++ that it writes as it lowers. A stored function would lack that.
    if key and not lowered.files:
        cache.store(key, json.dumps([lowered.texts, lowered.nvvm_options]).encode())
    return lowered


def _lower(function: PythonFunction) -> _LlvmModules:
    # A dispatcher of its own reads globals afresh, and takes whatever layout the arguments have here.
    inner = cuda.jit(device=True, inline="always", fastmath=function.fastmath, debug=False, opt=True)(
        function.with_defaults_bound(cuda.jit(device=True, inline="always"))
    )
    origins = Origins()
    first, second = (_reader(argument, origins) for argument in function.arguments)
    arch = function.arch
    with pretend_device(arch):
        try:
            returned = inner.compile_device(tuple(map(_seen_as, function.arguments))).signature.return_type
        except (NumbaError, TypeError, KeyError) as error:
            raise function.compile_error(error) from error
        function.check_result(values.TYPES.describe(returned))
        write = _writer(function.result, origins)

        def adapter(a: Any, b: Any, out: Any) -> None:
            write(out, inner(first(a), second(b)))

        library, _ = compiler._compile_pyfunc_with_fixup(
            adapter,
            types.void(types.voidptr, types.voidptr, types.voidptr),
            cc=divmod(arch.number, 10),
            debug=False,
            opt=True,
            fastmath=function.fastmath,
            abi_info={"abi_name": PLACEHOLDER},
            forceinline=True,
        )
    origins.answer()
    return _LlvmModules(llvm_texts(library), library._nvvm_options, tuple(library._linking_files))


def _seen_as(argument: ItemType | ArrayOf) -> Any:
    if isinstance(argument, ArrayOf):
        return types.Array(values.TYPES.from_dtype(argument.dtype.numpy), 1, "A")
    return values.TYPES.from_dtype(accessible(argument.numpy))


def _reader(argument: ItemType | ArrayOf, origins: Origins) -> Any:
    kind = _seen_as(argument)

    def read(context: Any, builder: Any, signature: Any, operands: Sequence[Any]) -> Any:
        if isinstance(argument, ArrayOf):
            return _read_span(context, builder, kind, argument.dtype, *operands)
        shown = accessible(argument.numpy)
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
