"""Gives the link a kernel that Numba has lowered, and writes the wrappers' needs into its LLVM IR."""

import re
from collections.abc import Iterable
from typing import Any

from cuda.core import ObjectCode
from llvmlite import binding, ir
from numba.cuda.cudadrv import driver, nvvm
from numba.cuda.cudadrv.libs import get_cudalib
from numba.cuda.cudadrv.linkable_code import LinkableCode

from coopbench.primitives.build.linking import KernelLink, LinkOptions
from coopbench.primitives.build.needs import CallSite
from coopbench.primitives.machine.targets import Arch


def call_sites(library: Any) -> list[CallSite]:
    return [file for file in library._linking_files if isinstance(file, CallSite)]


_EDITS = {
    # With lineinfo=True, Numba gives this flag another merge rule than NVRTC does, and the two would not link.
    r'i32 2(, !"Debug Info Version")': r"i32 1\1",
    # To Numba an array of records is bytes, with no alignment, but C++ moves them as words.
    r"(?m)(alloca \[\d+ x \[\d+ x i8\]\])(, align \d+)?": r"\1, align 16",
    r"(?m)(addrspace\(3\) global \[\d+ x \[\d+ x i8\]\] undef), align [1248]$": r"\1, align 16",
}


def llvm_texts(library: Any) -> list[str]:
    texts = [str(module) for module in dict.fromkeys(library.modules)]
    for pattern, replacement in _EDITS.items():
        texts = [re.sub(pattern, replacement, text) for text in texts]
    return texts


def compile_files(files: Iterable[Any], arch: Arch, *, is_lto: bool) -> list[Any]:
    """The objects for some files to link. Given a path, Numba would keep the first text that it read there."""
    linker = driver._Linker(cc=_capability(arch), lto=is_lto)
    for file in files:
        linker.add_file_guess_ext(LinkableCode.from_path_or_obj(file))
    return list(linker._object_codes)


class LibraryLink(KernelLink):
    """Takes over a kernel's code library. It can then be linked for any number of architectures."""

    def __init__(self, library: Any, user_bounds: Any, name: str | None = None) -> None:
        self._library = library
        symbol = library._entry_name
        sites = call_sites(library)
        self._inline_callers()
        library._linking_files.difference_update(sites)
        options = LinkOptions(
            launch_bounds=user_bounds,
            max_registers=library._max_registers,
            is_lto=bool(library._lto),
            is_optimised=bool(library._nvvm_options["opt"]),
            has_named_globals=bool(library._linking_files) or "g" in library._nvvm_options,
        )
        super().__init__(symbol, name, sites, options)
        if self.bounds:
            threads, blocks = self.bounds
            nvvm.set_launch_bounds(library.get_function(symbol), (threads, blocks) if blocks else threads)
        if self.blocks_per_cluster > 1:
            self._set_cluster()
        library._max_registers = self._options.max_registers
        # This also renames the globals in which a debug kernel leaves its error, whose names start with the symbol.
        library._llvm_strs = [text.replace(symbol, self.entry) for text in llvm_texts(library)]
        library._ptx_cache.clear()

    def _own_key(self) -> object:
        return sorted(set(self._library.llvm_strs)), self._library._nvvm_options, nvvm.NVVM().get_version()

    def _own_ptx(self, arch: Arch) -> str:
        return str(self._library.get_asm_str(_capability(arch)))

    def _own_objects(self, arch: Arch) -> list[Any]:
        if self._options.is_lto:
            return [ObjectCode.from_ltoir(self._library.get_ltoir(_capability(arch)), name="kernel")]
        return [ObjectCode.from_ptx(ptx.encode()) for ptx in self._library.get_asm_strs(_capability(arch))]

    def _own_shared_arrays(self) -> tuple[list[int], bool]:
        arrays = [
            variable
            for module in set(self._library.modules)
            for variable in module.global_values
            if isinstance(variable, ir.GlobalVariable) and variable.addrspace == nvvm.ADDRSPACE_SHARED
        ]
        layout = binding.create_target_data(nvvm.NVVM().data_layout)
        sizes = [array.value_type.get_abi_size(layout) for array in arrays]
        return sizes, any(array.linkage == "external" for array in arrays)

    def _compile_files(self, arch: Arch) -> list[Any]:
        files = list(self._library._linking_files)
        if self._library.needs_cudadevrt:
            files.append(get_cudalib("cudadevrt", static=True))
        return compile_files(files, arch, is_lto=self._options.is_lto)

    def _inline_callers(self) -> None:
        """Local arrays stay in registers only if every function between the kernel and a shim is inlined."""
        if "g" in self._library._nvvm_options:
            return
        waiting = list(self._library._linking_libraries)
        while waiting:
            if call_sites(callee := waiting.pop()):
                waiting += callee._linking_libraries
                for function in callee._module.functions:
                    if not function.is_declaration and "noinline" not in function.attributes:
                        function.attributes.add("alwaysinline")
                        function._clear_string_cache()

    def _set_cluster(self) -> None:
        """With the cluster's size compiled in, any launcher's plain launch makes clusters."""
        kernel = self._library.get_function(self._library._entry_name)
        for axis, size in zip("xyz", (self.blocks_per_cluster, 1, 1), strict=True):
            annotation = kernel, f"cluster_dim_{axis}", ir.IntType(32)(size)
            kernel.module.add_named_metadata("nvvm.annotations", annotation)


def _capability(arch: Arch) -> tuple[int, int, str]:
    return *divmod(arch.number, 10), arch.suffix
