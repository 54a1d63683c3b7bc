"""Kernels over the wrappers, untuned and after a quick `tune_on`. PyTorch is there to check their outputs.

Each point is tuned alone, into a table that is then thrown away. Name some kernels to run only those.
"""

import multiprocessing
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import tile_peers
import tile_speed
import torch
from common import report
from contests import Contest, measure
from tile_speed import UNTUNED, as_structs, keep_hot_with_pytorch, normal, routes
from wrapper_kernels import tunable

from coopbench.results.records import OURS

SHAPES = {
    "add_norm_quantise": [(16384, 4096), (16384, 7168), (1, 7168)],
    "cross_entropy": [(4096, 128256)],
    "cross_entropy_backward": [(4096, 128256)],
    "row_statistics": [(2**26 // width, width) for width in (20000, 1001, 100)],
    "route": [(4096, 256)],
}
_STRUCTS = 8_000_000
_MOST_SLOWDOWN = 2

_tables = tempfile.TemporaryDirectory()


def tuned(name, *arguments):
    """The kernel with a winner of its own."""
    kernel = tunable(name, Path(tempfile.mkdtemp(dir=_tables.name), "winners.json"))
    kernel.tune_on(*arguments, effort="quick", fresh=True)
    return kernel


class Rows(tile_speed.Rows):
    def contest(self):
        name, arguments = self.kernel, self.arguments()
        untuned = tunable(name)
        print(f"{self}, untuned: {untuned.policy(arguments[0].dtype, self.width, rows=self.rows).knobs}")
        entrants = {OURS: tuned(name, *arguments), UNTUNED: untuned, "PyTorch": getattr(tile_peers, name)}
        return Contest(entrants, arguments, routes if name == "route" else None)

    def compile(self):
        tunable(self.kernel)(*self.arguments())


class Compaction(NamedTuple):
    structs: int

    def contest(self):
        words = normal(self.structs, 8)
        ours = tuned("compaction", as_structs(words), as_structs(torch.zeros_like(words)))
        entrants = {OURS: _on_words(ours), UNTUNED: _on_words(tunable("compaction")), "PyTorch": keep_hot_with_pytorch}
        return Contest(entrants, (words, torch.zeros_like(words)))

    def compile(self):
        words = normal(self.structs, 8)
        _on_words(tunable("compaction"))(words, torch.zeros_like(words))


def _on_words(compact):
    return lambda words, kept: compact(as_structs(words), as_structs(kept), stream=torch.cuda.current_stream())


def targets(times):
    for case, each in times.items():
        slowdown = each[UNTUNED] / each[OURS]
        print(f"{case}: {each[UNTUNED]:.1f} µs untuned and {each[OURS]:.1f} tuned, a factor of {slowdown:.2f}")
        yield f"{case}: untuned within {_MOST_SLOWDOWN} times tuned", slowdown <= _MOST_SLOWDOWN


def _measure_or_report(case):
    """A case that raises misses its target, and the others go on."""
    benchmark = "wrapper_kernels" if isinstance(case, Rows) else "wrapper_compaction"
    try:
        return measure({benchmark: [case]}, targets)
    except Exception:
        traceback.print_exc()
        return [(f"{case}: runs", False)]


def main():
    sys.stdout.reconfigure(line_buffering=True)
    cases = {name: [Rows(name, *shape) for shape in shapes] for name, shapes in SHAPES.items()}
    cases["compaction"] = [Compaction(_STRUCTS)]
    chosen = [case for name in sys.argv[1:] or cases for case in cases[name]]
    # This only fills the compile cache. An error here shows again when its case is measured.
    with ProcessPoolExecutor(len(chosen), multiprocessing.get_context("spawn")) as pool:
        for case in chosen:
            pool.submit(case.compile)
    report([target for case in chosen for target in _measure_or_report(case)])


if __name__ == "__main__":
    main()
