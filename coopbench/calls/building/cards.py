"""The cards of an architecture, as far as they differ in the kernels that they run.

A card's model decides which table its policies come from. Its count of multiprocessors decides which of an
operation's kernels suit a shape.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from coopbench.primitives.machine.gpu_models import CARDS
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.results.tables import all_tables

# From a small slice of a partitioned GPU to more than any card has.
_MULTIPROCESSOR_COUNTS = range(4, 257)


def multiprocessor_counts(card: Target) -> Sequence[int]:
    return [card.multiprocessors] if card.multiprocessors else _MULTIPROCESSOR_COUNTS


def models_with_tables(arch: Arch, own_tables: Iterable[Path]) -> list[str]:
    """All other models of the architecture get the same policies as each other."""
    tables = (entries for own in (None, *own_tables) for _, entries in all_tables(own))
    entries = [entry for table in tables for entry in table if entry.arch == arch.name]
    estimated = {entry.estimated_for for entry in entries}
    measured = {entry.gpu for entry in entries if entry.gpu}
    return sorted(measured | {card.driver_names[0] for card in CARDS if card.name in estimated})
