"""What runs in the processes that build for one card. They are forks of one that has called `set_up`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from coopbench.primitives import frontends
from coopbench.primitives.build import cache, compiler, ptx
from coopbench.primitives.machine import targets
from coopbench.primitives.machine.gpu_models import CARDS
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime import launcher
from coopbench.primitives.runtime.clearing import clearing_kernel
from coopbench.recording.user_code import users_line
from coopbench.results.tables import all_tables
from coopbench.tuning.workers.fork_server import meanwhile

from .orders import Order, list_subjects
from .subjects import KernelCall, Subject


class Overview(NamedTuple):
    """An order, once the user's files have run.

    Attributes:
        descriptions: One for each subject. Other functions here take a subject's place in this list.
        models: Those of the card's architecture that have tables.
        error: Why there are no subjects, if the order is at fault.
    """

    descriptions: list[str]
    notes: list[str]
    models: list[str]
    error: str | None = None


# `set_up` sets these, and the forks inherit them.
_card: Target
_subjects: list[Subject]
_overview: Overview


def set_up(order: Order, card: Target) -> None:
    """Wrappers look their knobs up when they are made, so the card is in place before the user's files run."""
    global _card, _subjects, _overview
    _card = card
    targets.assume_gpu(card)
    try:
        # The user's files may lower operators, which a later process must find.
        with meanwhile(compiler.precompile_headers, card.arch), cache.keeping():
            _subjects, notes = list_subjects(order, card)
            for name in frontends.imported():
                frontends.load(name).warm_up(card.arch)
            ptx.assemble(clearing_kernel(), card.arch)
            launcher.object_code()
        own_tables = {each.table for each in _subjects if isinstance(each, KernelCall) and each.table}
        models = models_with_tables(card.arch, own_tables)
        _overview = Overview([each.description for each in _subjects], notes, models)
    except (Exception, SystemExit) as error:
        place = users_line(error)
        message = f"{place}: {type(error).__name__}: {error}" if place else str(error)
        _overview = Overview([], [], [], message)


def models_with_tables(arch: Arch, own_tables: Iterable[Path]) -> list[str]:
    """All other models of the architecture get the same policies as each other."""
    tables = (entries for own in (None, *own_tables) for _, entries in all_tables(own))
    entries = [entry for table in tables for entry in table if entry.arch == arch.name]
    estimated = {entry.estimated_for for entry in entries}
    measured = {entry.gpu for entry in entries if entry.gpu}
    return sorted(measured | {card.driver_names[0] for card in CARDS if card.name in estimated})


def overview() -> Overview:
    return _overview


def pieces(subject: int) -> Mapping[str, Any]:
    with cache.keeping():
        return _subjects[subject].pieces(_card)


def build(subject: int, piece: Any) -> dict[str, bool]:
    """Gives the keys of the piece's entries in the cache, and for each, whether it had to be made."""
    with cache.keeping() as kept:
        _subjects[subject].build(_card, piece)
    return kept
