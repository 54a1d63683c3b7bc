"""Compiles a Python function into one that C++ can call through pointers, so that no by-value ABI has to agree."""

from collections.abc import Iterator
from typing import Any

from cuda.core import ObjectCode
from numba_cuda_mlir import cuda
from numba_cuda_mlir import lowering_utilities as utilities
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import builtin, func, llvm
from numba_cuda_mlir.mlir_lowering import get_mlir_module_str
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.core.compiler_lock import global_compiler_lock
from numba_cuda_mlir.numba_cuda.core.errors import NumbaError

from coopbench.primitives.build import cache
from coopbench.primitives.build.externs import ArrayOf, ExternFunction
from coopbench.primitives.frontends.python_functions import PLACEHOLDER, PythonFunction, accessible, symbol_and_digest
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch

from . import freshness, modules, origins, values
from .building import lower_to_mlir
from .lowering import call_sites
from .signatures import TYPES

_INNER = "coopbench_inner_function"


def lower_function(function: PythonFunction) -> ExternFunction:
    python = function.python
    fastmath = bool(function.fastmath)
    jit = cuda.jit(device=True, fastmath=fastmath, debug=False, opt=True, annotations_as_signatures=False)
    options = jit(python).targetoptions

    def lower() -> bytes:
        return _lower(function, function.with_defaults_bound(jit), options).encode()

    with global_compiler_lock:
        disk_key = freshness.disk_key(function.identity(), python)
        if disk_key and not options["experimental_ast_transforms"]:
            text = cache.cached(("function", disk_key, python.__qualname__), lower).decode()
        else:
            text = lower().decode()
    symbol, digest = symbol_and_digest(text, modules.SERIAL, fastmath)

    def build(arch: Arch) -> Any:
        always_inline = rf"(define void @{symbol}\(.*\)) \{{", r"\1 alwaysinline {"
        named = text.replace(PLACEHOLDER, symbol)
        ltoir = modules.compile_text(named, options, arch, to_ltoir=True, edits=[always_inline])
        return ObjectCode.from_ltoir(ltoir, name=symbol)

    return ExternFunction(symbol, digest, len(function.arguments), build, python)


def _lower(function: PythonFunction, python: Any, options: dict[str, Any]) -> str:
    """A module whose one function is the adapter, with `PLACEHOLDER` as its symbol."""
    name, arguments = function.name, function.arguments
    options = {**options, "abi_info": {"abi_name": _INNER}}
    try:
        lowered = lower_to_mlir(python, [*map(_seen_as, arguments)], None, options, function.arch)
    except (NumbaError, TypeError, KeyError) as error:
        raise function.compile_error(error) from error
    returned = lowered.signature.return_type
    function.check_result(TYPES.describe(returned))
    metadata = lowered.metadata
    if metadata["linked_external_link_items"] or metadata["linker"]._object_codes:
        raise ValueError(f"{name} calls linked C++, which an operator cannot under numba-cuda-mlir. Use a cb.RawOp.")
    if call_sites(get_mlir_module_str(metadata)):
        raise ValueError(f"{name} calls a wrapper, but only some threads call an operator. Call it in the kernel.")
    # Any record but an argument comes out of an array, which takes this cast.
    reads_an_array = "unrealized_conversion_cast" in get_mlir_module_str(metadata)
    is_choice = isinstance(returned, types.Record) and all(_seen_as(each) == returned for each in arguments)
    returns_an_argument = is_choice and not reads_an_array
    module = metadata["mlir_module"]
    with modules.editing():
        defined = modules.defined_functions(module)
        for each in defined:
            modules.inline_fully(each)
        inner = next(each for each in defined if modules.symbol(each) == _INNER)
        with ir.InsertionPoint(inner):
            _write_adapter(function, inner, returned, returns_an_argument)
        modules.optimise(module)
        origins.answer(module)
        return str(module)


def _seen_as(argument: ItemType | ArrayOf) -> Any:
    if isinstance(argument, ArrayOf):
        # The strides of an array that is not aligned count bytes, as those of a coopbench::Span do.
        return types.Array(TYPES.from_dtype(argument.dtype.numpy), 1, "A", aligned=False)
    return TYPES.from_dtype(accessible(argument.numpy))


def _write_adapter(function: PythonFunction, inner: Any, returned: Any, returns_an_argument: bool) -> None:
    arguments = function.arguments
    adapter = func.FuncOp(PLACEHOLDER, ir.FunctionType.get([llvm.PointerType.get()] * (len(arguments) + 1), []))
    adapter.attributes["always_inline"] = ir.UnitAttr.get()
    with ir.InsertionPoint(adapter.add_entry_block()):
        *addresses, result_address = adapter.arguments
        operands = [_read(*pair) for pair in zip(addresses, arguments, strict=True)]
        value = _from_results(returned, iter(func.CallOp(inner, operands).results))
        if returns_an_argument:
            value = origins.chosen_copy(value, operands[0], operands[1], returned.size)
        values.write(result_address, function.result.numpy, returned, value)
        func.ReturnOp([])


def _read(address: Any, argument: ItemType | ArrayOf) -> Any:
    if isinstance(argument, ArrayOf):
        return _read_span(address, _seen_as(argument))
    if not argument.is_struct:
        return values.read(address, argument.numpy)
    # The function may change its copy.
    shown = accessible(argument.numpy)
    copy = values.new_slot(shown.itemsize)
    values.copy_fields(copy, shown, address, argument.numpy)
    return copy


def _read_span(address: Any, kind: Any) -> Any:
    """The memref for a coopbench::Span, whose members are an address, a length and a stride."""
    data = llvm.load(llvm.PointerType.get(), address)
    length, stride = (llvm.load(values.integer_type(), values.offset(address, start)) for start in (8, 16))
    descriptor = llvm.mlir_undef(utilities.memref_descriptor_type(1))
    for member, position in ((data, [0]), (data, [1]), (values.integer(0), [2]), (length, [3, 0]), (stride, [4, 0])):
        descriptor = llvm.insertvalue(descriptor, member, position)
    return builtin.unrealized_conversion_cast([utilities.get_value_type(kind)], [descriptor])


def _from_results(kind: Any, results: Iterator[Any]) -> Any:
    """A function returns a tuple as one result for each member, and a number as it would be stored."""
    if isinstance(kind, types.BaseTuple):
        return tuple(_from_results(member, results) for member in kind)
    return utilities.storage_to_value(types.unliteral(kind), next(results))
