"""Tunes recorded calls at odd widths of bfloat16, and sets each gain that is claimed beside the one that the call has.

Target: the two agree within 10%. Usage: claimed_gains.py [SECONDS TO TUNE]
"""

import math
from collections.abc import Iterator
from pathlib import Path

from recorded_program import Call, main, times_around_tuning

from coopbench.results import paths
from coopbench.results.records import read_records

BUDGET_S = 50
MOST_DIFFERENCE = 0.1
# The scans are made most often, so that a short budget tunes them first.
CALLS = [
    Call(name, "bfloat16", rows, width, times)
    for name, times in (("scan", 64), ("softmax", 16), ("reduce", 16), ("sort", 1))
    for rows, width in ((1835, 2365), (43_086, 111))
]


def claims(call: Call) -> list[float]:
    """The gain that each study of the call reported. A call has a study for each policy that it looks up."""
    start = f"ops.{call.name}(x={call.dtype}[{call.rows}, {call.width}]"
    records = map(read_records, paths.trials_dir().glob("*.jsonl"))
    own = [trial for study, trials in records if (study.call or "").startswith(start) for trial in trials]
    return [trial.gain_over_previous for trial in own if trial.winner and trial.gain_over_previous]


def compare(folder: Path, seconds: float) -> Iterator[tuple[str, bool]]:
    times = times_around_tuning("claimed_gains", CALLS, folder, seconds)
    for call, (old_us, new_us) in zip(CALLS, times, strict=True):
        claimed = math.prod(claims(call) or [math.nan])
        print(f"{call}: claimed {claimed:.2f}×")
        yield f"{call}: a gain as claimed", abs(claimed * new_us / old_us - 1) <= MOST_DIFFERENCE


if __name__ == "__main__":
    main(CALLS, compare, BUDGET_S)
