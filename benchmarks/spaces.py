"""Two spaces that are small enough to measure whole. Running this records them in tests/spaces. Needs a GPU."""

import csv
import gzip
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from common import tune_cold

from coopbench.kernels.autotune import Autotuned
from coopbench.primitives.items.dtypes import INT32
from coopbench.results.records import Trial, read_records
from coopbench.results.writing import replace_file
from coopbench.workloads.kernels import WORKLOADS

FOLDER = Path(__file__).parent.parent / "tests/spaces"
_PLAIN = {"min_blocks_per_sm": [0], "load_modifier": ["default"], "store_modifier": ["default"]}
_TRANSFERS = ["direct", "warp_transpose"]


def _narrowed(name: str, size: int | None, **pin: list[object]) -> Autotuned:
    return Autotuned(replace(WORKLOADS[name], collective=None, dtypes=[INT32], sizes=[size], pin=_PLAIN | pin))


scan = _narrowed("scan", None, threads_per_block=[64, 128, 256, 512], items_per_thread=[4, 8, 15, 16, 32])
radix_sort = _narrowed("radix_sort", 2048, load_algorithm=_TRANSFERS, store_algorithm=_TRANSFERS)
SPACES = {"scan": scan, "radix_sort": radix_sort}


def write_space(path: Path, trials: Sequence[Trial]) -> None:
    """Write trials as a gzipped recorded space. Knobs that have the same value in all of them are left out."""
    names = [name for name in trials[0].knobs if len({trial.knobs[name] for trial in trials}) > 1]
    rows = sorted([*(trial.knobs[name] for name in names), trial.time_ms, trial.status] for trial in trials)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([[*names, "time_ms", "status"], *rows])
    replace_file(path, gzip.compress(text.getvalue().encode()))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name in SPACES:
        with tune_cold(f"{__file__}:{name}", "--sampler", "exhaustive") as (home, seconds):
            study, trials = read_records(*(home / "trials").iterdir())
        trials = [trial for trial in trials if not trial.final]
        write_space(FOLDER / f"{name}.csv.gz", trials)
        failed, disturbed = (
            sum(map(bool, each)) for each in zip(*((t.reason, t.disturbance) for t in trials), strict=True)
        )
        print(f"{name} on {study.gpu}: {len(trials)} points in {seconds:.1f} s, {failed} failed, {disturbed} disturbed")


if __name__ == "__main__":
    main()
