"""The tile kernel of a scan."""

from typing import Any

from coopbench.ops.algorithms.item_maps import ItemMap, row_reader
from coopbench.ops.algorithms.shares import WHOLE_ROW, Combiner, Share
from coopbench.ops.folds.fold import read_initial


def scanned(combiner: Combiner, item_map: ItemMap | None = None, share: Share = WHOLE_ROW) -> Any:
    read = row_reader(share, item_map, combiner.work)

    def scan(sizes: Any, x: Any, out: Any, initial: Any, links: Any) -> None:
        place, tiles = read(sizes, x, links)
        first = read_initial(initial, combiner.work)
        share.scan(place, tiles, combiner, first, lambda running: share.store(place, out, running))

    return scan
