"""A disk that fills loses nothing. The system's limit on a file's size stands in for one."""

import contextlib
import os
import re
import resource
import sys
import warnings
from unittest import mock

import pytest
from made_up import entry, run, tuned, write
from scripted import TARGET, ScriptedBuilders, ScriptedGpu, doubling
from support import python

from coopbench.results import paths
from coopbench.results.records import read_records
from coopbench.results.tables import store_entries
from coopbench.results.writing import replace_file
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.tuner import Tuner


@contextlib.contextmanager
def full_after(size):
    """No bytecode is written meanwhile. Python would keep a cut file, and every later import of it would fail."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


WRITERS = {
    "old.csv": lambda records, output: run("report", records, "-o", output),
    "old.html": lambda records, output: run("report", records, "-o", output),
    "old.md": lambda records, output: run("compare", records, records, "-o", output),
    "old.cuh": lambda records, output: run("policy", "export", "-o", output),
    "old.json": lambda records, output: store_entries([entry()], output),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_old_file_is_kept(tmp_path, name):
    records = write(tmp_path / "records/a.jsonl", tuned())
    output = tmp_path / name
    WRITERS[name](records, output)
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    with (
        pytest.raises(OSError, match=f"cannot write .*{name}: File too large. The old file is unchanged"),
        full_after(20),
    ):
        WRITERS[name](records, output)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_an_interruption_keeps_the_old_file(tmp_path):
    def pieces():
        yield b"new"
        raise KeyboardInterrupt

    (path := tmp_path / "a.csv").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        replace_file(path, pieces())
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_link_and_permissions_stay(tmp_path):
    (path := tmp_path / "a.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(path)
    replace_file(link, b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        replace_file(pipe, b"new")
        assert reader.read() == b"new"


def tune():
    workload = doubling()._workload
    with Tuner(TARGET, jobs=2, builders=ScriptedBuilders(), gpu=ScriptedGpu()) as tuner:
        return tuner.tune(workload, workload.dtypes[0], 32, Settings(trials=12))


@pytest.mark.parametrize(("size", "keeps_trials"), [(100, False), (1500, True)], ids=["in the header", "in a trial"])
def test_tuning_names_the_records_and_can_go_on_later(home, size, keeps_trials):
    named = f"cannot write {re.escape(str(paths.trials_dir()))}/double-.*jsonl: File too large"
    with warnings.catch_warnings(record=True) as caught, pytest.raises(OSError, match=named), full_after(size):
        warnings.simplefilter("always")
        tune()
    assert [each for each in caught if "whole" in str(each.message)] == []
    kept = [trial for path in paths.trials_dir().iterdir() for trial in read_records(path)[1]]
    assert bool(kept) == keeps_trials
    outcome = tune()
    assert (outcome.resumed, len(outcome.trials)) == (len(kept), 12)
    assert read_records(outcome.records)[1][: len(kept)] == kept


@pytest.mark.slow
def test_the_command_ends_with_one_error_though_the_compiler_has_no_room_either(home):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    command = ["tune", "copy", "--arch", "sm_80", "--dtype", "int32", "--trials", "1", "--jobs", "1"]
    script = f"{limit}; from coopbench.cli import main; main({command})"
    result = python("-c", script, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert re.search(r"^error: cannot write \S+/trials/copy-\S+jsonl: File too large", result.stderr, re.MULTILINE)
    assert "Traceback" not in result.stderr
    assert "whole" not in result.stderr
