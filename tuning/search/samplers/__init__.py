"""The ways to search a space. To add one, subclass `SpaceSampler` in a file here, and name it in `SAMPLERS`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import SpaceSampler

DEFAULT_SAMPLER = "guided"
#: For each name, a module and a class in it. They are text, so that settings are checked without importing Optuna.
SAMPLERS = {
    DEFAULT_SAMPLER: "guided.GuidedSampler",
    "tpe": "tpe.TpeSampler",
    "random": "plain.RandomSampler",
    "exhaustive": "plain.ExhaustiveSampler",
}


def check_sampler(name: str) -> None:
    if name not in SAMPLERS:
        raise ValueError(f"{name!r} is not a sampler. Use one of {', '.join(SAMPLERS)}.")


def find_sampler(name: str) -> type["SpaceSampler"]:
    """Import the class that has this name on the command line."""
    check_sampler(name)
    module_name, _, class_name = SAMPLERS[name].partition(".")
    sampler_class: type[SpaceSampler] = getattr(importlib.import_module(f"{__name__}.{module_name}"), class_name)
    return sampler_class
