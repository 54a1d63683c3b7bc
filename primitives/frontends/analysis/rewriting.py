"""Writes a kernel's repairs into its IR, before the compiler types it."""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

from coopbench.primitives.frontends.traits import NO_REPAIR

from .findings import Findings, WrapperCall
from .inlining import InlinedKernel, node_kind
from .values import Path


def repaired_ir(function: FunctionType, ir_package: str, findings: Findings) -> Any:
    """None if the kernel needs no change. A device function is inlined only if there is one to make in it."""
    repaired = {call.site.path: call for call in findings.calls if call.repair != NO_REPAIR}
    counted = {tile for call in findings.calls if call.repair.adds_valid for tile in call.padding.loaded_into}
    loads = {call.site.path: tile for call in findings.calls if (tile := call.loaded_tile) and tile in counted}
    # A struct is an address, which must not outlive the device function that it is in.
    structs = [call.site.path for call in findings.calls if _gives_struct(call) and len(call.site.path) > 1]
    paths = [*repaired, *loads, *structs, *findings.struct_copies]
    if not paths:
        return None
    kernel = InlinedKernel(function, ir_package, only={path[:depth] for path in paths for depth in range(len(path))})
    for block in kernel.blocks.values():
        writer = _BlockWriter(kernel)
        for statement in block.body:
            path = site.path if (site := kernel.sites.get(id(statement))) else ()
            if path in repaired:
                writer.repair_call(statement, repaired[path])
            if path in findings.struct_copies:
                wrapper, dtype = findings.struct_copies[path]
                writer.copy_struct(statement, wrapper._struct_copier(dtype))
            writer.body.append(statement)
            if path in loads:
                writer.keep_count(statement, loads[path])
        block.body = writer.body
    return kernel.finished_code()


def _gives_struct(call: WrapperCall) -> bool:
    return call.traits.struct_result is not None and call.is_result_used


class _BlockWriter:
    """Collects a block's new statements in `body`."""

    def __init__(self, kernel: InlinedKernel) -> None:
        self._scope = kernel.scope
        self._nodes = kernel.nodes
        self.body: list[Any] = []

    def repair_call(self, statement: Any, call: WrapperCall) -> None:
        loc = statement.loc
        keywords = list(statement.value.kws)
        arguments = list(statement.value.args)
        if call.repair.adds_valid:
            counts = [self._count_of(tile, loc) for tile in sorted(call.padding.loaded_into)]
            valid = counts[0] if len(counts) == 1 else self._assigned(self._call(max, counts, loc), loc)
            # The source may pass None as `valid`.
            named = call.wrapper._signature.bind(*arguments, **dict(keywords)).arguments
            arguments, keywords = [], list({**named, "valid": valid}.items())
        statement.value = self._call(call.repaired_wrapper, arguments, loc, keywords)

    def copy_struct(self, statement: Any, copier: Any) -> None:
        """To Numba a struct is an address, and a wrapper's result is overwritten when its call runs again."""
        loc = statement.loc
        source = statement.value if node_kind(statement.value) == "Var" else self._assigned(statement.value, loc)
        statement.value = self._call(copier, [source], loc)

    def keep_count(self, load: Any, tile: Path) -> None:
        self.body.append(self._nodes.Assign(load.target, self._count_of(tile, load.loc), load.loc))

    def _count_of(self, tile: Path, loc: Any) -> Any:
        return self._scope.get_or_define("$count_" + "_".join(map(str, tile)), loc)

    def _call(self, function: Any, arguments: Iterable[Any], loc: Any, keywords: Iterable[Any] = ()) -> Any:
        callee = self._assigned(self._nodes.Global("repair", function, loc), loc)
        return self._nodes.Expr.call(callee, list(arguments), list(keywords), loc)

    def _assigned(self, value: Any, loc: Any) -> Any:
        variable = self._scope.make_temp(loc)
        self.body.append(self._nodes.Assign(value, variable, loc))
        return variable
