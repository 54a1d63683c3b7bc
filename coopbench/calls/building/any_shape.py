"""The calls that stand for all of an operation's on contiguous arrays, from the `variants.py` in its folder."""

import importlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from coopbench.ops.core.operation import Operation
from coopbench.ops.core.variants import MOST_BYTES, Scope, VariantCall, aligned_to, powers_of_two
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import OLDEST, Target, round_up
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import Shape, View
from coopbench.results.arguments import power_of_two
from coopbench.results.entries import CallSize
from coopbench.results.tables import all_tables

# Both ends of each octave of a count of rows. Many more rows could need more blocks than a launch has.
_OCTAVE_EDGES = sorted({count + step for count in powers_of_two(1, 1 << 29) for step in (0, 1)})


def declared_calls(operation: Operation, item: ItemType, card: Target, *, all_axes: bool) -> list[Call]:
    """Between them they launch every kernel, on a card with this count of multiprocessors."""
    tuned_calls = _tuned_calls()
    variants = _distinct(_variants(operation, Scope(item, card, all_axes, tuned_calls)))
    if tuned_calls:
        variants = _distinct(each for variant in variants for each in _at_tuned_sizes(variant, tuned_calls))
    return [operation.describe(variant) for variant in variants]


def takes(operation: Operation, item: ItemType) -> bool:
    variant = next(_variants(operation, Scope(item, Target(OLDEST, multiprocessors=1))))
    try:
        operation.outputs(operation.describe(variant))
    except ValueError:
        return False
    return True


def _variants(operation: Operation, scope: Scope) -> Any:
    return importlib.import_module(f"coopbench.ops.{operation.name}.variants").variants(scope)


def _tuned_calls() -> set[CallSize]:
    """The sizes of the calls that winners were tuned on, and of the corners of each region of a rule."""
    calls = set()
    for _, entries in all_tables(with_shipped=False):
        for entry in (each for each in entries if each.problem.code == "ops"):
            if region := entry.region:
                corners = map(CallSize.of, itertools.product(region[2:4], region[:2]))
                alignments = powers_of_two(region.min_alignment, region.max_alignment)
                calls |= {corner._replace(alignment=each) for corner in corners for each in alignments}
            elif entry.problem.rows and entry.problem.width:
                calls.add(CallSize(entry.problem.rows, entry.problem.width))
    return calls


def _at_tuned_sizes(variant: VariantCall, tuned_calls: set[CallSize]) -> Iterator[VariantCall]:
    """The variant, and the same at the other sizes and alignments that decide which of the user's winners a call gets.

    A call gets the winner of a call whose lengths round as its own do, or else the nearest by its count of items.
    """
    yield variant
    x = variant["x"]
    outer, width, *inner = x.shape
    shapes: list[Shape]
    if inner:
        shapes = [(outer, width, count) for count in _OCTAVE_EDGES]
        shapes += [(max(call.rows // power_of_two(width), 1), width, call.width) for call in tuned_calls]
    else:
        shapes = [(count, width) for count in _OCTAVE_EDGES]
        shapes += [(call.rows, call.width) for call in tuned_calls]
        shapes += [(call.rows // 2 + 1, call.width // 2 + 1) for call in tuned_calls]
    arrays = {name: value for name, value in variant.items() if isinstance(value, View)}
    alignments = None, *sorted({call.alignment for call in tuned_calls if call.alignment})
    for (*others, last), alignment in itertools.product(dict.fromkeys(shapes), alignments):
        shape = *others, round_up(last, alignment or 1)
        if math.prod(shape) * x.item.size <= MOST_BYTES and variant.get("k", 0) <= shape[1]:
            resized = {name: _resized(array, shape) for name, array in arrays.items()}
            yield {**variant, **resized, "x": aligned_to(resized["x"], alignment)}


def _resized(array: View, shape: Shape) -> View:
    return View.dense(array.item, shape)._replace(misalignment=array.misalignment)


def _distinct(variants: Iterable[VariantCall]) -> list[VariantCall]:
    return list({tuple(variant.items()): variant for variant in variants}.values())
