"""The ways to search a space. To add one, subclass `SpaceSampler` in a file here, and name it below."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import SpaceSampler

DEFAULT_SAMPLER = "guided"
#: By name, since Optuna takes a while to load.
SAMPLERS = {
    DEFAULT_SAMPLER: "guided.GuidedSampler",
    "tpe": "tpe.TpeSampler",
    "random": "plain.RandomSampler",
    "exhaustive": "plain.ExhaustiveSampler",
}


def check_sampler(name: str) -> str:
    if name not in SAMPLERS:
        raise ValueError(f"{name!r} is not a sampler. Use one of {', '.join(SAMPLERS)}.")
    return name


def find_sampler(name: str) -> type["SpaceSampler"]:
    module, _, kind = SAMPLERS[check_sampler(name)].partition(".")
    found: type[SpaceSampler] = getattr(importlib.import_module(f"{__name__}.{module}"), kind)
    return found
