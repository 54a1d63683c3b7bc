"""Reports and comparisons of records whose figures are zero, missing, equal, extreme or estimated."""

import re
import tempfile
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import run, trial, tuned, write
from support import run_cli

from coopbench.results.records import Trial, read_records

NOT_A_NUMBER = re.compile(r"(?<![a-z])(nan|inf)(?![a-z])", re.IGNORECASE)
NO_MEASUREMENT = dict.fromkeys(["gpu", "items", "bytes_moved", "memcpy_gb_per_s"])


def shown(*arguments):
    """What a command prints, without a page's scripts. It must have no NaN or infinity, and raise no warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        result = run(*arguments)
    assert result.exit_code == 0, result.output
    text = re.sub(r"<script>.*?</script>", "", result.stdout, flags=re.DOTALL)
    assert not NOT_A_NUMBER.search(text)
    return text


@pytest.mark.slow
def test_the_page_is_written_after_an_estimate(home):
    tuning = run_cli("tune", "copy", "--arch", "sm_80", "--dtype", "float32", "--trials", 3, hide_gpu=True)
    assert tuning.returncode == 0, tuning.stderr
    _, trials = read_records(*(home / "trials").iterdir())
    assert min(each.score for each in trials) <= 0 < max(each.score for each in trials)

    report = run_cli("report", "-o", page := home / "report.html", hide_gpu=True)
    assert (report.returncode, report.stderr) == (0, "")
    assert "Rank of each block shape" in page.read_text()
    assert "How the search converged" not in page.read_text()

    write(home / "trials/measured.jsonl", tuned(), "copy")
    assert shown("report", "--format", "html").count("How the search converged") == 1
    assert "its estimates are left out" in shown("compare", home, home, "--format", "html")


@pytest.mark.parametrize("scores", [[0], [0, 0], [0, 0.1, 0.2], [0.2, -0.1, 0.1], [-0.2, -0.1], [0.1, 0.1]])
def test_an_estimate_is_drawn_by_rank_whatever_its_scores(tmp_path, scores):
    trials = [trial(64, items, None, score=score) for items, score in enumerate(scores, 1)]
    write(tmp_path / "a.jsonl", trials, source="estimated", **NO_MEASUREMENT)
    ranks = re.findall(r"estimated rank (\d+)", shown("report", tmp_path, "--format", "html"))
    assert list(map(int, ranks)) == [sorted(scores).index(score) + 1 for score in scores]


def some(*values):
    return st.sampled_from(values)


@st.composite
def studies(draw):
    """The trials and the header of a tuning, an estimate or a benchmark."""
    kind = draw(some("tuning", "tuning", "estimate", "benchmark", "cb.bench"))
    figures = {"score": some(0, -0.1, 0.1, 1e15)}
    header = {"source": "estimated", **NO_MEASUREMENT}
    if kind != "estimate":
        figures = {
            "time_ms": some(1, 1, 2, 1e-15, 1e15),
            "spread": some(None, 0, 0.1),
            "samples": some(None, 1),
            "disturbance": some(None, None, None, "busy"),
            "final": st.booleans(),
            "winner": some(None, True),
            "baseline": some(None, True),
            "gain_over_previous": some(None, 0, 1),
        }
        header = {"items": draw(some(None, 1)), "bytes_moved": draw(some(None, 0, 1, 1 << 40))}
        header["memcpy_gb_per_s"] = draw(some(None, 1e-15, 4000))
    if kind == "cb.bench":
        header |= {
            "code": "bench",
            "first_entrant": draw(some("coopbench", "PyTorch")),
            "cache": draw(some("cold", "warm")),
        }
        header["point"] = draw(st.dictionaries(some("n", "cache"), some(0, -1, 0.5, True, "a")))
    if kind in ("benchmark", "cb.bench"):
        figures["entrant"] = some("coopbench", "defaults", "memcpy", "PyTorch")
    knobs = st.fixed_dictionaries({"threads_per_block": some(32, 256), "items_per_thread": st.integers(1, 8)})
    passed = st.builds(Trial, knobs=knobs, **figures)
    failed = st.builds(Trial, knobs=knobs, status=some("wrong_output"), entrant=figures.get("entrant", st.none()))
    count = draw(some(1, 2, 3, 16))
    trials = draw(st.lists(st.one_of(passed, passed, passed, failed), min_size=count, max_size=count))
    return trials, header | {"size": draw(some(None, 2048))}


@settings(max_examples=15)
@given(st.lists(studies(), min_size=1, max_size=4), st.lists(studies(), max_size=4))
def test_any_valid_records_can_be_reported_and_compared(first, second):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side, drawn in (("a", first), ("b", second)):
            # A side with no measurement is refused.
            write(folder / side / "usual.jsonl", tuned(), "copy")
            for number, (trials, header) in enumerate(drawn):
                write(folder / side / f"{side}{number}.jsonl", trials, day=number + 1, **header)
        assert "<article" in shown("report", folder, "--format", "html")
        assert "within noise" in shown("compare", folder / "a", folder / "b", "--format", "html")
