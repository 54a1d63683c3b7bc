"""Takes an MLIR module down to LTO-IR or PTX, by the compiler's own steps, and with nothing left on the stack."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from numba_cuda_mlir import mlir_optimization as steps
from numba_cuda_mlir import tools
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.passmanager import PassManager
from numba_cuda_mlir.lowering_utilities import context
from numba_cuda_mlir.numba_cuda.core.compiler_lock import global_compiler_lock
from numba_cuda_mlir.numba_cuda.cudadrv.nvvm import CompilationUnit, LibDevice

from coopbench.primitives.machine.targets import Arch

#: The symbols that differ between processes: numbered arrays, and device functions, whose names hold an address.
SERIAL = re.compile(r"@(?:static_shared_memory_\d+|constant_array_\d+|_Z\w*_\d{12}\w*)")
# With lineinfo=True the module has a kind of debug information that NVVM knows, and that LLVM 7 cannot print.
_LINE_INFO_EDIT = "emissionKind: ,", "emissionKind: DebugDirectivesOnly,"


@contextmanager
def editing() -> Iterator[None]:
    with context.get_context(), ir.Location.unknown():
        yield


@contextmanager
def pretend_device(arch: Arch) -> Iterator[None]:
    """The compiler asks the driver for the architecture, even where it has been given one."""

    def capability(as_type: type = str) -> object:
        return divmod(arch.number, 10) if as_type is tuple else str(arch)

    with global_compiler_lock:
        real = tools.get_gpu_compute_capability
        tools.get_gpu_compute_capability = capability
        try:
            yield
        finally:
            tools.get_gpu_compute_capability = real


def members(module: Any, name: str) -> list[Any]:
    """The functions or globals of one kind, such as `gpu.func`."""
    body = steps._get_single_gpu_module(module).regions[0].blocks[0]
    return [member for member in body if member.operation.name == name]


def symbol(member: Any) -> str:
    return str(member.attributes["sym_name"].value)


def defined_functions(module: Any) -> list[Any]:
    """Those that are not kernels."""
    return [function for function in members(module, "func.func") if len(function.regions[0].blocks)]


def inline_fully(function: Any) -> None:
    """Private functions go once they are inlined."""
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    if "no_inline" in function.attributes:
        del function.attributes["no_inline"]


def optimise(module: Any) -> None:
    """Run the compiler's passes, which leave the module in MLIR's LLVM dialect."""
    PassManager.parse(steps.get_base_pipeline()).run(module.operation)
    for function in members(module, "llvm.func"):
        _give_slots_to_whole_function(function)


def as_text(module: Any, options: Mapping[str, Any]) -> str:
    """Of an optimised module, with the debug information that the options ask for."""
    if options.get("debug"):
        steps._emit_deferred_dbg_declares(module)
    text = io.StringIO()
    module.operation.print(enable_debug_info=bool(options.get("debug") or options.get("lineinfo")), file=text)
    return text.getvalue()


def _give_slots_to_whole_function(function: Any) -> None:
    """Move each stack slot of a fixed size to the first block, and drop the marks that would end its life early.

    LLVM turns only the first block's slots into registers. And a record that a device function returns is the
    address of a slot in that function, which must outlive it.
    """
    blocks = list(function.regions[0].blocks)
    for number, block in enumerate(blocks):
        for operation in list(block):
            name = operation.operation.name
            if name.startswith("llvm.intr.lifetime."):
                operation.erase()
            elif name == "llvm.alloca" and number > 0:
                size = operation.operands[0].owner
                if not isinstance(size, ir.Block) and size.operation.name == "llvm.mlir.constant":
                    operation.move_before(blocks[0].operations[0])
                    size.move_before(operation)


def compile_text(
    text: str, options: Mapping[str, Any], arch: Arch, *, to_ltoir: bool, edits: Sequence[tuple[str, str]] = ()
) -> bytes:
    """LTO-IR or PTX for the text of an optimised module.

    Below sm_100 the module goes through LLVM 7, and loses most attributes on the way. `edits` are regular
    expressions and their replacements, which put those back into the LLVM IR.
    """
    capability = str(arch).removeprefix("sm_")
    with pretend_device(arch), editing():
        module = ir.Module.parse(text)
        steps.run_pre_codegen_patterns(module)
        if steps._needs_llvm70_path(capability):
            as_arch = {**options, "chip": str(arch)}
            llvm_text = steps._call_llvm70_capi(module, as_arch, gen_lto=to_ltoir, gen_llvmir=True).decode()
            for pattern, replacement in (_LINE_INFO_EDIT, *edits):
                llvm_text = re.sub(pattern, replacement, llvm_text)
            llvm_ir = llvm_text.encode()
            nvvm_options = {"arch": f"compute_{capability}", "opt": 3 if options["opt_level"] else 0}
        else:
            llvm_ir = steps._prepare_llvm_ir(module)
            nvvm_options = steps._nvvm_options(capability, options)
    unit = CompilationUnit({**nvvm_options, "gen-lto": None} if to_ltoir else nvvm_options)
    unit.add_module(llvm_ir)
    unit.lazy_add_module(LibDevice().get())
    return bytes(unit.compile())
