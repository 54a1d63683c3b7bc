"""Stores a winner for an autotuned kernel, as a tuning would have, for tests that run on a GPU or the simulator."""

from support import ON_SIMULATOR

from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import lookup_target
from coopbench.results import paths
from coopbench.results.entries import Entry
from coopbench.results.tables import store_entries, table_for


def use_tables(monkeypatch):
    """The simulator has no GPU whose winners it would look up."""
    if ON_SIMULATOR:
        monkeypatch.setenv("COOPBENCH_ARCH", "sm_90")


def store_winner(kernel, knobs, dtype="float32", size=None, **problem):
    """`knobs` may be a block's threads and items."""
    if isinstance(knobs, tuple):
        knobs = dict(zip(("threads_per_block", "items_per_thread"), knobs, strict=True))
    target = lookup_target()
    entry = Entry(
        problem=kernel._workload.problem(parse_dtype(dtype), size)._replace(**problem),
        knobs=knobs,
        winner=True,
        source="measured",
        arch=target.arch.name,
        gpu=target.gpu,
        versions={},
        items=1,
        time_ms=1.0,
    )
    store_entries([entry], table_for(entry, paths.tables_dir()))
