"""The choice of a toolkit among several, and the errors for one that cannot work."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest
from support import ROOT, coopbench, environment, python

from coopbench.primitives.build import toolchain
from coopbench.primitives.machine import toolkit

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
needs_wheels_of_13 = pytest.mark.skipif(toolkit._wheels_major() != 13, reason="needs the wheels of CUDA 13")

NVRTC = {12: "cuda_nvrtc/lib/libnvrtc.so.12", 13: "cu13/lib/libnvrtc.so.13"}
NVVM = {12: "cuda_nvcc/nvvm/lib64/libnvvm.so", 13: "cu13/lib/libnvvm.so.4"}


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """Makes Python's path hold only some empty files under nvidia/, and gives their folder."""

    def forget():
        toolkit._find.cache_clear()
        toolkit._wheels_major.cache_clear()

    def install(names, bindings):
        for name in names:
            (tmp_path / "nvidia" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "nvidia" / name).touch()
        monkeypatch.setattr(toolkit, "sys", SimpleNamespace(path=[str(tmp_path)]))
        monkeypatch.setattr(toolkit, "_bindings_major", lambda: bindings)
        forget()
        return tmp_path / "nvidia"

    yield install
    forget()


@pytest.mark.parametrize(
    ("with_nvvm", "bindings", "chosen"),
    [([13], 13, 13), ([13], 12, 13), ([12], 13, 12), ([12, 13], 12, 12), ([12, 13], 13, 13), ([], 13, None)],
)
def test_the_toolkit_is_the_one_with_nvvm_and_else_that_of_the_bindings(wheels, with_nvvm, bindings, chosen):
    folder = wheels([*NVRTC.values(), *(NVVM[major] for major in with_nvvm)], bindings)
    assert toolkit.wheel_file("nvrtc") == (chosen and folder / NVRTC[chosen])
    assert toolkit.has_rival() == bool(chosen)


def test_an_nvvm_that_is_loaded_decides(wheels, monkeypatch):
    folder = wheels([*NVRTC.values(), *NVVM.values()], bindings=12)
    monkeypatch.setattr(toolkit, "_is_loaded", lambda path: path == folder / NVVM[13])
    assert toolkit.wheel_file("nvrtc") == folder / NVRTC[13]


@pytest.mark.parametrize(
    ("nvrtc", "nvvm", "linker", "remedy"),
    [
        ((13, 0), (13, 5), (13, 0), 'pip install "nvidia-nvvm==13.0.*"'),
        ((12, 8), (12, 9), (12, 8), 'pip install "nvidia-cuda-nvcc-cu12==12.8.*"'),
        ((13, 2), (13, 0), (13, 0), '"nvidia-nvjitlink==13.2.*"'),
        ((12, 1), (12, 1), (12, 1), '"nvidia-cuda-nvrtc-cu12==12.4.*"'),
        ((13, 0), (13, 5), (13, 5), None),
    ],
)
def test_compilers_that_the_linker_cannot_follow_name_the_remedy(wheels, monkeypatch, nvrtc, nvvm, linker, remedy):
    wheels([NVVM[nvvm[0]]], nvvm[0])
    monkeypatch.setattr(toolchain, "nvrtc_version", lambda: nvrtc)
    monkeypatch.setattr(toolchain, "nvvm_version", lambda: nvvm)
    monkeypatch.setattr(toolchain, "linker_version", lambda: linker)
    if remedy is None:
        toolchain.check_linker()
        return
    with pytest.raises(toolkit.ToolchainError) as caught:
        toolchain.check_linker()
    assert remedy in str(caught.value)


def shared_library(folder, soname, source):
    (folder / "source.c").write_text(source)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", folder / "source.c", "-o", folder / soname]
    subprocess.run(command, check=True)
    return folder / soname


BUILD_AFTER_OTHERS = """
import ctypes, sys
for path in sys.argv[1:]:
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
from cuda.bindings import nvjitlink, nvrtc
assert (*nvrtc.nvrtcVersion()[1:], *nvjitlink.version()) == (12, 4, 12, 4)

from numba import cuda
from numba.cuda.cudadrv.driver import _Linker
import coopbench as cb

add = cb.block.sum("float16", 32, arch="sm_80")
def kernel(x):
    x[0] = add(x[1] * x[2])
assert cb.compile(kernel, "void(float16[::1])", arch="sm_80").registers

numbas = _Linker(cc=(8, 0), lto=True)
numbas.add_cu("__global__ void nothing() {}")
assert numbas.complete().code.startswith(b"\\x7fELF")
"""


@needs_cc
@needs_wheels_of_13
def test_libraries_that_were_loaded_first_are_not_used_by_coopbench_or_numba(tmp_path, empty_cache):
    """The stand-ins can only give their version, so any other use of them would fail."""
    source = "int {}Version(int* major, int* minor) {{ *major = 12; *minor = 4; return 0; }}"
    others = [shared_library(tmp_path, f"lib{name}.so.12", source.format(name)) for name in ("nvrtc", "nvJitLink")]
    run = python("-c", BUILD_AFTER_OTHERS, *others)
    assert run.returncode == 0, run.stderr


DRIVER = """
#include <string.h>
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuInit(void) { return 0; }
int cuGetProcAddress_v2(const char* name, void** function) {
  *function = !strcmp(name, "cuDriverGetVersion") ? (void*)cuDriverGetVersion : (void*)cuInit;
  return 0;
}
"""


def with_driver(folder, version):
    """The variables for a process whose libcuda is a stand-in that supports this CUDA."""
    return {"LD_PRELOAD": str(shared_library(folder, "libcuda.so.1", DRIVER.replace("VERSION", str(version))))}


@needs_cc
@needs_wheels_of_13
def test_an_old_driver_names_the_remedy_and_still_builds_for_others(tmp_path, home):
    old = with_driver(tmp_path, 12020)
    run = coopbench("tune", "--arch", "sm_80", env=old)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1
    assert "supports CUDA 12.2" in line and 'pip install "nvidia-cuda-nvrtc-cu12==12' in line
    assert '"cuda-bindings==12.*"' in line
    run = python("-c", "import coopbench as cb; cb.block.sum('int32', arch='sm_90')", env=old)
    assert run.returncode == 0, run.stderr


@needs_cc
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(("version", "extras"), [(12020, "cu12,dev"), (12080, "cu12,dev"), (13000, "dev")])
def test_make_installs_the_toolkit_that_suits_the_driver(tmp_path, version, extras):
    variables = environment(with_driver(tmp_path, version) | {"MAKEFLAGS": ""})
    variables.pop("TOOLKIT", None)
    command = ["make", "--dry-run", "tune", f"VENV={tmp_path}/venv"]
    assert f'".[{extras},docs]"' in subprocess.check_output(command, cwd=ROOT, env=variables, text=True)
