"""What all the commands share."""

import pytest
from support import coopbench, run_cli


@pytest.mark.parametrize(
    ("arguments", "named"),
    [("frob", "frob"), ("compare H100", "B"), ("bench --rounds 1", "--rounds"), ("tune --trails 3", "--trails")],
)
def test_a_usage_mistake_gets_one_line(arguments, named):
    run = run_cli(*arguments.split())
    (line,) = run.stderr.splitlines()
    assert (run.returncode, run.stdout) == (2, "")
    assert line.startswith("error: ") and named in line


@pytest.mark.parametrize("arguments", ["", "policy", "report --help"])
def test_help_is_not_an_error_message(arguments):
    run = run_cli(*arguments.split())
    assert "Usage" in run.stdout
    assert not run.stderr


def test_a_process_exits_and_prints_as_a_call_does(home):
    """The mistake shows only after the builders have started, and they must add nothing to its line."""
    arguments = "tune", "merge_sort", "--arch", "sm_80", "--size", 1023
    process, call = coopbench(*arguments), run_cli(*arguments)
    assert (process.returncode, process.stdout, process.stderr) == (call.returncode, call.stdout, call.stderr)
    assert process.returncode == 1


def test_a_warning_is_one_line(home):
    (home / "tables").mkdir(parents=True)
    (home / "tables/broken.json").write_text("{")
    run = run_cli("policy", "show", "scan", "--arch", "sm_90")
    (line,) = run.stderr.splitlines()
    assert run.returncode == 0
    assert line.startswith("warning: ") and "broken.json" in line
