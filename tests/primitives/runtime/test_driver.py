"""The real `Driver`, through cuda.bindings, on a stand-in for the library of driver 525."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import inspect

import pytest
from cuda.bindings import driver as cuda

from coopbench.primitives.machine import toolkit
from coopbench.primitives.runtime.driver import Driver

# This shows that the stand-in lacks what is newer.
with pytest.raises(RuntimeError, match="cuGreenCtxDestroy"):
    cuda.cuGreenCtxDestroy(0)

# The toolkit here may be too new for such a driver, but nothing is built.
toolkit.check_driver = lambda supported: None
driver = Driver()
# The stand-in has no GPU to describe.
special = {"describe", "current_device", "entry_point", "despite_captures"}
for name, method in inspect.getmembers(driver, inspect.ismethod):
    if name not in special:
        method(*[{"image": b"image", "name": "name"}.get(each, 1) for each in inspect.signature(method).parameters])
cuda.cuCtxGetCurrent(), cuda.cuCtxGetDevice()
with driver.despite_captures():
    assert driver.entry_point("cuCtxGetId") and driver.entry_point("cuLaunchKernelEx")
with pytest.raises(RuntimeError, match="too old: it has no cuGreenCtxDestroy. Install driver 525"):
    driver.entry_point("cuGreenCtxDestroy")

assert driver.capture_of(2**40) == (77, 2**40 + 1)
assert driver.address_on_gpu(4096) == 1
is_destroyed = driver.watch_graph(2**40 + 1)
assert not is_destroyed()
cuda.cuGraphDestroy(2**40 + 1)
assert is_destroyed()
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_every_call_is_in_cuda_12_0_and_a_graphs_end_is_seen(tmp_path):
    source = Path(__file__).with_name("old_driver.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", tmp_path / "lib.so"], check=True
    )
    # Whoever then asks for libcuda.so.1 gets the library that is loaded under that name.
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "lib.so")}
    run = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
