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
    """A model's published figures. `name` is short, for users, and `driver_names` are those that CUDA gives it."""

    name: str
    capability: int
    multiprocessors: int
    boost_ghz: float
    memory_gb_per_s: float
    l2_mib: int
    driver_names: tuple[str, ...]

    @property
    def bytes_per_cycle(self) -> float:
        """The memory's bandwidth for each multiprocessor, in bytes for each cycle of its clock."""
        return self.memory_gb_per_s / self.multiprocessors / self.boost_ghz


#: The first of each capability stands for the models that are not listed.
CARDS = (
    Card("T4", 75, 40, 1.59, 320, 4, ("Tesla T4",)),
    Card("A100 80GB", 80, 108, 1.41, 2039, 40, ("NVIDIA A100-SXM4-80GB",)),
    Card("A100 80GB PCIe", 80, 108, 1.41, 1935, 40, ("NVIDIA A100 80GB PCIe",)),
    Card("A100 40GB", 80, 108, 1.41, 1555, 40, ("NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB")),
    Card("A10", 86, 72, 1.695, 600, 6, ("NVIDIA A10",)),
    Card("A10G", 86, 80, 1.71, 600, 6, ("NVIDIA A10G",)),
    Card("A40", 86, 84, 1.74, 696, 6, ("NVIDIA A40",)),
    Card("RTX A6000", 86, 84, 1.8, 768, 6, ("NVIDIA RTX A6000",)),
    Card("RTX 3090", 86, 82, 1.695, 936, 6, ("NVIDIA GeForce RTX 3090",)),
    Card("Orin", 87, 16, 1.3, 205, 4, ("Orin",)),
    Card("L40S", 89, 142, 2.52, 864, 96, ("NVIDIA L40S",)),
    Card("L40", 89, 142, 2.49, 864, 96, ("NVIDIA L40",)),
    Card("L4", 89, 58, 2.04, 300, 48, ("NVIDIA L4",)),
    Card("RTX 6000 Ada", 89, 142, 2.505, 960, 96, ("NVIDIA RTX 6000 Ada Generation",)),
    Card("RTX 4090", 89, 128, 2.52, 1008, 72, ("NVIDIA GeForce RTX 4090",)),
    Card("H100", 90, 132, 1.98, 3352, 50, ("NVIDIA H100 80GB HBM3",)),
    Card("H100 PCIe", 90, 114, 1.755, 2000, 50, ("NVIDIA H100 PCIe",)),
    Card("H200", 90, 132, 1.98, 4800, 50, ("NVIDIA H200",)),
    Card("B200", 100, 148, 1.965, 7700, 126, ("NVIDIA B200",)),
    Card("Thor", 110, 20, 1.575, 273, 32, ("NVIDIA Thor",)),
    Card("RTX 5090", 120, 170, 2.41, 1792, 96, ("NVIDIA GeForce RTX 5090",)),
    Card("GB10", 121, 48, 2.42, 273, 24, ("NVIDIA GB10",)),
)


def cards_named(text: str) -> list[Card]:
    """The cards that a user may mean. That is one if the text is a whole name, and else all that have its words."""
    words = _words(text)
    whole = [card for card in CARDS if words in map(_words, (card.name, *card.driver_names))]
    return whole or [card for card in CARDS if words and any(words <= _words(name) for name in card.driver_names)]


@functools.cache
def listed_card(driver_name: str) -> Card | None:
    """The very card that CUDA calls so. A variant, such as a laptop's RTX 4090, is not that card."""
    return next((card for card in CARDS if _words(driver_name) in map(_words, card.driver_names)), None)


def find_card(capability: int, driver_name: str | None = None) -> Card:
    """The card or a variant of it, else the usual one of the capability, or of the last listed one before it."""
    listed = max(card.capability for card in CARDS if card.capability <= max(capability, CARDS[0].capability))
    cards = [card for card in CARDS if card.capability == listed]
    matching = [card for card in cards if _words(card.name) <= _words(driver_name or "")]
    return max(matching, key=lambda card: len(card.name), default=cards[0])


def _words(name: str) -> frozenset[str]:
    """The same for "RTX 4090" and "nvidia rtx4090", and for "A100-SXM4-40GB" and "A100 40 GB"."""
    text = re.sub(r"(?<=\d) (?=gb\b)|sxm\d?", "", name.lower())
    return frozenset(re.findall(r"rtx|[a-z0-9]+", text)) - {"nvidia", "geforce", "tesla"}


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
