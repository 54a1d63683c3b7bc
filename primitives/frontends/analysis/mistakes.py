"""Errors for a beginner's mistakes, in place of the compiler's own, which name no remedy."""

from collections.abc import Mapping
from types import FunctionType
from typing import Any

from coopbench.primitives.build.calls import CallError
from coopbench.primitives.frontends.protocol import Collective

from .inlining import SourceSite
from .values import Op, Value

_FACTORY_PACKAGES = ("coopbench.primitives.block.", "coopbench.primitives.warp.")


def check_callee(callee: Any, site: SourceSite) -> None:
    if isinstance(callee, FunctionType) and callee.__module__.startswith(_FACTORY_PACKAGES):
        factory = f"cb.{callee.__module__.split('.')[2]}.{callee.__name__}"
        raise CallError(
            f"{site} calls {factory} inside a kernel, but a factory runs on the host. Call it before the kernel is "
            f"defined, as in wrapper = {factory}(...), and call that wrapper in the kernel."
        )


def check_arguments(wrapper: Collective, arguments: Mapping[str, Value], site: SourceSite) -> None:
    for name, value in arguments.items():
        if _computes_with_whole_array(value):
            raise CallError(
                f"{site} gives {wrapper} arithmetic on a whole local array as {name}, and a kernel cannot make a new "
                "array. Compute each slot in a loop, as in for i in range(len(items)): items[i] *= items[i], and "
                "pass the local array."
            )


def _computes_with_whole_array(value: Value) -> bool:
    operands = value.parts[1:] if value.op is Op.APPLY and value.slot is None else ()
    return any(each.op is Op.LOCAL_ARRAY or _computes_with_whole_array(each) for each in operands)
