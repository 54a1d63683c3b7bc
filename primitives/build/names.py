"""The name that a kernel has in its cubin, and so in a profiler."""

import re
import unicodedata
from collections.abc import Sequence

from .calls import Shim

_MOST_LETTERS = 48


def entry_name(function_name: str, shims: Sequence[Shim], blocks_per_cluster: int, *, is_optimised: bool = True) -> str:
    """Such as `rms_norm_256x8`, for 256 threads of 8 items each.

    It always has a suffix, so that a kernel may be called `exp` or `printf`, or after a C function that it calls.
    """
    name = _identifier(function_name) + ("" if is_optimised else "_noopt")
    if not shims:
        # Without a wrapper, one cubin serves whichever block a launch names.
        return f"{name}_anyblock"
    x, y, z = shims[0].block_dim
    sides = (x, y, z) if z > 1 else (x, y) if y > 1 else (x,)
    name += "_" + "by".join(map(str, sides))
    if tiles := [each.length for shim in shims for each in shim.call.parameters if each.kind == "items"]:
        name += f"x{max(tiles)}"
    if blocks_per_cluster > 1:
        name += f"_cluster{blocks_per_cluster}"
    return name


def _identifier(name: str) -> str:
    """PTX takes only ASCII. A letter loses its accent, and one of another alphabet becomes its code, as `u03c3`."""
    letters = (letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    spelled = "".join(letter if letter.isascii() else f"u{ord(letter):04x}" for letter in letters)
    # Leading underscores go too, since the compilers keep names such as `_Z...` and `__nv_...` for themselves.
    identifier = re.sub(r"\W+", "_", spelled).strip("_")[:_MOST_LETTERS]
    return identifier if identifier[:1].isalpha() else f"kernel{identifier}"
