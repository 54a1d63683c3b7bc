"""A Dask worker's preload script. It gives the worker scripted cards, which log what they time.

CARDS is JSON: a list of [model, uuid, the best value of the knob `a`]. TIMINGS is the log's path.
"""

import json
import os
import time
from dataclasses import replace

from scripted import TARGET, ScriptedGpu

from coopbench.tuning.cluster import agent

CARDS = json.loads(os.environ["CARDS"])


class LoggingGpu(ScriptedGpu):
    def __init__(self, ordinal):
        _, self.uuid, best = CARDS[ordinal]
        super().__init__(lambda a, b: 1 + abs(a - best) + abs(b - 2))

    def call(self, *args, **options):
        result = super().call(*args, **options)
        while self.timed:
            time.sleep(0.2)
            with open(os.environ["TIMINGS"], "a") as log:  # noqa: PTH123
                print(json.dumps([self.uuid, self.timed.pop()]), file=log)
        return result


def dask_setup(worker):
    agent.LocalGpuWorker = LoggingGpu
    agent.all_gpus = lambda: [replace(TARGET, gpu=gpu, uuid=uuid, ordinal=n) for n, (gpu, uuid, _) in enumerate(CARDS)]
    if "PRETEND_CUB" in os.environ:
        agent.installation()["cub"] = os.environ["PRETEND_CUB"]
