"""Prints docs/knobs.md from the knob declarations."""

from collections.abc import Iterable, Sequence

from coopbench.primitives import block, warp  # noqa: F401 (importing them defines the subclasses of Primitive)
from coopbench.primitives.block.topk import TopK
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.policy.knobs import SHAPE_KNOBS, Knob
from coopbench.primitives.tile import knobs as tile_knobs
from coopbench.primitives.wrappers.primitive import Primitive

HEAD = """# Knob reference

A knob changes how a kernel works, but not what it computes, unless its note says so. The operations have
[a few more](operations.md#tuning). `make docs` writes this page from the knobs' declarations.

## Tile kernels

To [fix one of these](tile-kernels.md#tuning), give it to `tile.jit` in `pin`. Their untuned values depend on the call.
"""

WRAPPERS = """## Wrappers

To set a knob, give its keyword to the factory, as in `cb.block.load("int32", algorithm="transpose")`. One that you
leave out comes from `policy=`, or else the [tables](policies.md), or else its default, which is CUB's where it has one.

A name in brackets is the one to use in `policy.knobs`, `cb.find_policy` and `pin`. Every wrapper has these knobs:
"""


def legal_values(knob: Knob) -> str:
    if isinstance(knob.values, range):
        return f"{knob.values[0]} to {knob.values[-1]}"
    return ", ".join(f"`{value}`" for value in knob.values)


def names(knob: Knob) -> str:
    return f"`{knob.keyword}`" + ("" if knob.name == knob.keyword else f" (`{knob.name}`)")


def wrappers_table(knobs: Iterable[Knob]) -> str:
    rows = (f"| {names(knob)} | {legal_values(knob)} | `{knob.default}` | {knob.doc} |\n" for knob in knobs)
    return "| Keyword | Values | Default | Notes |\n|---|---|---|---|\n" + "".join(rows)


def wrapper_sections(titled: dict[str, Sequence[Knob]]) -> list[str]:
    """A knob that several wrappers have is described under the first, and the others link to that."""
    first_title: dict[str, str] = {}
    sections = []
    for title, knobs in sorted(titled.items()):
        own, links = [], []
        for knob in knobs:
            owner = first_title.setdefault(wrappers_table([knob]), title)
            if owner == title:
                own.append(knob)
            else:
                links.append(f"[`{knob.keyword}` of {owner}](#{owner.replace('.', '').replace(' ', '-')})")
        sections.append(f"### {title}\n")
        if own:
            sections.append(wrappers_table(own))
        if links:
            sections.append(f"It {'also has' if own else 'has'} the {' and the '.join(links)}.\n")
    return sections


def tile_table(described: Sequence[Knob]) -> str:
    """These have no keyword. A note that a wrapper's knob has too is left to that one."""
    notes = {(knob.name, knob.doc) for knob in described}
    own = [knob for knob in tile_knobs.KNOBS if (knob.name, knob.doc) not in notes]
    shared = dict.fromkeys(
        f"`{knob.name}`" for knob in (*tile_knobs.KNOBS, *tile_knobs.WRAPPERS_KNOBS) if knob not in own
    )
    rows = (f"| `{knob.name}` | {legal_values(knob)} | {knob.doc} |\n" for knob in own)
    return (
        f"| Name | Values | Notes |\n|---|---|---|\n{''.join(rows)}\n"
        f"Depending on its steps, a kernel also has these of the wrappers:\n{', '.join(shared)}.\n"
    )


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
    described = [*SHAPE_KNOBS, *(knob for knobs in titled.values() for knob in knobs)]
    parts = [HEAD, tile_table(described), WRAPPERS, wrappers_table(SHAPE_KNOBS), *wrapper_sections(titled)]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
