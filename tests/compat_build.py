"""Builds kernels with the installed coopbench and no GPU, and prints the versions that it used, as JSON.

    python tests/compat_build.py torch-first|torch-last

scripts/compat.py runs this in each of its environments. Where there is no PyTorch, the CUDA 12 libraries that it would
load are loaded in its place, if there are any.
"""

import ctypes
import importlib.util
import json
import re
import sys
import sysconfig
from pathlib import Path


def import_torch():
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch")
        return
    for library in Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib/libnv[rJ]*.so.12"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def main(order):
    if order == "torch-first":
        import_torch()
    import numpy as np
    from numba import cuda

    # This decorator binds cuda.bindings to a linker, before coopbench has had any say.
    @cuda.jit
    def square(x):
        x[0] *= x[0]

    import fake_driver

    import coopbench as cb
    from coopbench.primitives.build import toolchain
    from coopbench.primitives.machine import targets
    from coopbench.primitives.runtime import runtime

    driver = fake_driver.FakeDriver()
    targets.assume_gpu(driver.targets[0])
    runtime.Driver = lambda: driver
    shape = {"threads_per_block": 128, "items_per_thread": 4}
    load = cb.block.load("float16", **shape)
    sort = cb.block.radix_sort("float16", **shape)
    add = cb.block.reduce("float16", op=lambda a, b: a + b, **shape)
    if order == "torch-last":
        import_torch()

    @cb.jit
    def sort_halves(x):
        items = cuda.local.array(4, np.float16)
        load(x, items)
        sort(items)
        x[cuda.threadIdx.x] = items[0] * add(items)

    sort_halves[1](fake_driver.DeviceArray((512,), "float16"))
    # Rows this long go to clusters of blocks, whose instructions are the newest that coopbench uses.
    x = fake_driver.DeviceArray((1024, 65536), "bfloat16")
    cb.ops.softmax(x, out=fake_driver.DeviceArray(x.shape, x.dtype))
    assert len(driver.launches) == 2
    link_as_numba_does(square)
    check_nothing_comes_from_outside()
    versions = toolchain.nvrtc_version, toolchain.nvvm_version, toolchain.linker_version, toolchain.cub_version
    print(json.dumps([toolchain.dotted(version()) for version in versions]))


def link_as_numba_does(kernel):
    """A kernel with no wrapper, and some C++, go through Numba's own calls of NVRTC and the linker."""
    from numba import cuda
    from numba.cuda.cudadrv.driver import _Linker

    ltoir, _ = cuda.compile(kernel.py_func, "void(float32[::1])", device=False, abi="numba", cc=(9, 0), output="ltoir")
    linker = _Linker(cc=(9, 0), lto=True)
    linker.add_ltoir(ltoir)
    linker.add_cu("#include <cuda_fp16.h>\n__global__ void twice(__half* x) { *x += *x; }", "twice.cu")
    assert linker.complete().code.startswith(b"\x7fELF")


def check_nothing_comes_from_outside():
    """The machine may have a toolkit of its own, which would hide what an install lacks."""
    from numba.cuda.cuda_paths import get_cuda_paths

    import coopbench
    from coopbench.primitives.build import toolchain

    libraries = re.findall(r"/\S+/lib(?:nvrtc|nvvm|nvJitLink)\S+", Path("/proc/self/maps").read_text())
    numbas = [get_cuda_paths()[name].info for name in ("libdevice", "include_dir")]
    for path in (coopbench.__file__, *toolchain.include_dirs(), *numbas, *libraries):
        assert Path(path).resolve().is_relative_to(Path(sys.prefix).resolve()), f"{path} is outside the environment"


if __name__ == "__main__":
    main(sys.argv[1])
