"""What all the commands share."""

import pytest
from support import coopbench


@pytest.mark.parametrize(
    ("arguments", "named"),
    [("frob", "frob"), ("compare H100", "B"), ("bench --rounds 1", "--rounds"), ("tune --trails 3", "--trails")],
)
def test_a_usage_mistake_gets_one_line(arguments, named):
    run = coopbench(*arguments.split())
    (line,) = run.stderr.splitlines()
    assert (run.returncode, run.stdout) == (2, "")
    assert line.startswith("error: ") and named in line


@pytest.mark.parametrize("arguments", ["", "policy", "report --help"])
def test_help_is_not_an_error_message(arguments):
    run = coopbench(*arguments.split())
    assert "Usage" in run.stdout
    assert not run.stderr
