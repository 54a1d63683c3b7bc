"""Notes a tile kernel's calls for `COOPBENCH_RECORD`, with their grids and the memory that their arrays share."""

from collections.abc import Hashable, Sequence
from typing import Any, cast

from coopbench.kernels.caller import Prepare, without_data
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.calls import Call, Callee
from coopbench.primitives.runtime.dispatch import Binding
from coopbench.primitives.runtime.scalars import INTEGER_TYPES
from coopbench.primitives.runtime.snapshots import shared_regions
from coopbench.recording.recorder import Recorder
from coopbench.recording.storing import store_tile_call
from coopbench.results.calls import SharedMemory

from .calls import array_views


def recorded(prepare: Prepare, kernel: Callee, parameters: Sequence[str], recorder: Recorder) -> Prepare:
    """`prepare`, which also notes each call that has programs."""

    def noted(
        grid: Dim,
        arguments: Sequence[Any],
        values: Sequence[Any],
        device: int | None,
        layouts: Sequence[Any],
        words: Sequence[int],
    ) -> tuple[Binding, Dim]:
        binding, _ = prepare(grid, arguments, values, device, layouts, words)
        if 0 not in grid:
            integers = [int(value) for value in values if isinstance(value, INTEGER_TYPES)]
            # Calls whose arrays meet in other ways have other programs.
            recorder.note(
                cast(Hashable, binding.program),
                (grid, *layouts, *integers),
                lambda: Call(kernel, without_data(parameters, values, layouts), grid=grid),
                lambda call: store_tile_call(call, _shared_memory(layouts, words)),
            )
        return binding, grid

    return noted


def _shared_memory(layouts: Sequence[Any], words: Sequence[int]) -> tuple[SharedMemory, ...]:
    views = array_views(layouts)
    addresses = [words[view.slot] for view in views]
    regions = shared_regions([view.extent(address) for view, address in zip(views, addresses, strict=True)])
    groups = (sorted(region.members) for region in regions)
    pairs = sorted((each, first) for first, *others in groups for each in others)
    return tuple(SharedMemory(each, first, addresses[each] - addresses[first]) for each, first in pairs)
