"""`cb.load_results`, `cb.best_per_key` and `cb.gain_over_defaults`."""

import gzip
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from made_up import entrants, entry, failure, final, trial, tuned, write, write_estimate, write_mixture
from support import python

import coopbench as cb
from coopbench.primitives.policy.shapes import DEFAULT_TILE
from coopbench.results import paths
from coopbench.results.archive import shipped_files
from coopbench.results.records import read_records
from coopbench.results.reports import columns, jsonl
from coopbench.results.reports.roles import COMMON_TILE
from coopbench.results.tables import store_entries, table_for


def winners(*sources):
    best = cb.best_per_key(cb.load_results(*sources))
    return [(row["size"], row["knob_threads_per_block"], row["time_ms"]) for row in columns.rows_of(best)]


def test_the_shipped_records_stand_in_until_there_is_a_run(home):
    trials = cb.load_results()
    lines = [each for path in shipped_files() for each in read_records(path)[1]]
    assert len(trials) == len(lines) > 0
    assert trials.time_ms.sum() == pytest.approx(sum(each.time_ms or 0 for each in lines))
    assert cb.gain_over_defaults(trials).gain.median() > 1
    write(home / "trials/mine.jsonl", tuned())
    assert set(cb.load_results().study) == {"mine"}
    assert len(cb.load_results("shipped", home)) == len(lines) + 4


def test_columns_are_typed_and_knobs_do_not_clash(tmp_path):
    trials = cb.load_results(write_mixture(tmp_path))
    assert {name: str(trials[name].dtype) for name in columns.TYPES} == columns.TYPES
    kinds = [str(trials[f"knob_{name}"].dtype) for name in ("items_per_thread", "Flag", "time_ms", "status")]
    assert kinds == ["Int64", "boolean", "float64", "category"]
    row = trials[trials.winner & (trials.study == "own")].iloc[0]
    assert (row.status, row.knob_status, row.time_ms, row.knob_time_ms) == ("ok", "fast", 0.5, 0.125)
    assert (row.gb_per_s, row.ceiling_share, row.version_cub) == (1000, 0.25, "3.10")
    assert set(trials.run[trials.study.isin(["scan", "estimate"])]) == {"run-1", "estimate"}


def test_true_and_one_are_different_values_of_a_knob(tmp_path):
    trials = cb.load_results(write(tmp_path / "a.jsonl", [trial(knobs={"k": value}) for value in (True, 1)]))
    assert list(trials.knob_k) == ["True", "1"]
    assert trials.latest.all()


def test_the_marked_winner_stands_though_another_was_faster(tmp_path):
    rival = trial(64, 32, 0.499)
    path = write(tmp_path / "a.jsonl", [*tuned(0.5, rival, trial(32, 64, 0.1, samples=3)), final(rival)])
    assert winners(path) == [(2048, 128, 0.5)]
    assert list(cb.gain_over_defaults(cb.load_results(path)).gain) == [2]


@pytest.mark.parametrize("between", [[], [trial(32, 64, 0.9)]], ids=["adjacent", "after more trials"])
def test_the_later_finals_count(tmp_path, between):
    rival = trial(64, 32, 0.6)
    again = [final(trial(ms=1.2), baseline=True), final(rival, winner=True)]
    path = write(tmp_path / "a.jsonl", [*tuned(0.5, rival), *between, *again])
    assert winners(path) == [(2048, 64, 0.6)]
    trials = cb.load_results(path)
    assert (trials.winner.sum(), trials.baseline.sum(), cb.gain_over_defaults(trials).gain[0]) == (1, 1, 2)


def test_a_finalist_that_failed_its_check_does_not_win(tmp_path):
    search = [trial(), trial(64, 32, 0.3), trial(128, 16, 0.5)]
    finals = final(search[0], baseline=True), final(failure(64, 32)), final(search[2], winner=True)
    assert winners(path := write(tmp_path / "a.jsonl", [*search, *finals])) == [(2048, 128, 0.5)]
    assert cb.gain_over_defaults(cb.load_results(path)).default_ms[0] == 1


def test_there_is_no_gain_if_the_defaults_failed(tmp_path):
    path = write(tmp_path / "a.jsonl", [trial(512, 4, 3.0), failure(256, 8), trial(64, 32), final(trial(64, 32))])
    assert cb.gain_over_defaults(cb.load_results(path)).gain.isna().all()


def test_nothing_wins_if_every_finalist_failed(tmp_path):
    assert winners(write(tmp_path / "a.jsonl", [trial(), trial(64, 32, 2.0), final(failure(256, 8))])) == []


def test_a_free_tile_has_a_second_winner(tmp_path):
    search = [trial(), trial(64, 7, 0.4), trial(128, 16, 0.5)]
    path = write(tmp_path / "a.jsonl", [*search, *(final(each, winner=True) for each in search[1:])], size=None)
    assert winners(path) == [(DEFAULT_TILE, 128, 0.5), (None, 64, 0.4)]
    assert COMMON_TILE == DEFAULT_TILE


def test_of_studies_that_began_together_the_best_is_finished_undisturbed_and_fastest_per_item(tmp_path):
    write(tmp_path / "slow.jsonl", tuned(0.3, shape=(32, 64)), items=1 << 25)
    write(tmp_path / "best.jsonl", tuned(0.5))
    write(tmp_path / "busy.jsonl", tuned(0.2, shape=(64, 32), disturbance="busy"))
    unfinished = write(tmp_path / "unfinished.jsonl", [trial(), trial(512, 4, 0.1)])
    write(tmp_path / "bench+scan.jsonl", entrants(0.01))
    assert winners(tmp_path) == [(2048, 128, 0.5)]
    assert winners(unfinished) == [(2048, 512, 0.1)]


def test_the_newest_finished_study_wins_unless_a_table_has_another(home):
    write(home / "trials/old.jsonl", tuned(0.3, shape=(32, 64)))
    write(home / "trials/new.jsonl", tuned(0.5, disturbance="busy"), day=2)
    write(home / "trials/unfinished.jsonl", [trial(512, 4, 0.1)], day=3)
    assert winners(home) == [(2048, 128, 0.5)]
    assert set(cb.compare_runs(home, home).verdict) == {"disturbed"}

    # This is what resuming the older study leaves.
    study, trials = read_records(home / "trials/old.jsonl")
    stored = replace(entry(gpu=study.gpu, ms=0.3), problem=study.problem, knobs=trials[-1].knobs)
    store_entries([stored], table_for(stored, paths.tables_dir()))
    assert winners(home) == [(2048, 32, 0.3)]
    assert list(cb.compare_runs(home, home).knobs_a) == ["32 × 64"]


def test_an_estimate_has_no_time_and_no_gain(tmp_path):
    trials = cb.load_results(write_estimate(tmp_path / "a.jsonl"))
    assert winners(tmp_path) == [(2048, 128, None)]
    assert trials[["time_ms", "gb_per_s", "ceiling_share"]].isna().all(axis=None)
    assert cb.gain_over_defaults(trials).empty


def test_a_study_counts_once_and_namesakes_stay_apart(tmp_path):
    whole = write(tmp_path / "a/s.jsonl", tuned())
    (tmp_path / "a/s.jsonl.gz").write_bytes(gzip.compress(whole.read_bytes()))
    write(tmp_path / "b/s.jsonl", tuned()[:2])
    write(tmp_path / "c/s.jsonl", tuned(), day=2, gpu="other")
    assert cb.load_results([tmp_path]).study.value_counts().to_dict() == {"s": 4, "s (2)": 4}


def test_trials_may_span_chunks_and_the_last_line_may_be_cut_short(tmp_path, monkeypatch):
    path = write(tmp_path / "a.jsonl", tuned())
    whole = cb.load_results(path)
    path.write_bytes(path.read_bytes() + b'{"knobs": {"thr')
    monkeypatch.setattr(jsonl, "_CHUNK_ROWS", 3)
    pd.testing.assert_frame_equal(cb.load_results(path), whole)
    assert read_records(path)[1] == tuned()


def test_a_last_line_without_its_newline_is_reported_but_not_resumed_from(tmp_path):
    """A study that goes on cuts such a line off before it appends."""
    path = write(tmp_path / "a.jsonl", tuned())
    path.write_bytes(path.read_bytes().rstrip())
    assert len(cb.load_results(path)) == 4
    assert read_records(path)[1] == tuned()[:3]


@pytest.mark.parametrize("read", [read_records, cb.load_results])
@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b"", "it is empty"),
        ("a.jsonl", b"[1]\n", "line 1 is not a JSON object"),
        ("a.jsonl", b"{}\n", '"format" is missing'),
        ("a.jsonl", b'{"format": 2}\n', "upgrade coopbench"),
        ("a.jsonl", b"x" * (5 << 20), "limit of 4 MiB"),
        ("a.jsonl.gz", b"\x1f\x8b\x08", "ended before"),
    ],
    ids=["empty", "no object", "no format", "newer", "long line", "cut gzip"],
)
def test_both_readers_name_a_damaged_file(tmp_path, read, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format": 1', b'"format": 2', "upgrade coopbench"),
        (b'"time_ms": 0.5,', b'"time_ms": 0.5', "line 3 is not a JSON object"),
        (b'"time_ms": 0.5', b'"time_ms": 0', 'line 3: "time_ms" cannot be 0'),
        (b'"knobs"', b'"dials"', 'line 2: "dials" is not a known field'),
        (b'"ok"', b'"fine"', 'line 2: "status" cannot be "fine". Write one of "ok"'),
        (b'"size": 2048', b'"size": "big"', 'line 1: "problem.size" cannot be "big"'),
    ],
)
def test_damaged_records_are_refused_if_named_and_else_skipped(home, old, new, message):
    path = write(home / "trials/bad.jsonl", tuned())
    shutil.copy(path, path.with_stem("good"))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=f"bad.jsonl.*{message}"):
        cb.load_results(path)
    with pytest.warns(UserWarning, match=message):
        assert list(cb.load_results().study) == ["good"] * 4


def test_the_limits_are_stated(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="256 knob names"):
        cb.load_results(write(tmp_path / "a.jsonl", [trial(knobs={f"k{n}": 1 for n in range(300)})]))
    monkeypatch.setattr(columns, "MAX_TRIALS", 3)
    with pytest.raises(ValueError, match="the limit is 3 trials"):
        cb.load_results(write(tmp_path / "a.jsonl", tuned()))


def test_pandas_loads_only_when_it_is_needed():
    check = "print('pandas' in sys.modules)"
    code = f"import sys, coopbench.cli; {check}; coopbench.load_results; {check}"
    assert python("-c", code).stdout.split() == ["False", "True"]
