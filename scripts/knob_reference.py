"""Prints docs/knobs.md from the knob declarations."""

from collections.abc import Iterable

from coopbench.primitives import block, warp  # noqa: F401 (importing them defines the subclasses of Primitive)
from coopbench.primitives.block.topk import TopK
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.policy.knobs import SHAPE_KNOBS, Knob
from coopbench.primitives.tile import knobs as tile_knobs
from coopbench.primitives.wrappers.primitive import Primitive

HEAD = """# Knob reference

A knob changes how a wrapper works, but not what it computes, unless its note says so. To set one, give its keyword to
the factory, as in `cb.block.load("int32", algorithm="transpose")`.

A knob that you leave out comes from `policy=`, or else from the [tables](policies.md). The default below applies only
if neither has it, and is CUB's own where CUB has one.

A policy holds the knobs of several wrappers, so it needs longer names for some, such as `load_algorithm`. Use those
names with `policy.knobs`, `cb.find_policy` and the `pin` of `tile.jit` or `cb.autotune`.

`make docs` writes this page from the knobs' declarations.
"""


def legal_values(knob: Knob) -> str:
    return knob.legal_values if isinstance(knob.values, range) else ", ".join(f"`{v}`" for v in knob.values)


def section(title: str, knobs: Iterable[Knob]) -> str:
    rows = [f"## {title}", "", "| Keyword | Name in a policy | Values | Default | Notes |", "|---|---|---|---|---|"]
    for knob in knobs:
        rows.append(f"| `{knob.keyword}` | `{knob.name}` | {legal_values(knob)} | `{knob.default}` | {knob.doc} |")
    return "\n".join(rows) + "\n"


def tile_section() -> str:
    """These have no keyword, and their untuned values depend on the call."""
    of_wrappers = [f"`{knob.name}`" for knob in tile_knobs.WRAPPERS_KNOBS if knob not in tile_knobs.KNOBS]
    rows = [
        "## Tile kernels",
        "",
        "A [tile kernel](tile-kernels.md#tuning) has these knobs, whose untuned values depend on the call.",
        "Its steps may also bring these of the wrappers:",
        f"{', '.join(of_wrappers)}.",
        "",
        "| Name | Values | Notes |",
        "|---|---|---|",
        *(f"| `{knob.name}` | {legal_values(knob)} | {knob.doc} |" for knob in tile_knobs.KNOBS),
    ]
    return "\n".join(rows) + "\n"


def descendants(kind: type[Primitive]) -> list[type[Primitive]]:
    return [found for child in kind.__subclasses__() for found in (child, *descendants(child))]


def page() -> str:
    titled = {
        (str(kind.name) if isinstance(kind.name, str) else "block scans"): kind.knobs
        for kind in descendants(Primitive)
        if vars(kind).get("knobs")
    }
    # Its knobs depend on its arguments.
    titled[TopK.name] = TopK(INT32, 1, is_clustered=True).knobs
    sections = [section(title, knobs) for title, knobs in sorted(titled.items())]
    return "\n".join([HEAD, tile_section(), section("Every wrapper", SHAPE_KNOBS), *sections])


if __name__ == "__main__":
    print(page(), end="")
