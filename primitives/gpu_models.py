"""Asks nvidia-smi what GPUs there are.

A process that has asked the CUDA driver cannot fork. Nor can one that has asked NVML, whose children may crash.
"""

import csv
import functools
import os
import subprocess
from typing import NamedTuple

_QUERY = "nvidia-smi", "--query-gpu=name,compute_cap,mig.mode.current", "--format=csv,noheader"
_TIMEOUT_S = 10


class Model(NamedTuple):
    """`capability` is 90 for sm_90."""

    name: str
    capability: int


def only_model() -> Model | None:
    """The model of every GPU that CUDA would show. None if there are several models, or only the driver can tell."""
    first_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    is_ordinal = first_visible.isdecimal()
    if not is_ordinal and not first_visible.startswith("GPU-"):
        return None
    models = _models()
    if len(set(models)) != 1 or (is_ordinal and int(first_visible) >= len(models)):
        return None
    return models[0]


@functools.cache
def _models() -> list[Model | None]:
    try:
        listing = subprocess.run(_QUERY, capture_output=True, text=True, check=True, timeout=_TIMEOUT_S).stdout
        return [_model(*row) for row in csv.reader(listing.splitlines(), skipinitialspace=True)]
    except (OSError, subprocess.SubprocessError, TypeError, ValueError):
        return []


def _model(name: str, capability: str, mig_mode: str) -> Model | None:
    """None for a partitioned GPU, since CUDA gives each of its slices a name of its own."""
    return None if mig_mode == "Enabled" else Model(name, int(capability.replace(".", "")))
