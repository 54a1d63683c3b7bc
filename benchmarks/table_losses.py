"""What the shipped tables lose at random calls, against a short tuning of each: table_losses.py [SEED]

Each call gets a quick effort of about 7 s, on its own data and with none of your tables. Its gain is that of the best
candidate, timed beside the shipped knobs in the finals. It needs a GPU and PyTorch.
"""

import math
import os
import statistics
import sys
import tempfile

from common import report
from contests import OURS
from sweep import random_calls

import coopbench as cb

CALL_COUNT = 20
MOST_MEAN_GAIN, MOST_GAIN = 1.04, 1.15


def main(seed: int = 0) -> list[tuple[str, bool]]:
    calls = random_calls(seed, CALL_COUNT)

    def step(number: int) -> None:
        contest = calls[number].contest()
        contest.entrants[OURS](*contest.inputs)

    frame = cb.tune(step, {"number": list(range(CALL_COUNT))}, effort="quick")
    # A call has a row for each of its workloads, and each row times the whole call.
    gains = {calls[number]: math.prod(own.before_ms / own.best_ms) for number, own in frame.groupby("number")}
    for call in calls:
        print(f"{call}: {f'{gains[call]:.3f}×' if call in gains else 'no knobs'}")
    mean, most = statistics.geometric_mean(gains.values()), max(gains.values())
    print(f"Tuning made {len(gains)} calls {mean:.3f} times as fast as a geometric mean, and {most:.3f} at most")
    return [
        (f"a mean gain of at most {MOST_MEAN_GAIN}", mean <= MOST_MEAN_GAIN),
        (f"no gain over {MOST_GAIN}", most <= MOST_GAIN),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["COOPBENCH_HOME"] = home
        report(main(*map(int, sys.argv[1:])))
