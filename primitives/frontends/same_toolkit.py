"""Makes a compiler build its own C++, such as that for half types, with the toolkit that coopbench has chosen.

Left alone beside a PyTorch for CUDA 12, it would take PyTorch's NVRTC and linker with CUDA 13's NVVM and headers.
Then not even a kernel that has no wrapper could be linked.
"""

import importlib

from cuda.bindings import nvjitlink, nvrtc

from coopbench.primitives.build import libraries, toolchain
from coopbench.primitives.machine import toolkit


def is_needed() -> bool:
    """Loads the chosen libraries, which a compiler then finds by itself, unless it meets others."""
    if not toolkit.wheel_file("nvvm"):
        return False
    try:
        toolkit.library("nvvm")
        toolkit.header_dir("cudart")
        chosen = toolchain.nvrtc_version(), toolchain.linker_version()
    except toolkit.ToolchainError:
        # The first build reports this. The program may only want to look policies up.
        return False
    return toolkit.has_rival() or chosen != (tuple(nvrtc.nvrtcVersion()[1:]), tuple(nvjitlink.version()))


def impose_on(package: str) -> None:
    """`package` is numba.cuda, or the copy of it in numba-cuda-mlir."""
    vars(importlib.import_module(f"{package}.cudadrv.driver"))["Linker"] = libraries.Linker
    its_nvrtc = vars(importlib.import_module(f"{package}.cudadrv.nvrtc"))
    its_nvrtc["Program"] = libraries.NvrtcProgram
    its_nvrtc["_get_nvrtc_version"] = toolchain.nvrtc_version
    its_nvrtc["get_supported_ccs"] = lambda: [divmod(number, 10) for number in toolchain.nvrtc_archs()]

    paths = importlib.import_module(f"{package}.cuda_paths").get_cuda_paths()
    paths["include_dir"] = paths["include_dir"]._replace(info=str(toolkit.header_dir("cudart")))
    paths["libdevice"] = paths["libdevice"]._replace(info=str(toolkit.wheel_file("libdevice")))
    if archive := toolkit.wheel_file("cudadevrt"):
        paths["static_cudalib_dir"] = paths["static_cudalib_dir"]._replace(info=str(archive.parent))
