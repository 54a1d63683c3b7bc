"""Finishes a kernel that any front end has lowered: its shims, scratch, launch bounds and guards."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch, register_cap, round_up

from . import cache, codegen, compiler, needs, toolchain
from .calls import Shim
from .kernels import BuiltKernel, Cubin
from .lengths import check_lengths
from .names import entry_name
from .needs import Block, CallSite
from .writes import written_parameters

_CARVEOUTS = {"default": -1, "maxl1": 0, "maxshared": 100}


class LinkOptions(NamedTuple):
    """The kernel's options that bear on its link.

    Attributes:
        launch_bounds: The user's own, if any.
        has_named_globals: Whether the host may read globals by name: those of the user's own files, or a debug
            kernel's error code.
    """

    launch_bounds: Any
    max_registers: int | None
    is_lto: bool
    is_optimised: bool
    has_named_globals: bool


class KernelLink(ABC):
    """A subclass supplies the kernel's own code. It writes `entry`, `bounds` and `blocks_per_cluster` into that code.

    Attributes:
        entry: The kernel's symbol. That is made from `name`, which is its function's. With no `name`, it keeps the
            compiler's own `symbol`, which the compiler's launcher looks for.
        bounds: The most threads in a block and the fewest blocks on a multiprocessor, or 0. None if the kernel has
            its own or needs none.
    """

    def __init__(self, symbol: str, name: str | None, sites: Iterable[CallSite], options: LinkOptions) -> None:
        self._sites = sorted(sites, key=lambda site: (site.wrapper, site.shim.symbol))
        self._shims = [site.shim for site in self._sites]
        self._functions = sorted({function for shim in self._shims for function in shim.call.functions}, key=repr)
        self.block = needs.agreed_block([Block(site.shim.block_dim, site.wrapper) for site in self._sites])
        self.blocks_per_cluster = needs.agreed_cluster(self._sites)
        self.entry = symbol
        if name is not None:
            self.entry = entry_name(name, self._shims, self.blocks_per_cluster, is_optimised=options.is_optimised)
        self.bounds: tuple[int, int] | None = None
        self._given_max_registers = options.max_registers
        if self.block:
            bounds = needs.launch_bounds(self.block, self._sites, options.launch_bounds)
            if options.launch_bounds is None:
                self.bounds = bounds
            if not options.is_lto:
                # The shims are then compiled apart from the kernel, and its bounds do not reach them.
                options = options._replace(max_registers=options.max_registers or register_cap(*bounds))
        self._options = options

    @abstractmethod
    def _own_key(self) -> object:
        """What stands for the kernel's lowered code and its compiler in the cache."""

    @abstractmethod
    def _own_ptx(self, arch: Arch) -> str:
        """Its PTX before the link."""

    @abstractmethod
    def _own_objects(self, arch: Arch) -> list[Any]:
        """Its LTO-IR, or without link-time optimisation its PTX."""

    @abstractmethod
    def _own_shared_arrays(self) -> tuple[list[int], bool]:
        """The bytes of each of its shared arrays, and whether it uses the dynamic shared memory."""

    @abstractmethod
    def _compile_files(self, arch: Arch) -> list[Any]:
        """The objects for the files that it and its operators link."""

    @property
    def is_optimised(self) -> bool:
        return self._options.is_lto and self._options.is_optimised

    @property
    def tile_items(self) -> tuple[ItemType, ...]:
        """The types of the local arrays that the kernel gives to wrappers."""
        return tuple(each.dtype for shim in self._shims for each in shim.call.parameters if each.kind == "items")

    @property
    def register_limit(self) -> str | None:
        """The option that caps the registers, as a user would write it."""
        if self._given_max_registers:
            return f"max_registers={self._given_max_registers}"
        if self._options.launch_bounds is not None:
            return f"launch_bounds={self._options.launch_bounds}"
        if self.bounds and register_cap(*self.bounds) < register_cap(self.bounds[0], 1):
            return f"min_blocks_per_sm={self.bounds[1]}"
        return None

    def scratch_bytes(self, arch: Arch) -> int:
        """The dynamic shared memory that a launch must give the wrappers."""
        sizes, has_own_dynamic = self._own_shared_arrays()
        own_bytes = sum(round_up(size, codegen.SCRATCH_ALIGNMENT) for size in sizes)
        own_bytes += sum({shim.call.staging_bytes for shim in self._shims})
        return needs.dynamic_scratch_bytes(self._sites, own_bytes, has_own_dynamic, arch)

    def check_launch(self, kernel_name: str, grid: Sequence[int], block: Sequence[int]) -> None:
        """For a launch by the front end's own launcher."""
        if self.block:
            self.block.check_launch(tuple(block), kernel_name)
        if grid[0] % self.blocks_per_cluster:
            raise needs.cluster_grid_error(self.blocks_per_cluster)

    def built(self, arch: Arch, carveout: str | int | None, **more: Any) -> BuiltKernel:
        """`more` are the fields that only the front end knows."""
        cubin, cubin_key = self.cubin(arch)
        return BuiltKernel(
            name=self.entry,
            cubin=cubin,
            cubin_key=cubin_key,
            block=self.block,
            blocks_per_cluster=self.blocks_per_cluster,
            scratch_bytes=self.scratch_bytes(arch),
            carveout=_CARVEOUTS[carveout.lower()] if isinstance(carveout, str) else carveout,
            **more,
        )

    def cubin(self, arch: Arch) -> tuple[Cubin, str]:
        """The cubin, and its key in the cache."""
        toolchain.check(arch)
        if reason := needs.cluster_objection(self.blocks_per_cluster, arch):
            raise ValueError(reason)
        is_dynamic = self.scratch_bytes(arch) > 0
        source = codegen.translation_unit(self._shims, dynamic=is_dynamic) if self._shims else None
        # The user's C++ counts as it compiles now, since its files and headers can change while the kernel does not.
        files = self._compile_files(arch)
        operators = [function.build(arch) for function in self._functions if function.source]
        users_code = sorted(hashlib.sha256(code.code).hexdigest() for code in (*files, *operators))
        inputs = "cubin", self._own_key(), source, self._functions, users_code, str(arch), self._options

        def link() -> bytes:
            ptx = self._own_ptx(arch)
            check_lengths(ptx, self._sites, is_optimised=self._options.is_optimised)
            written = written_parameters(ptx, self.entry, self._shims)
            return replace(self._link(arch, files).cubin(), written_parameters=written).to_bytes()

        return Cubin.from_bytes(cache.cached(inputs, link)), cache.key_for(inputs)

    def ptx(self, arch: Arch) -> str:
        """The PTX after link-time optimisation. Without that, as under debug=True, the kernel's own PTX."""
        return self._link(arch, self._compile_files(arch)).ptx() if self._options.is_lto else self._own_ptx(arch)

    def _link(self, arch: Arch, files: list[Any]) -> compiler.Link:
        objects = [*self._own_objects(arch), *files]
        if self._sites:
            objects.append(_compile_shims(self._sites, arch, dynamic=self.scratch_bytes(arch) > 0))
        objects += [function.build(arch) for function in self._functions]
        prune = self._options.is_lto and not self._options.has_named_globals
        return compiler.Link(objects, arch, self.entry, self._options.max_registers, prune)


def _compile_shims(sites: Sequence[CallSite], arch: Arch, *, dynamic: bool) -> Any:
    """LTO-IR. A shim whose stored knobs the compiler refuses gives way to one with the next best."""
    try:
        return compiler.compile_source(codegen.translation_unit([site.shim for site in sites], dynamic=dynamic), arch)
    except compiler.BuildError:
        by_shim = {site.shim: site for site in sites}
        shims = [_accepted_shim(site, arch, dynamic) for site in by_shim.values()]
        return compiler.compile_source(codegen.translation_unit(shims, dynamic=dynamic), arch)


def _accepted_shim(site: CallSite, arch: Arch, dynamic: bool) -> Shim:
    if not (error := _refusal(site.shim, arch)):
        return site.shim
    for shim in site.stand_ins():
        # Dynamic scratch has been sized already.
        fits = not dynamic or shim.scratch_bytes <= site.shim.scratch_bytes
        if fits and not _refusal(shim, arch):
            site.note_refusal(error)
            return shim
    raise error


def _refusal(shim: Shim, arch: Arch) -> compiler.BuildError | None:
    try:
        compiler.compile_source(codegen.translation_unit([shim], dynamic=shim.shares_scratch), arch)
    except compiler.BuildError as error:
        return error
    return None
