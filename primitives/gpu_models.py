"""Models of GPU: the figures of well-known ones, and which ones nvidia-smi finds here.

A process that has asked the CUDA driver cannot fork. Nor can one that has asked NVML, whose children may crash.
"""

import csv
import functools
import os
import re
import subprocess
from typing import NamedTuple

_QUERY = "nvidia-smi", "--query-gpu=name,compute_cap,mig.mode.current", "--format=csv,noheader"
_TIMEOUT_S = 10


class Model(NamedTuple):
    """`capability` is 90 for sm_90."""

    name: str
    capability: int


class Card(NamedTuple):
    """A model's figures from its data sheet. `name` is a word of the name that the driver gives it."""

    name: str
    capability: int
    multiprocessors: int
    boost_ghz: float
    memory_gb_per_s: float
    l2_mib: int

    @property
    def bytes_per_cycle(self) -> float:
        """The memory's bandwidth for each multiprocessor, in bytes for each cycle of its clock."""
        return self.memory_gb_per_s / self.multiprocessors / self.boost_ghz


#: The first of each capability stands for the models that are not listed.
CARDS = (
    Card("T4", 75, 40, 1.59, 320, 4),
    Card("A100", 80, 108, 1.41, 2039, 40),
    Card("A10", 86, 72, 1.695, 600, 6),
    Card("Orin", 87, 16, 1.3, 205, 4),
    Card("L40S", 89, 142, 2.52, 864, 96),
    Card("H100", 90, 132, 1.98, 3352, 50),
    Card("H200", 90, 132, 1.98, 4800, 50),
    Card("B200", 100, 148, 1.965, 7700, 126),
    Card("Thor", 110, 20, 1.575, 273, 32),
    Card("5090", 120, 170, 2.41, 1792, 96),
    Card("GB10", 121, 48, 2.42, 273, 24),
)


def find_card(capability: int, name: str | None = None) -> Card:
    """The model with this name, else the usual one of the capability, or of the last listed one before it."""
    listed = max(card.capability for card in CARDS if card.capability <= max(capability, CARDS[0].capability))
    cards = [card for card in CARDS if card.capability == listed]
    words = re.split(r"\W+", name or "")
    return next((card for card in cards if card.name in words), cards[0])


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
