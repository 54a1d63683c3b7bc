"""The guard on the length of a local array, which is not part of the array's type.

A front end compares the length before each call, and traps if it is wrong. The optimiser removes the trap where the
length is right. Any other trap is found in the PTX, and the kernel is refused. Only storage of a size that the launch
decides gets to run.
"""

import re
from collections.abc import Sequence

from .calls import Parameter, Shim
from .needs import CallSite

_MARK = "// coopbench length"


def trap_assembly(shim: Shim, parameter: Parameter) -> str:
    """Inline PTX, whose one operand is the wrong length as a 64-bit integer."""
    return f"trap; {_MARK} {shim.symbol} {parameter.name} $0"


def check_length(wrapper: object, parameter: Parameter, length: int) -> None:
    """Refuse a local array, or the user's storage, whose length does not suit the wrapper."""
    if parameter.kind == "storage" and length < parameter.length:
        raise ValueError(
            f"{wrapper} needs {parameter.length} bytes of storage, but got an array of {length}. "
            "Size it with cuda.shared.array(wrapper.storage_bytes, numba.uint8)."
        )
    if parameter.kind == "items" and length != parameter.length:
        raise ValueError(
            f"{wrapper} was built for {parameter.length} items per thread, but {parameter.name} is an array of "
            f"{length}. Give it {parameter.length}: size tiles by wrapper.items_per_thread, and build wrappers that "
            "share one with the same policy=."
        )


def not_a_local_array(wrapper: object, parameter: Parameter) -> ValueError:
    return ValueError(
        f"{wrapper} needs a cuda.local.array of {parameter.length} as {parameter.name}, but got a part of global "
        "memory, or another array whose length is not a constant. Move the items through a local array, with "
        "cb.block.load and store or a loop, or check the order of the arguments."
    )


def check_lengths(ptx: str, sites: Sequence[CallSite], *, is_optimised: bool) -> None:
    for symbol, name, length in _remaining_traps(ptx):
        site = next(site for site in sites if site.shim.symbol == symbol)
        parameter = next(parameter for parameter in site.shim.call.parameters if parameter.name == name)
        if length is not None:
            check_length(site.wrapper, parameter, length)
        elif parameter.kind == "items" and is_optimised:
            raise not_a_local_array(site.wrapper, parameter)


def _remaining_traps(ptx: str) -> list[tuple[str, str, int | None]]:
    """The shim, the parameter and the length, if it is a constant, for each trap that was not removed."""
    found: list[tuple[str, str, int | None]] = []
    for function in re.split(r"\.(?:entry|func)\b", ptx):
        for symbol, name, operand in re.findall(rf"{_MARK} (\w+) (\w+) (%?\w+)", function):
            constants = re.findall(rf"mov\.[bu]64\s+{operand}, (\d+);", function) if "%" in operand else [operand]
            found += [(symbol, name, None if constant is None else int(constant)) for constant in constants or [None]]
    return found
