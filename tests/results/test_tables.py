import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from made_up import entry

import coopbench as cb
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.wrappers import policies
from coopbench.results import paths
from coopbench.results.entries import Problem
from coopbench.results.records import Study, Trial, read_records, record_line
from coopbench.results.tables import read_table, store_entries, table_for


def store(entries, folder):
    return store_entries(entries, table_for(entries[0], folder))


@pytest.fixture
def card_a(shipped, monkeypatch):
    monkeypatch.setattr(policies, "lookup_target", lambda arch: Target(Arch(80), "Card A"))


def lookup(dtype="int32", **pins):
    return cb.find_policy("copy", dtype, **pins)


def test_sources_take_over_in_order(card_a, shipped):
    assert lookup().source == "default"
    assert lookup().knobs["threads_per_block"] == 256
    steps = [
        (entry(32, gpu="Far", arch="sm_120"), shipped, "measured", "measured for sm_120, not sm_80"),
        (entry(64, gpu="Near", arch="sm_86"), shipped, "measured", "measured for sm_86, not sm_80"),
        (entry(96, gpu=None), paths.tables_dir(), "estimated", ""),
        (entry(128, gpu="Card B"), shipped, "measured", "measured on Card B, not Card A"),
        (entry(160), shipped, "measured", ""),
        (entry(192, ms=2.0), paths.tables_dir(), "measured", ""),
    ]
    for new, folder, source, match in steps:
        path = store([new], folder)
        policy = lookup()
        assert (policy.knobs["threads_per_block"], policy.source, policy.match) == (new.shape[0], source, match)
        assert policy.table == str(path)


def test_a_dtype_of_the_same_width_stands_in(card_a, shipped):
    store([entry(64), entry(96, dtype="float32")], shipped)
    assert lookup("float32").knobs["threads_per_block"] == 96
    assert "not uint32" in lookup("uint32").match
    assert lookup("int64").source == "default"


def test_sizes_and_pinned_shapes(card_a, shipped):
    store(
        [
            entry(128, 39, load_modifier="cs"),
            entry(64, 32, size=2048, ms=1.02),
            entry(256, 8, winner=False, ms=1.05, load_algorithm="warp_transpose"),
            entry(512, 4, winner=False, ms=1.03, load_algorithm="vectorize"),
            entry(32, 8, winner=False, ms=3.0, load_algorithm="direct"),
        ],
        shipped,
    )
    assert lookup().knobs["items_per_thread"] == 39
    assert lookup(size=2048).knobs["threads_per_block"] == 64
    assert cb.block.load("int32", 256, 8).policy.knobs["load_algorithm"] == "warp_transpose"
    assert lookup(threads_per_block=512, items_per_thread=4).match == ""
    # Neither vectorize nor warp_transpose carries over to this shape.
    near = lookup(threads_per_block=500, items_per_thread=5)
    assert near.knobs["load_algorithm"] == "transpose"
    assert "not 500 × 5" in near.match
    assert lookup(size=4096).knobs["items_per_thread"] == 32


def test_an_entry_that_does_not_fit_the_target_is_passed_over(shipped):
    store(
        [entry(1024, 24, gpu="Big", arch="sm_90"), entry(64, 8, gpu="Big", arch="sm_90", winner=False, ms=2.0)], shipped
    )
    assert lookup(arch="sm_90").knobs["threads_per_block"] == 1024
    assert lookup(arch="sm_75").knobs["threads_per_block"] == 64


def test_another_toolchains_entry_is_used_and_says_so(card_a, shipped):
    store([entry(64, versions={"cub": "2.8.0", "nvrtc": "12.1"})], shipped)
    assert lookup().knobs["threads_per_block"] == 64
    assert "tuned with CUB 2.8.0" in lookup().match
    assert "12.1" in lookup().match


def test_an_unknown_knob_value_is_passed_over(card_a, shipped):
    store([entry(64, load_algorithm="x>; evil"), entry(96, winner=False, ms=2.0)], shipped)
    assert lookup().knobs["threads_per_block"] == 96


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-20],
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('"time_ms": 1.0', '"time_ms": "1"'),
        lambda text: text.replace('"items_per_thread": 16', '"items_per_thread": 0'),
        lambda text: "[]",
        lambda text: "[" * 100_000,
    ],
)
def test_a_bad_table_is_named_skipped_and_never_overwritten(card_a, shipped, damage):
    store([entry(64)], shipped)
    path = store([entry(96)], paths.tables_dir())
    path.write_text(text := damage(path.read_text()))
    with pytest.warns(UserWarning, match=path.name):
        assert lookup().knobs["threads_per_block"] == 64
    with pytest.warns(UserWarning, match=path.name):
        store([entry(128)], paths.tables_dir())
    with pytest.warns(UserWarning, match=path.name):
        assert lookup().knobs["threads_per_block"] == 128
    assert path.read_text() == text


def test_a_short_study_does_not_undo_a_long_one(tmp_path):
    store([entry(64, ms=1.0), entry(96, winner=False, ms=1.1)], tmp_path)
    path = store([entry(128, ms=0.9), entry(96, winner=False, ms=3.0)], tmp_path)
    assert [(e.shape[0], e.time_ms, e.winner) for e in read_table(path)] == [
        (64, 1.0, False),
        (96, 1.1, False),
        (128, 0.9, True),
    ]


def test_eight_writers_lose_nothing(tmp_path):
    batches = [[entry(size=size)] for size in range(1, 65)]
    # The writers are forks of a process that has done the imports once.
    context = get_context("forkserver")
    context.set_forkserver_preload([store_entries.__module__])
    with ProcessPoolExecutor(8, context) as pool:
        (path,) = set(pool.map(store_entries, batches, [table_for(entry(), tmp_path)] * 64))
    assert sorted(e.problem.size for e in read_table(path)) == list(range(1, 65))
    assert len(path.read_text().splitlines()) == 66


def test_format_1_opens(tmp_path):
    row = {
        "workload": "scan", "dtype": "int32", "item_bytes": 4, "value_bytes": 0, "operator": "sum", "size": 2048,
        "knobs": {"threads_per_block": 128, "items_per_thread": 16}, "winner": True, "source": "measured",
        "arch": "sm_90",
        "versions": {"cub": "3.0.1"}, "gpu": "G", "items": 8, "time_ms": 0.5, "spread": 0.0, "gain": 2.0,
    }  # fmt: skip
    (tmp_path / "g.json").write_text(json.dumps({"format": 1, "entries": [row]}))
    assert [e.to_json() for e in read_table(tmp_path / "g.json")] == [row]


def test_records_survive_a_kill_in_mid_line(tmp_path):
    study = Study(problem=Problem("copy", "int32", 4), source="measured", arch="sm_80", versions={"cub": "3.0.1"})
    trials = [Trial(knobs={"a": 1}, time_ms=0.5), Trial(knobs={"a": 2}, status="run_failed", reason="a\nb")]
    (path := tmp_path / "cut.jsonl").write_bytes(b"".join(map(record_line, [study, *trials])) + b'{"knobs": {"a"')
    assert read_records(path) == (study, trials)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize("workload", ["copy", "reduce", "scan", "radix_sort", "merge_sort"])
@pytest.mark.parametrize("size", [None, 2048])
def test_shipped_tables_cover_the_workloads(home, workload, dtype, size):
    policy = cb.find_policy(workload, dtype, size=size, arch="sm_90")
    assert policy.source == "measured"
    assert policy._entry.winner
    assert policy._entry.problem.dtype == dtype
    assert policy._entry.versions.keys() == {"driver", "cub", "nvrtc"}
