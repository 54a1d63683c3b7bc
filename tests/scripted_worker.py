"""Gives a Dask worker scripted cards and builders, which log what they time and build. Call it with `Client.run`."""

import json
import time
from dataclasses import replace

from scripted import TARGET, ScriptedBuilders, ScriptedGpu

from coopbench.tuning.cluster import agent

_REAL = {name: getattr(agent, name) for name in ("installed_versions", "all_gpus", "LocalGpuWorker", "Builders")}


def log(path, *entry):
    with path.open("a") as file:
        print(json.dumps(entry), file=file)


class LoggingGpu(ScriptedGpu):
    def __init__(self, path, card):
        self.path = path
        _, self.uuid, best = card
        super().__init__(lambda a, b: 1 + abs(a - best) + abs(b - 2))

    def call(self, *args, **options):
        result = super().call(*args, **options)
        while self.timed:
            # A timing takes long enough that studies overlap, and that a worker can be killed in mid-study.
            time.sleep(0.1)
            log(self.path, self.uuid, self.timed.pop())
        return result


class LoggingBuilders(ScriptedBuilders):
    def __init__(self, path, worker_number):
        super().__init__()
        self.path = path
        self.worker_number = worker_number

    def build(self, *args, **options):
        # A build takes long enough that Dask gives the next one to another worker.
        time.sleep(0.05)
        log(self.path, self.worker_number)
        return super().build(*args, **options)


def equip(worker_number, cards, log_folder, real_builders, versions):
    """Each card is a model, a UUID, and the best value of the knob `a`. With `cards=None` all is real."""
    vars(agent).update(_REAL)
    if cards is not None:
        gpus = [replace(TARGET, gpu=model, uuid=uuid, ordinal=n) for n, (model, uuid, _) in enumerate(cards)]
        agent.installed_versions = lambda: {**_REAL["installed_versions"](), **versions}
        agent.all_gpus = lambda: gpus
        agent.LocalGpuWorker = lambda ordinal: LoggingGpu(log_folder / "timings", cards[ordinal])
        if not real_builders:
            agent.Builders = lambda *_: LoggingBuilders(log_folder / "builds", worker_number)
