"""Tunes a tile kernel for one point of a benchmark, into a table that is then thrown away."""

import tempfile
import time
from pathlib import Path

from coopbench import tile
from coopbench.results.records import OURS

UNTUNED = f"{OURS}, untuned"
tuning_seconds = []


def tuned(kernel, programs, *arguments):
    """The kernel's launch with a winner of its own."""
    with tempfile.TemporaryDirectory() as folder:
        launch = tile.jit(table=Path(folder, "winners.json"))(kernel.py_func)[programs]
        start = time.perf_counter()
        winner = launch.tune_on(*arguments, effort="quick", fresh=True)
        tuning_seconds.append(time.perf_counter() - start)
    return tile.jit(pin=winner.knobs)(kernel.py_func)[programs]
