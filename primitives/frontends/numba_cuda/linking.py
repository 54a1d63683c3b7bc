"""Finishes a kernel that Numba has lowered: its shims, scratch, launch bounds and checks."""

import hashlib
import re
from dataclasses import replace
from typing import Any

from cuda.core import ObjectCode
from llvmlite import binding, ir
from numba.cuda.cudadrv import driver, nvvm
from numba.cuda.cudadrv.libs import get_cudalib
from numba.cuda.cudadrv.linkable_code import LinkableCode

from coopbench.primitives.build import cache, codegen, compiler, needs, toolchain
from coopbench.primitives.build.kernels import Cubin
from coopbench.primitives.build.needs import Block, CallSite
from coopbench.primitives.build.stand_ins import compile_shims
from coopbench.primitives.build.writes import written_parameters
from coopbench.primitives.targets import Arch, register_cap, round_up

from .lowering import doubtful_lengths


def call_sites(library: Any) -> list[CallSite]:
    sites = (file for file in library._linking_files if isinstance(file, CallSite))
    return sorted(sites, key=lambda site: (site.wrapper, site.shim.symbol))


_REPAIRS = {
    # With lineinfo=True, Numba gives this flag another merge rule than NVRTC does, and the two would not link.
    r'i32 2(, !"Debug Info Version")': r"i32 1\1",
    # To Numba an array of records is bytes, with no alignment, but C++ moves them as words.
    r"(?m)(alloca \[\d+ x \[\d+ x i8\]\])(, align \d+)?": r"\1, align 16",
    r"(?m)(addrspace\(3\) global \[\d+ x \[\d+ x i8\]\] undef), align [1248]$": r"\1, align 16",
}


def llvm_texts(library: Any) -> list[str]:
    texts = [str(module) for module in dict.fromkeys(library.modules)]
    for pattern, replacement in _REPAIRS.items():
        texts = [re.sub(pattern, replacement, text) for text in texts]
    return texts


class KernelLink:
    """Takes over a kernel's code library. It can then be linked for any number of architectures."""

    def __init__(self, library: Any, user_bounds: Any) -> None:
        self._library = library
        self._sites = call_sites(library)
        self._shims = [site.shim for site in self._sites]
        self._functions = sorted({function for shim in self._shims for function in shim.call.functions}, key=repr)
        self.block = needs.agreed_block([Block(site.shim.block_dim, site.wrapper) for site in self._sites])
        self.blocks_per_cluster = needs.agreed_cluster(self._sites)
        self._inline_callers()
        if self.block:
            self._set_bounds(self.block, user_bounds)
        if self.blocks_per_cluster > 1:
            self._set_cluster()
        library._linking_files.difference_update(self._sites)
        library._llvm_strs = llvm_texts(library)
        library._ptx_cache.clear()

    def scratch_bytes(self, arch: Arch) -> int:
        """The dynamic shared memory that a launch must give the wrappers."""
        arrays = [
            variable
            for module in set(self._library.modules)
            for variable in module.global_values
            if isinstance(variable, ir.GlobalVariable) and variable.addrspace == nvvm.ADDRSPACE_SHARED
        ]
        layout = binding.create_target_data(nvvm.NVVM().data_layout)
        own_bytes = sum(round_up(array.value_type.get_abi_size(layout), codegen.SCRATCH_ALIGNMENT) for array in arrays)
        has_own_dynamic = any(array.linkage == "external" for array in arrays)
        return needs.dynamic_scratch_bytes(self._sites, own_bytes, has_own_dynamic, arch)

    def cubin(self, arch: Arch) -> tuple[Cubin, str]:
        """The cubin, and its key in the cache."""
        toolchain.check(arch)
        if reason := needs.cluster_objection(self.blocks_per_cluster, arch):
            raise ValueError(reason)
        library = self._library
        source = self._shim_source(arch)
        # The user's C++ counts as it compiles now, since its files and headers can change while the kernel does not.
        files = self._compile_files(arch)
        operators = [function.build(arch) for function in self._functions if function.source]
        users_code = sorted(hashlib.sha256(code.code).hexdigest() for code in (*files, *operators))
        options = library._nvvm_options, library._max_registers, library._lto, nvvm.NVVM().get_version()
        inputs = "cubin", sorted(set(library.llvm_strs)), source, self._functions, users_code, str(arch), options

        def link() -> bytes:
            ptx = library.get_asm_str(_capability(arch))
            self._check_lengths(ptx)
            written = written_parameters(ptx, library._entry_name, self._shims)
            return replace(self._link(arch, files).cubin(), written_parameters=written).to_bytes()

        return Cubin.from_bytes(cache.cached(inputs, link)), cache.key_for(inputs)

    def ptx(self, arch: Arch) -> str:
        """The PTX after link-time optimisation. Without that, as under debug=True, each part's PTX."""
        if self._library._lto:
            return self._link(arch, self._compile_files(arch)).ptx()
        return str(self._library.get_asm_str(_capability(arch)))

    def _shim_source(self, arch: Arch) -> str | None:
        return codegen.translation_unit(self._shims, dynamic=self.scratch_bytes(arch) > 0) if self._shims else None

    def _compile_files(self, arch: Arch) -> list[Any]:
        """The objects for what the kernel links. Given a path, Numba would keep the first text that it read there."""
        linker = driver._Linker(cc=_capability(arch), lto=self._library._lto)
        for file in self._library._linking_files:
            linker.add_file_guess_ext(LinkableCode.from_path_or_obj(file))
        if self._library.needs_cudadevrt:
            linker.add_file_guess_ext(get_cudalib("cudadevrt", static=True))
        return list(linker._object_codes)

    def _link(self, arch: Arch, files: list[Any]) -> compiler.Link:
        library = self._library
        if library._lto:
            objects = [ObjectCode.from_ltoir(library.get_ltoir(_capability(arch)), name="kernel")]
        else:
            objects = [ObjectCode.from_ptx(ptx.encode()) for ptx in library.get_asm_strs(_capability(arch))]
        objects += files
        if self._sites:
            objects.append(compile_shims(self._sites, arch, dynamic=self.scratch_bytes(arch) > 0))
        objects += [function.build(arch) for function in self._functions]
        # The host may read globals by name: those of the user's own files, and a debug kernel's error code.
        prune = library._lto and not library._linking_files and "g" not in library._nvvm_options
        return compiler.Link(objects, arch, library._entry_name, library._max_registers, prune)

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

    def _set_bounds(self, block: Block, user_bounds: Any) -> None:
        library = self._library
        threads, blocks = needs.launch_bounds(block, self._sites, user_bounds)
        if user_bounds is None:
            nvvm.set_launch_bounds(library.get_function(library._entry_name), (threads, blocks) if blocks else threads)
        if not library._lto:
            # The shims are then compiled apart from the kernel, and its bounds do not reach them.
            library._max_registers = library._max_registers or register_cap(threads, blocks)

    def _set_cluster(self) -> None:
        """With the cluster's size compiled in, any launcher's plain launch makes clusters."""
        kernel = self._library.get_function(self._library._entry_name)
        for axis, size in zip("xyz", (self.blocks_per_cluster, 1, 1), strict=True):
            annotation = kernel, f"cluster_dim_{axis}", ir.IntType(32)(size)
            kernel.module.add_named_metadata("nvvm.annotations", annotation)

    def _check_lengths(self, ptx: str) -> None:
        for symbol, name, length in doubtful_lengths(ptx):
            site = next(site for site in self._sites if site.shim.symbol == symbol)
            parameter = next(parameter for parameter in site.shim.call.parameters if parameter.name == name)
            if length is not None:
                needs.check_length(site.wrapper, parameter, length)
            elif parameter.kind == "items" and self._library._nvvm_options["opt"]:
                raise ValueError(
                    f"{site.wrapper} needs a cuda.local.array of {parameter.length} as {name}, but got an array "
                    "whose length is not a constant. Check the order of the arguments."
                )


def _capability(arch: Arch) -> tuple[int, int, str]:
    return *divmod(arch.number, 10), arch.suffix
