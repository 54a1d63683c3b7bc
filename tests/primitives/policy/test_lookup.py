"""The lookup works for anything that can fit an entry's knobs and make a guess."""

from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.policy.lookup import Lookup, Query
from coopbench.results import paths, tables
from coopbench.results.entries import Entry, Problem

PROBLEM = Problem("made_up", "int32", 4)
CARD = Target(Arch(90), "Card")


def shape(threads):
    return {"threads_per_block": threads, "items_per_thread": 4}


class FewThreads:
    def __init__(self, most):
        self.most = most

    def fit(self, entry, query):
        return entry.knobs if entry.knobs["threads_per_block"] <= self.most else None

    def guess(self, query):
        return shape(self.most)


def store(threads, time_ms):
    facts = {"source": "measured", "arch": "sm_90", "gpu": "Card", "items": 1, "versions": {}, "winner": False}
    entry = Entry(problem=PROBLEM, knobs=shape(threads), time_ms=time_ms, **facts)
    tables.store_entries([entry], paths.tables_dir() / "card.json")


def test_it_takes_the_best_entry_that_fits_and_else_the_guess(shipped):
    for threads, time_ms in ((512, 1), (128, 2), (256, 3)):
        store(threads, time_ms)
    found = [Lookup(FewThreads(most), PROBLEM, CARD).policy(Query(None)) for most in (1024, 256, 64)]
    assert [(policy.knobs, policy.source, policy.match) for policy in found] == [
        (shape(512), "measured", ""),
        (shape(128), "measured", ""),
        (shape(64), "default", "no table has made_up for 4-byte items that fits"),
    ]


def test_it_answers_from_the_tables_as_they_were_when_it_was_made(shipped):
    store(128, 2)
    earlier = Lookup(FewThreads(1024), PROBLEM, CARD)
    store(512, 1)
    assert earlier.knobs(Query(None)) == shape(128)
    assert Lookup(FewThreads(1024), PROBLEM, CARD).knobs(Query(None)) == shape(512)
