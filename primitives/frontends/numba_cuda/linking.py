"""Finishes a kernel that calls wrappers: its shims, scratch, launch bounds and checks."""

import functools
import math
import re
from typing import Any

from llvmlite import binding, ir
from numba.cuda.cudadrv import driver, nvvm

from coopbench.primitives.build import codegen, compiler, toolchain
from coopbench.primitives.build.cache import cached
from coopbench.primitives.build.needs import Block, describe_block
from coopbench.primitives.targets import STATIC_SHARED_BYTES, Arch, register_cap, round_up

from .lowering import CallSite, doubtful_lengths


def call_sites(library: Any) -> list[CallSite]:
    sites = (file for file in library._linking_files if isinstance(file, CallSite))
    return sorted(sites, key=lambda site: (str(site.wrapper), site.shim.symbol))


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
    """Takes over a kernel's code library after Numba has lowered it."""

    def __init__(self, library: Any, arch: Arch, user_bounds: Any) -> None:
        toolchain.check(arch)
        self._library = library
        self._arch = arch
        self._cc = (*divmod(arch.number, 10), arch.suffix)
        self._sites = call_sites(library)
        self.block = self._agreed_block()
        self._inline_callers()
        self._set_bounds(user_bounds)
        library._linking_files.difference_update(self._sites)
        library._llvm_strs = llvm_texts(library)
        library._ptx_cache.clear()
        self.dynamic_shared_bytes = self._dynamic_scratch()
        shims = [site.shim for site in self._sites]
        self._functions = sorted({f for shim in shims for f in shim.call.functions}, key=repr)
        self._source = codegen.translation_unit(shims, dynamic=self.dynamic_shared_bytes > 0) if shims else None

    def cubin(self) -> tuple[bytes, compiler.Resources]:
        library = self._library

        def build() -> bytes:
            self._check_lengths()
            return self._link.cubin()

        if library._linking_files or library.needs_cudadevrt:
            # The user's own files can change while the kernel's code does not.
            return compiler.unpack(build())
        options = library._nvvm_options, library._max_registers, library._lto, nvvm.NVVM().get_version()
        inputs = "cubin", sorted(set(library.llvm_strs)), self._source, self._functions, str(self._arch), options
        return compiler.unpack(cached(inputs, build))

    def ptx(self) -> str:
        """The PTX after link-time optimisation. Without that, as under debug=True, each part's PTX."""
        if self._library._lto:
            return self._link.ptx()
        return str(self._library.get_asm_str(self._cc))

    @functools.cached_property
    def _link(self) -> compiler.Link:
        library = self._library
        linker = driver._Linker(cc=self._cc, lto=library._lto)
        library._link_all(linker, self._cc)
        shims = [compiler.compile_source(self._source, self._arch)] if self._source else []
        # The host may read globals by name: those of the user's own files, and a debug kernel's error code.
        prune = library._lto and not library._linking_files and "g" not in library._nvvm_options
        objects = [*linker._object_codes, *shims, *(function.build(self._arch) for function in self._functions)]
        return compiler.Link(objects, self._arch, library._entry_name, library._max_registers, prune)

    def _agreed_block(self) -> Block | None:
        if not self._sites:
            return None
        first = self._sites[0]
        for site in self._sites:
            if site.shim.block_dim != first.shim.block_dim:
                raise ValueError(
                    f"one kernel calls {first.wrapper}, built for {describe_block(first.shim.block_dim)} threads "
                    f"per block, and {site.wrapper}, built for {describe_block(site.shim.block_dim)}. Build one "
                    "of them with policy=other.policy, so that they share a shape."
                )
        return Block(first.shim.block_dim, str(first.wrapper))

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

    def _set_bounds(self, user_bounds: Any) -> None:
        if self.block is None:
            return
        library, threads = self._library, math.prod(self.block.dim)
        if user_bounds is None:
            # A bound that the user gave wins. Otherwise the loosest does, since a tight one can cause spills.
            wrappers = [site.wrapper for site in self._sites]
            given = [wrapper._min_blocks() for wrapper in wrappers if wrapper._bounds_given]
            most, blocks = threads, max(given) if given else min(wrapper._min_blocks() for wrapper in wrappers)
            nvvm.set_launch_bounds(library.get_function(library._entry_name), (most, blocks) if blocks else most)
        else:
            most, blocks, *_ = (user_bounds, 0) if isinstance(user_bounds, int) else (*user_bounds, 0)
        if most < threads:
            raise ValueError(
                f"the kernel has launch_bounds of {most} threads, but its {self.block.built_by} was built for "
                f"{threads}. Leave launch_bounds out, or raise it to {threads}."
            )
        if not library._lto:
            # The shims are then compiled apart from the kernel, and its bounds do not reach them.
            library._max_registers = library._max_registers or register_cap(most, blocks)

    def _dynamic_scratch(self) -> int:
        """The bytes that a launch must add: none while the kernel's shared memory fits in 48 KiB."""
        scratch = codegen.scratch_bytes(site.shim for site in self._sites)
        arrays = [
            variable
            for module in set(self._library.modules)
            for variable in module.global_values
            if isinstance(variable, ir.GlobalVariable) and variable.addrspace == nvvm.ADDRSPACE_SHARED
        ]
        layout = binding.create_target_data(nvvm.NVVM().data_layout)
        own = sum(round_up(array.value_type.get_abi_size(layout), codegen.SCRATCH_ALIGNMENT) for array in arrays)
        if not scratch or scratch + own <= STATIC_SHARED_BYTES:
            return 0
        need = f"the kernel needs {scratch:,} bytes of shared memory for its wrappers and {own:,} for its own arrays"
        if scratch + own > (limit := self._arch.shared_bytes_per_block):
            raise ValueError(f"{need}, and {self._arch.name} has {limit:,} for a block. Use a smaller tile.")
        if any(array.linkage == "external" for array in arrays):
            raise ValueError(
                f"{need}. Over {STATIC_SHARED_BYTES:,} the wrappers take the dynamic shared memory, which the "
                "kernel already uses. Give its shared arrays fixed sizes, or pass a part of one as storage=."
            )
        return scratch

    def _check_lengths(self) -> None:
        if not self._sites:
            return
        for symbol, name, length in doubtful_lengths(self._library.get_asm_str(self._cc)):
            site = next(site for site in self._sites if site.shim.symbol == symbol)
            parameter = next(parameter for parameter in site.shim.call.parameters if parameter.name == name)
            if length is None and parameter.kind == "items" and self._library._nvvm_options["opt"]:
                raise ValueError(
                    f"{site.wrapper} needs a cuda.local.array of {parameter.length} as {name}, but got an array "
                    "whose length is not a constant. Check the order of the arguments."
                )
            if length is not None and not parameter.fits(length):
                raise site.wrapper._wrong_length(parameter, length)
