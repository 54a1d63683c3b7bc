"""Follows docs/tutorial.md as a reader would: in full on a GPU, and otherwise in two overlapping halves."""

import itertools
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from host_gpu import use_host_memory
from support import ON_SIMULATOR, ROOT, environment, python
from tile.tile_tuning import DriverWithData, NotingBuilders, TileGpu, use_stand_ins

import coopbench as cb
from coopbench.tile import kernel

PAGE = (ROOT / "docs/tutorial.md").read_text()
PYTHON = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
#: The blocks that are files to save, by the name in their first line.
FILES = {found[1]: code for code in PYTHON if (found := re.match(r"# (\w+\.py)\n", code))}
SESSION = [code for code in PYTHON if code not in FILES.values()]
CHECK, TUNE, TRIALS, BENCH, WRAPPERS = SESSION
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


def with_rows(code, rows):
    assert "(4096, 5000)" in code
    return code.replace("(4096, 5000)", f"({rows}, 5000)")


def run_each_entrant(entrants, inputs, over, name):
    """Stands for `cb.bench`, which needs a GPU. Its result has only the statuses."""
    statuses = []
    for width, entrant in itertools.product(over["width"], entrants.values()):
        x, out = inputs(width)
        entrant(x, out)
        statuses.append("ok" if np.array_equal(out.copy_to_host(), x.copy_to_host().cumsum(1)) else "wrong_output")
    return pd.DataFrame({"status": statuses})


@pytest.mark.kernel
@pytest.mark.skipif(not ON_SIMULATOR, reason="a GPU runs the whole tutorial")
def test_the_kernels_are_right_on_the_simulator(folder, monkeypatch):
    monkeypatch.setattr(cb, "bench", run_each_entrant)
    run_blocks([with_rows(CHECK, 2), BENCH, WRAPPERS], cb=cb)
    (folder / "serve.py").write_text(with_rows(FILES["serve.py"], 2))
    assert TOTALS in python("serve.py").stdout


@pytest.mark.slow
def test_a_scripted_winner_reaches_pandas_and_a_cache_that_is_really_built(folder, monkeypatch):
    def launch(knobs, arrays):
        np.cumsum(arrays["x"], axis=1, out=arrays["out"])

    driver = DriverWithData()
    use_host_memory(monkeypatch)
    # The made-up times fall as the block shrinks.
    use_stand_ins(monkeypatch, TileGpu(launch, lambda knobs: knobs["threads_per_block"]), NotingBuilders(["out"]))
    monkeypatch.setattr(kernel, "default_runtime", driver.runtime)
    x, out = driver.on_gpu(np.ones((64, 5000), np.int32)), driver.on_gpu(np.zeros((64, 5000), np.int32))
    untuned = "from kernels import running_sums\nuntuned = running_sums[64].policy(x, out)"
    names = run_blocks([untuned, TUNE.replace("len(x)", "64"), TRIALS], x=x, out=out)
    threads = names["policy"].knobs["threads_per_block"]
    assert threads < names["untuned"].knobs["threads_per_block"]
    assert names["gains"].knob_threads_per_block.tolist() == [threads]
    (folder / "serve.py").write_text(with_rows(FILES["serve.py"], 64))
    output = run_commands(folder, ["-c", ON_A_STAND_IN], ["--arch", "sm_90"])
    assert output.count(f"Block: ({threads}, 1, 1)") == 2
