"""The ways to search a space.

To add one, subclass `SpaceSampler` in a file here, and give it a name in `tuning/sampler_names.py`.
"""

import importlib
from typing import TYPE_CHECKING

from coopbench.tuning.sampler_names import DEFAULT_SAMPLER, SAMPLERS, check_sampler

if TYPE_CHECKING:
    from .base import SpaceSampler

__all__ = ["DEFAULT_SAMPLER", "SAMPLERS", "find_sampler"]


def find_sampler(name: str) -> type["SpaceSampler"]:
    """Import the class that has this name on the command line."""
    check_sampler(name)
    module_name, _, class_name = SAMPLERS[name].partition(".")
    sampler_class: type[SpaceSampler] = getattr(importlib.import_module(f"{__name__}.{module_name}"), class_name)
    return sampler_class
