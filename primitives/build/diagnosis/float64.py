"""Finds float64 arithmetic in a kernel whose data is narrower."""

import re
from collections.abc import Iterator

from coopbench.primitives.items import structs

from .evidence import Evidence, Finding

# A conversion alone is no arithmetic, but one from float64 to float64 is a rounding, such as `floor`.
_ARITHMETIC = re.compile(r"\b(?:(?:add|sub|mul|fma|mad|div|rcp|r?sqrt|min|max|setp)[.\w]*|cvt[.\w]*\.f64)\.f64\s[^;]*;")
#: The float32 sine, cosine and tangent multiply by this float64, pi / 2**65, but only for angles over about 100,000.
LARGE_ANGLE_FACTOR = "0d3BF921FB54442D19"
_NAMES_SHOWN = 6


def find_float64(evidence: Evidence) -> Iterator[Finding]:
    items = {*(array.item for array in evidence.arrays.values()), *evidence.tile_items}
    if any(leaf.name in ("float64", "complex128") for item in items for _, leaf in structs.leaves(item.numpy)):
        return
    found = [each for each in _ARITHMETIC.findall(evidence.ptx) if LARGE_ANGLE_FACTOR not in each]
    # Numba compares a signed integer with an unsigned one as float64, which widens none of the kernel's floats.
    widens_floats = re.search(r"\bcvt[.\w]*\.f64\.b?f(16|32)\b", evidence.ptx)
    count = len(found)
    if not count or (not widens_floats and all(each.startswith("setp") for each in found)):
        return
    problem = f"It computes in float64, in {count:,} instruction{'s' * (count > 1)}, but is given no float64 array."
    if names := evidence.float64_variables:
        more = ", ..." if len(names) > _NAMES_SHOWN else "."
        problem += f" These variables are float64: {', '.join(names[:_NAMES_SHOWN])}{more}"
    remedy = (
        "A Python float such as 0.0 is a float64, also as an argument, and so is a float32 that is combined with an "
        "integer, or a quotient of integers. Put np.float32(...) around such constants, arguments and integers."
    )
    yield Finding("float64", problem, remedy)
