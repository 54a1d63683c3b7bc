"""Gives the link a kernel that has been lowered to MLIR, and writes the wrappers' needs into it."""

import math
import re
from typing import Any

from cuda.core import ObjectCode
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir.lowering_utilities import get_type_storage_layout
from numba_cuda_mlir.mlir_lowering import get_mlir_module_str

from coopbench.primitives.build.linking import KernelLink, LinkOptions
from coopbench.primitives.frontends.python_functions import renumbered
from coopbench.primitives.machine.targets import Arch

from . import freshness, modules, values
from .lowering import call_sites

_SHARED_ADDRESS_SPACE = 3


class ModuleLink(KernelLink):
    """Takes over the module in the compiler's `metadata` for a kernel.

    Attributes:
        text: The module after the compiler's passes.
    """

    def __init__(self, metadata: dict[str, Any], name: str | None = None) -> None:
        self._jit_options = options = metadata["targetoptions"]
        self._linker = metadata["linker"]
        if options.get("ptxas_options"):
            raise ValueError("ptxas_options= does not reach coopbench's link. Leave it out, or use max_registers=.")
        module = metadata["mlir_module"]
        with modules.editing():
            sites = call_sites(get_mlir_module_str(metadata))
            kernel = modules.members(module, "gpu.func")[0]
            link_options = LinkOptions(
                launch_bounds=options["launch_bounds"],
                max_registers=options["max_registers"],
                is_lto=options["lto"] if options["_lto_explicit"] else not options["debug"],
                is_optimised=options["opt_level"] > 0,
                has_named_globals=bool(metadata["linked_external_link_items"]) or options["debug"],
            )
            super().__init__(modules.symbol(kernel), name, sites, link_options)
            self._shared_arrays = _shared_arrays(module)
            self._set_attributes(kernel)
            _inline_callers(module)
            modules.optimise(module)
            self.text = modules.as_text(module, options)

    def _set_attributes(self, kernel: Any) -> None:
        kernel.attributes["sym_name"] = ir.StringAttr.get(self.entry)
        if self.bounds:
            threads, blocks = self.bounds
            kernel.attributes["nvvm.maxntid"] = ir.DenseI32ArrayAttr.get([threads, 1, 1])
            if blocks:
                kernel.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(values.integer_type(32), blocks)
        if self.blocks_per_cluster > 1:
            # With the cluster's size compiled in, any launcher's plain launch makes clusters.
            kernel.attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get([self.blocks_per_cluster, 1, 1])

    def _cluster_edits(self) -> list[tuple[str, str]]:
        """Annotate the kernel with its cluster's size, beside the annotation that makes it a kernel."""
        if self.blocks_per_cluster == 1:
            return []
        sizes = f'!"cluster_dim_x", i32 {self.blocks_per_cluster}, !"cluster_dim_y", i32 1, !"cluster_dim_z", i32 1'
        return [(rf'(@"?{re.escape(self.entry)}"?, !"kernel", i32 1)', rf"\1, {sizes}")]

    def _compile(self, arch: Arch, *, to_ltoir: bool) -> bytes:
        return modules.compile_text(self.text, self._jit_options, arch, to_ltoir=to_ltoir, edits=self._cluster_edits())

    def _own_key(self) -> object:
        options = [self._jit_options[name] for name in ("fastmath", "opt", "opt_level", "debug", "lineinfo")]
        return self.entry, renumbered(self.text, modules.SERIAL), options, freshness.compiler_key()

    def _own_ptx(self, arch: Arch) -> str:
        return self._compile(arch, to_ltoir=False).decode().rstrip("\0")

    def _own_objects(self, arch: Arch) -> list[Any]:
        if self._options.is_lto:
            return [ObjectCode.from_ltoir(self._compile(arch, to_ltoir=True), name="kernel")]
        return [ObjectCode.from_ptx(self._own_ptx(arch).encode())]

    def _own_shared_arrays(self) -> tuple[list[int], bool]:
        return self._shared_arrays

    def _compile_files(self, arch: Arch) -> list[Any]:
        self._linker._materialize_pending_cu()
        # Two operators that numba-cuda compiled may need the same file.
        builders = (function.build_files for function in self._functions if function.build_files)
        of_operators = {bytes(code.code): code for build in builders for code in build(arch)}
        return [*self._linker._object_codes, *of_operators.values()]


def _shared_arrays(module: Any) -> tuple[list[int], bool]:
    """A shared array of a fixed size is a global memref. The dynamic shared memory is a global of LLVM's."""
    arrays = [ir.MemRefType(each.attributes["type"].value) for each in modules.members(module, "memref.global")]
    sizes = [
        math.prod(array.shape) * get_type_storage_layout(array.element_type)[0]
        for array in arrays
        if array.memory_space is not None
    ]
    spaces = [each.attributes["addr_space"].value for each in modules.members(module, "llvm.mlir.global")]
    return sizes, _SHARED_ADDRESS_SPACE in spaces


def _inline_callers(module: Any) -> None:
    """Local arrays stay in registers only if every function between the kernel and a shim is inlined."""
    texts = {function: str(function) for function in modules.defined_functions(module)}
    waiting = [function for function, text in texts.items() if call_sites(text)]
    while waiting:
        callee = waiting.pop()
        if texts.pop(callee, None):
            modules.inline_fully(callee)
            waiting += [function for function, text in texts.items() if modules.symbol(callee) in text]
