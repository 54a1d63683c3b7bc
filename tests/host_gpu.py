"""The real `Bench` with host memory for a GPU: g++ compiles instruments.cu, and NumPy functions stand for kernels."""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver
from scripted import TARGET, ScriptedBuilders, ScriptedGpu

import coopbench as cb
from coopbench.primitives.runtime.snapshots import array_in
from coopbench.results.entries import CallSize
from coopbench.tuning.measure import bench, instruments
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers.fork_server import WorkerError
from coopbench.tuning.workload.workload import ServedCalls

ONE_SHAPE = {"threads_per_block": 32, "items_per_thread": 1, "min_blocks_per_sm": 0}
BLOCKS = 3
CUDA_IN_CPP = f"""
#include <algorithm>
#include <bit>
#include <cmath>
#define __device__ static
#define __global__
using std::isfinite, std::max, std::min;
struct Index {{ unsigned x; }};
struct uint4 {{ unsigned x, y, z, w; }};
Index blockIdx, threadIdx, blockDim{{1}}, gridDim{{{BLOCKS}}};
static long long clock64() {{ return 0; }}
static double __longlong_as_double(long long bits) {{ return std::bit_cast<double>(bits); }}
static float __uint_as_float(unsigned bits) {{ return std::bit_cast<float>(bits); }}
template <class T> T atomicAdd(T* total, T value) {{ return (*total += value) - value; }}
template <class T> void atomicMin(T* least, T value) {{ *least = min(*least, value); }}
"""


@functools.cache
def compiled_instruments():
    if not shutil.which("g++"):
        pytest.skip("needs g++ on PATH")
    source = Path(instruments.__file__).with_suffix(".cu").read_text()
    source = re.sub(r"asm volatile\(.*\);", "now = 0;", source)
    source = re.sub(r'asm\("cvt.f32.f16.*\);', "value = std::bit_cast<_Float16>((unsigned short)bits);", source)
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++20", "-O2", "-shared", "-fPIC", "-x", "c++", "-", "-o", f"{folder}/instruments.so"]
        subprocess.run(command, input=CUDA_IN_CPP + source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/instruments.so")


class HostInstruments:
    cache_bytes = 1 << 20

    def spread(self, name, *arguments):
        library = compiled_instruments()
        assert all(type(each) in (int, np.float64) for each in arguments)
        words = [ctypes.c_uint64(each) if type(each) is int else ctypes.c_double(each) for each in arguments]

        def launch():
            for block in range(BLOCKS):
                ctypes.c_uint.in_dll(library, "blockIdx").value = block
                getattr(library, name)(*words)

        return launch


def use_host_memory(monkeypatch):
    """Gives the allocations that have not been freed."""
    compiled_instruments()
    allocations = {}

    def allocate(size):
        memory = np.empty(size, np.uint8)
        allocations[memory.ctypes.data] = memory
        return driver.CUresult.CUDA_SUCCESS, memory.ctypes.data

    def succeeding(function):
        return lambda *arguments: (function(*arguments), (driver.CUresult.CUDA_SUCCESS,))[1]

    monkeypatch.setattr(driver, "cuMemAlloc", allocate)
    calls = {
        "cuMemFree": allocations.pop,
        "cuMemsetD8": ctypes.memset,
        "cuMemcpyHtoD": ctypes.memmove,
        "cuMemcpyDtoH": ctypes.memmove,
        "cuMemcpyDtoDAsync": lambda target, source, size, stream: ctypes.memmove(target, source, size),
        "cuStreamSynchronize": lambda stream: None,
    }
    for name, function in calls.items():
        monkeypatch.setattr(driver, name, succeeding(function))
    monkeypatch.setattr(bench, "instruments", lambda ordinal: HostInstruments())
    monkeypatch.setattr(bench, "timer", lambda ordinal: None)
    monkeypatch.setattr("coopbench.tuning.measure.buffers._GUARD_BYTES", 256)
    return allocations


class HostBench(bench.Bench):
    """A candidate's grid is its number among `kernels`, from 1. Each takes the arrays by name."""

    def __init__(self, arrays, kernels):
        super().__init__(arrays)
        self._kernels = kernels

    def launcher(self, candidate):
        arrays = {}
        for name, buffer in self.buffers.items():
            memory = buffer.memory
            data = np.ctypeslib.as_array((ctypes.c_uint8 * memory.size).from_address(memory.live))
            arrays[name] = array_in(data, buffer.view, buffer.address - memory.live)
        return functools.partial(self._kernels[candidate.plan.launches[0].grid[0] - 1], **arrays)

    def learn(self, untuned, *options):
        """A real kernel's code shows which arrays it writes. Here those are all but `x`."""
        untuned.plan.written = [slot for slot, name in enumerate(untuned.words) if name != "x"]
        return super().learn(untuned, *options)

    def _unload(self):
        pass


class HostGpu(ScriptedGpu):
    """Checks for real, and makes its times up. An IndexError in a kernel stands for a fault."""

    def __init__(self, kernels):
        super().__init__(sample=lambda number, _: 1)
        self._kernels = kernels
        self._benches = []
        self.faults = 0

    def close(self):
        super().close()
        while self._benches:
            self._benches.pop().close()

    def answer(self, function, *args):
        if function is bench.set_up:
            self._benches = [HostBench(arrays, self._kernels) for arrays in args[0]]
        if function is not bench.on_bench or args[1] == "time":
            return super().answer(function, *args)
        case, method, *rest = args
        try:
            with np.errstate(all="ignore"):
                return getattr(self._benches[case], method)(*rest)
        except IndexError as error:
            self.faults += 1
            raise WorkerError("illegal address") from error


def study(arrays, kernels, gpu=None, **options):
    """Tune among NumPy functions, of which the first is the untuned call. Gives each one's fault by its name."""
    numbers = {"number": range(1, len(kernels) + 1)}

    @cb.autotune(grid=lambda number: number, pin=ONE_SHAPE, knobs=numbers, **options)
    def stand_in(policy):
        return cb.jit(lambda: None)

    workload = stand_in._workload.on_real_call(ServedCalls("a call", CallSize.of(())), lambda: arrays)
    with Tuner(TARGET, builders=ScriptedBuilders(), gpu=gpu or HostGpu(list(kernels.values())), records=[]) as tuner:
        dtype, _ = workload.parse_problem("float32", None)
        outcome = tuner.tune(workload, dtype, None, Settings(trials=len(kernels), sampler="random", fresh=True))
    reasons = {trial.knobs["number"]: trial.reason for trial in outcome.trials}
    return {name: reasons[number] for number, name in enumerate(kernels, 1)}
