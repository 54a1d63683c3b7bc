"""The description of a tile kernel's call, which also says which of its arrays share memory."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.arguments import as_argument, described, leaves, map_leaves, unflattened
from coopbench.primitives.runtime.calls import Call, Callee
from coopbench.primitives.runtime.scalars import PYTHON_INTEGERS, ScalarLayout
from coopbench.primitives.runtime.snapshots import shared_regions
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.primitives.tile.graph.program import Overlaps
from coopbench.results.calls import MAX_EXTENT, SharedMemory

#: For each pair of a call's arrays: 0 if they lie apart, 2 if they start at one address, and otherwise 1.
Meetings = tuple[int, ...]
_START_TOGETHER = 2
_KEPT_FINDERS = 256


@dataclass(frozen=True)
class TileCall(Call):
    """Its `grid` counts programs. Among its arguments, a Python bool is itself, and a Python integer is a `Size`.

    Attributes:
        addresses: Those of its arrays, if it is a call on the host. For arrays without data they are made up.
    """

    shared_memory: Overlaps = field(default_factory=dict)
    addresses: Sequence[int] = ()

    @property
    def views(self) -> list[View]:
        return views_among(self.arguments.values())


def views_among(arguments: Iterable[Any]) -> list[View]:
    return [each for each in leaves(arguments) if isinstance(each, View)]


def overlaps_of(views: Sequence[View], meetings: Meetings) -> Overlaps:
    found: dict[tuple[int, int], Literal["same", "tangled"]] = {}
    for (first, second), meeting in zip(itertools.combinations(range(len(views)), 2), meetings, strict=True):
        if meeting:
            one, other = views[first], views[second]
            is_alike = meeting == _START_TOGETHER and (one.item.size, one.strides) == (other.item.size, other.strides)
            found[first, second] = "same" if is_alike else "tangled"
    return found


def shared_memory_of(views: Sequence[View], addresses: Sequence[int]) -> tuple[SharedMemory, ...]:
    """As a file of calls says it."""
    regions = shared_regions([view.extent(address) for view, address in zip(views, addresses, strict=True)])
    groups = (sorted(region.members) for region in regions)
    pairs = sorted((each, first) for first, *others in groups for each in others)
    return tuple(SharedMemory(each, first, addresses[each] - addresses[first]) for each, first in pairs)


def meetings_finder(views: Sequence[View]) -> Callable[[Sequence[int]], Meetings]:
    """A function of a call's words."""
    bounds: list[int] = []
    for (low, high), (its_low, its_high) in itertools.combinations([view.extent() for view in views], 2):
        bounds += (low - its_high, high - its_low) if low < high and its_low < its_high else (0, 0)
    return _finder_maker(*(view.slot for view in views))(*bounds)


@functools.lru_cache(_KEPT_FINDERS)
def _finder_maker(*slots: int) -> Callable[..., Callable[[Sequence[int]], Meetings]]:
    """It takes the two distances between which each pair of arrays meets, and gives their finder.

    That runs at every call, so it is made of one expression, with no loop.
    """
    bounds, tests = "", ""
    for pair, (first, second) in enumerate(itertools.combinations(slots, 2)):
        distance = f"words[{second}] - words[{first}]"
        bounds += f"low_{pair}, high_{pair}, "
        tests += f"low_{pair} < {distance} < high_{pair} and (1 if {distance} else {_START_TOGETHER}), "
    maker: Callable[..., Callable[[Sequence[int]], Meetings]] = eval(f"lambda {bounds}: lambda words: ({tests})")
    return maker


def integer_slots(layouts: Sequence[Any]) -> list[int]:
    """The values that a plan may read."""
    kinds = [each.kind.item if isinstance(each, ScalarLayout) and not each.kind.enum else None for each in layouts]
    return [slot for slot, item in enumerate(kinds) if item and item.kind in "biu"]


def call_of_layouts(
    kernel: Callee, parameters: Sequence[str], meetings: Meetings, counts: Sequence[Size], layouts: Sequence[Any]
) -> TileCall:
    """The `counts` are the grid's three, and then the values in the `integer_slots`."""
    values = described(layouts)
    x, y, z, *integers = counts
    for slot, number in zip(integer_slots(layouts), integers, strict=True):
        if layouts[slot] in PYTHON_INTEGERS:
            values[slot] = bool(number) if values[slot].kind.item.kind == "b" else number
        else:
            values[slot] = values[slot]._replace(value=number)
    arguments = dict(zip(parameters, unflattened(values), strict=True))
    overlaps = overlaps_of(views_among(arguments.values()), meetings)
    # A launch appends its grid to the words.
    return TileCall(kernel, arguments, len(values) + 3, grid=(x, y, z), shared_memory=overlaps)


def array_views(layouts: Sequence[Any]) -> list[View]:
    """Those of the arrays among some layouts. The array that holds a record is not one."""
    return views_among(unflattened(described(layouts)))


def call_on_host(
    kernel: Callee, arguments: Mapping[str, Any], grid: Dim, shared: Sequence[SharedMemory] = ()
) -> TileCall:
    """Of numbers, NumPy arrays, views and tuples of those. The arrays get the slots from 0 on.

    Views lie apart, except as `shared` says.
    """
    addresses: list[int] = []

    def description(value: Any) -> Any:
        if isinstance(value, View):
            addresses.append((len(addresses) + 1) * 4 * MAX_EXTENT + int(value.misalignment))
            return value._replace(slot=len(addresses) - 1)
        if not isinstance(value, np.ndarray):
            return value if type(value) in (bool, int) and value < 1 << 63 else as_argument(value)
        addresses.append(value.ctypes.data)
        return View.of_numpy(value)._replace(slot=len(addresses) - 1, misalignment=addresses[-1] % VECTOR_BYTES)

    given = {name: map_leaves(description, value) for name, value in arguments.items()}
    views = views_among(given.values())
    for each in shared:
        if not each.earlier < each.array < len(views):
            raise ValueError(f"array {each.array} cannot share with array {each.earlier}, in a call of {len(views)}")
        addresses[each.array] = addresses[each.earlier] + each.distance
        if addresses[each.array] % VECTOR_BYTES != views[each.array].misalignment:
            raise ValueError(f"the distance of array {each.array} does not go with its misalignment")
    overlaps = overlaps_of(views, meetings_finder(views)(addresses))
    return TileCall(kernel, given, len(views), grid=grid, shared_memory=overlaps, addresses=addresses)
