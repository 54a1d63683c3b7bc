"""Follows docs/tutorial.md as a reader would: in full on a GPU, and otherwise in two overlapping halves."""

import functools
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fake_driver import FakeDriver
from scripted import ScriptedBuilders, ScriptedGpu
from support import ON_SIMULATOR, ROOT, environment, python

import coopbench as cb
from coopbench.kernels import autotune
from coopbench.tuning.study import fleet
from coopbench.tuning.study.tuner import Tuner

PAGE = (ROOT / "docs/tutorial.md").read_text()
PYTHON = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
#: The blocks that are files to save, by the name in their first line.
FILES = {found[1]: code for code in PYTHON if (found := re.match(r"# (\w+\.py)\n", code))}
SESSION = [code for code in PYTHON if code not in FILES.values()]
PLAIN, WRAPPERS, TUNE, TUNED_CALL, OWN_TRIALS, SHIPPED_TRIALS = SESSION
(COMMANDS,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
TOTALS = "Row totals: [5000 5000]"

# Runs a script on a stand-in for an H100, which compiles and loads its kernels, and runs none.
ON_A_STAND_IN = f"""
import runpy, sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from fake_driver import FakeDriver
from coopbench.primitives.machine import targets
from coopbench.primitives.runtime import runtime

driver = FakeDriver()
targets.assume_gpu(driver.targets[0])
runtime.Driver = lambda: driver
runpy.run_path(sys.argv[1], run_name="__main__")
print("Block:", *(launch.block for launch in driver.launches))
"""


@pytest.fixture
def folder(home, tmp_path, monkeypatch):
    """The reader's working folder, with the tutorial's files saved in it."""
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("kernels", None)


def run_blocks(blocks, **names):
    names["__name__"] = "tutorial"
    for code in blocks:
        exec(code, names)
    return names


def run_commands(folder, python_options=(), build_options=()):
    """Run the shell's block, check that the built cache held all that the last run needed, and return the output."""
    script = f"""
        python() {{ {shlex.join([sys.executable, *python_options])} "$@"; }}
        coopbench() {{
            {shlex.quote(sys.executable)} -m coopbench "$@" {shlex.join(build_options)}
            list_cache > built.txt
        }}
        list_cache() {{ find "$COOPBENCH_CACHE" -type f | sort; }}
        {COMMANDS}
        list_cache > served.txt
    """
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=environment(), check=False)
    assert done.returncode == 0, done.stderr
    built = (folder / "built.txt").read_text()
    assert "kernel-cache/built/" in built
    assert (folder / "served.txt").read_text() == built
    return done.stdout


@pytest.mark.gpu
def test_the_whole_tutorial(folder):
    run_blocks(SESSION)
    assert run_commands(folder).count(TOTALS) == 2


@pytest.mark.kernel
@pytest.mark.skipif(not ON_SIMULATOR, reason="a GPU runs the whole tutorial")
def test_the_kernels_are_right_on_the_simulator(folder):
    smaller = PLAIN.replace("(4096, 5000)", "(2, 5000)").replace("calls = 20", "calls = 1")
    assert "4096" not in smaller
    run_blocks([smaller, WRAPPERS, "from kernels import running_sums", TUNED_CALL])
    assert TOTALS in python("serve.py").stdout


class LikesLargeBlocks(ScriptedGpu):
    """Its times are made up: they fall as the block grows."""

    def __init__(self):
        super().__init__(sample=lambda threads, _: 1 + 1024 / threads)

    def point_of(self, program):
        return program.plan.launches[0].block[:2]


@pytest.mark.slow
def test_a_scripted_winner_reaches_pandas_and_a_cache_that_is_really_built(folder, monkeypatch):
    open_tuner = functools.partial(Tuner, builders=ScriptedBuilders(), gpu=LikesLargeBlocks())
    monkeypatch.setattr(fleet, "Fleet", functools.partial(fleet.Fleet, open_tuner=open_tuner))
    monkeypatch.setattr(autotune, "default_runtime", FakeDriver().runtime)
    host_cuda = SimpleNamespace(device_array_like=np.zeros_like)
    names = run_blocks([TUNE, OWN_TRIALS, SHIPPED_TRIALS], cb=cb, cuda=host_cuda, x=np.ones((64, 5000), np.int32))
    threads = names["policy"].knobs["threads_per_block"]
    assert threads > 256
    assert names["gains"].knob_threads_per_block.tolist() == [threads]
    output = run_commands(folder, ["-c", ON_A_STAND_IN], ["--arch", "sm_90"])
    assert output.count(f"Block: ({threads}, 1, 1)") == 2
