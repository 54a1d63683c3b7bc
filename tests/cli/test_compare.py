"""`cb.compare_runs` and `coopbench compare`."""

import csv
import random

import pytest
from made_up import entrants, failure, run, trial, tuned, write, write_estimate

import coopbench as cb
from coopbench.results import paths
from coopbench.results.archive import PackedFile, replace_shipped_files
from coopbench.results.reports.columns import rows_of


@pytest.fixture
def compared(tmp_path):
    def compare(first, second, **fields):
        (row,) = rows_of(
            cb.compare_runs(write(tmp_path / "a.jsonl", first), write(tmp_path / "b.jsonl", second, **fields))
        )
        return row

    return compare


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        (tuned(0.51), "within noise"),
        (tuned(0.49), "within noise"),
        (tuned(0.52), "slower"),
        (tuned(0.48), "faster"),
        (tuned(0.55, spread=0.2, samples=21), "within noise"),
        (tuned(0.9, disturbance="busy"), "disturbed"),
        ([failure(256, 8)], "failed in B"),
    ],
)
def test_verdicts(compared, second, verdict):
    assert compared(tuned(0.5), second)["verdict"] == verdict


def test_time_is_compared_per_item(compared):
    row = compared(tuned(0.5), tuned(0.25), items=1 << 25, gpu="small")
    assert (row["verdict"], row["change"], row["gpu_b"]) == ("within noise", 0, "small")


@pytest.mark.parametrize(
    ("there", "price", "basis"),
    [
        ([trial(128, 16, 0.6), trial(128, 16, 0.45, knobs={"k": 1})], pytest.approx(0.5), "same knobs"),
        ([trial(128, 16, 0.6, knobs={"k": 2}), trial(128, 16, 0.5, knobs={"k": 1})], pytest.approx(0.25), "same shape"),
        ([failure(128, 16)], None, "failed"),
        ([trial(128, 16, 0.6, disturbance="busy")], None, "not tried"),
    ],
)
def test_what_a_winner_costs_on_the_other_gpu(compared, there, price, basis):
    row = compared(tuned(0.5, trial(64, 32, 0.55)), tuned(0.4, *there, shape=(64, 32)), gpu="other")
    assert (row["a_on_b"], row["a_on_b_basis"]) == (price, basis)
    assert (row["b_on_a"], row["b_on_a_basis"]) == (pytest.approx(0.1), "same knobs")
    assert row["differences"] == "128 × 16 → 64 × 32"


def test_benchmarks_compare_our_entrant_only(compared):
    assert compared(entrants(0.5), entrants(0.6))["change"] == pytest.approx(0.2)
    assert compared(entrants(0.5), [*entrants(0.5)[:1], trial(ms=9.0, entrant="PyTorch")])["change"] == 0
    assert compared(entrants(0.5), entrants(None, status="wrong_output"))["verdict"] == "failed in B"


def test_the_newest_study_counts_and_an_edited_kernel_is_still_paired(tmp_path):
    write(tmp_path / "a/1.jsonl", tuned(0.5), "mine", code="aaa")
    write(tmp_path / "b/2.jsonl", tuned(0.5), "mine", code="aaa")
    write(tmp_path / "b/1.jsonl", tuned(0.7), "mine", code="bbb", day=2)
    (row,) = rows_of(cb.compare_runs(tmp_path / "a", tmp_path / "b"))
    assert (row["verdict"], row["note"]) == ("slower", "the code differs")


def test_with_several_gpus_each_meets_itself(tmp_path):
    write(tmp_path / "a/1.jsonl", tuned(0.5))
    write(tmp_path / "a/2.jsonl", tuned(0.9), gpu="slow")
    write(tmp_path / "b/1.jsonl", tuned(0.9), gpu="slow")
    write(tmp_path / "b/2.jsonl", entrants(), gpu="slow")
    found = cb.compare_runs(tmp_path / "a", tmp_path / "b")
    assert list(found.verdict) == ["within noise", "only in A", "only in B"]


def test_two_runs_of_the_same_thing_raise_no_alarm(tmp_path):
    rng = random.Random(0)
    for side in "ab":
        for size in range(1, 101):
            write(tmp_path / f"{side}/{size}.jsonl", tuned(0.5 * rng.uniform(1, 1.027), spread=0.001), size=size)
    result = run("compare", tmp_path / "a", tmp_path / "b", "--fail-on-regression", 0)
    assert (result.exit_code, "100 within noise." in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("second", "options", "status"),
    [
        (tuned(0.55), [], 0),
        (tuned(0.55), ["--fail-on-regression", 5], 1),
        (tuned(0.55), ["--fail-on-regression", 15], 0),
        (tuned(0.4), ["--fail-on-regression", 0], 0),
        ([failure(256, 8)], ["--fail-on-regression", 50], 1),
        (tuned(0.5, disturbance="busy"), ["--fail-on-regression", 5], 1),
    ],
)
def test_the_exit_status(tmp_path, second, options, status):
    result = run("compare", write(tmp_path / "a.jsonl", tuned()), write(tmp_path / "b.jsonl", second), *options)
    assert (result.exit_code, "B against A" in result.stdout) == (status, True)


@pytest.fixture
def pool(home, tmp_path, monkeypatch):
    """Records of this machine, and one in place of the shipped ones, which take a second to load."""
    monkeypatch.setattr(paths, "SHIPPED_TRIALS", tmp_path / "shipped.tar.xz")
    replace_shipped_files([PackedFile("1.jsonl", write(tmp_path / "shipped/1.jsonl", tuned()).read_bytes())])
    write(home / "trials/1.jsonl", tuned(0.5), gpu="Acme X100 80GB", run="one", versions={"cub": "0.1.0"})
    write(home / "trials/2.jsonl", tuned(0.4), gpu="Acme X200", run="two", versions={"cub": "0.10.0"})
    write(home / "trials/3.jsonl", tuned(), "copy", gpu="Acme X200", run="two", versions={"cub": "0.10.0"})
    write_estimate(home / "trials/4.jsonl")
    return home


@pytest.mark.parametrize("sides", [("one", "two"), ("x100", "X200"), ("cub=0.1", "cub=0.10.0,gpu=Acme X200")])
def test_runs_gpus_and_versions_name_the_sides(pool, sides):
    rows = list(csv.DictReader(run("compare", *sides, "--format", "csv").stdout.splitlines()))
    assert [(row["workload"], row["verdict"]) for row in rows] == [("scan", "faster"), ("copy", "only in B")]
    for form in ("text", "markdown", "html"):
        shown = run("compare", *sides, "--format", form).stdout
        assert all(part in shown for part in ("-20.0%", "On one side only", "1 faster, 1 only in B."))


def test_a_side_may_be_among_the_shipped_records(pool):
    rows = list(csv.DictReader(run("compare", "H200", "X100", "--format", "csv").stdout.splitlines()))
    assert [(row["gpu_a"], row["gpu_b"]) for row in rows] == [("NVIDIA H200", "Acme X100 80GB")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one", "X300"], "no trial matches 'X300'.*Acme X200"),
        (["one", "Acme"], "several GPUs"),
        (["one", "cub=9"], "no trial has the cub '9'.*0.10.0"),
        (["one", "colour=red"], "cannot select by 'colour'"),
        (["one", "missing.csv"], "missing.csv does not exist"),
        (["one", "sm_80"], "B has only estimates"),
        (["one", "two", "--fail-on-regression", "nan"], "percentage from 0 up"),
    ],
)
def test_mistakes_are_named(pool, arguments, message):
    with pytest.raises((ValueError, OSError), match=message):
        run("compare", *arguments)
