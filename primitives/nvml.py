"""Asks NVIDIA's management library what GPUs there are. Unlike the CUDA driver, it leaves a process free to fork."""

import ctypes
import functools
import os
from typing import NamedTuple

_NAME_BYTES = 96
_MIG_ENABLED = 1


class Model(NamedTuple):
    """`capability` is 90 for sm_90."""

    name: str
    capability: int


def only_model() -> Model | None:
    """The model of every GPU that CUDA would show. None if there are several models, or only the driver can tell."""
    models = _models()
    first_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    is_visible = first_visible.startswith("GPU-") or (first_visible.isdecimal() and int(first_visible) < len(models))
    return models[0] if is_visible and len(set(models)) == 1 else None


@functools.cache
def _models() -> list[Model | None]:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    if library.nvmlInit_v2():
        return []
    try:
        count = ctypes.c_uint()
        library.nvmlDeviceGetCount_v2(ctypes.byref(count))
        return [_model(library, index) for index in range(count.value)]
    finally:
        library.nvmlShutdown()


def _model(library: ctypes.CDLL, index: int) -> Model | None:
    device = ctypes.c_void_p()
    name = ctypes.create_string_buffer(_NAME_BYTES)
    major, minor = ctypes.c_int(), ctypes.c_int()
    if (
        library.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
        or library.nvmlDeviceGetName(device, name, _NAME_BYTES)
        or library.nvmlDeviceGetCudaComputeCapability(device, ctypes.byref(major), ctypes.byref(minor))
    ):
        return None
    # CUDA gives a slice of a partitioned GPU a name of its own. A GPU that cannot be partitioned leaves this at 0.
    mig_mode, pending_mig_mode = ctypes.c_uint(), ctypes.c_uint()
    library.nvmlDeviceGetMigMode(device, ctypes.byref(mig_mode), ctypes.byref(pending_mig_mode))
    return None if mig_mode.value == _MIG_ENABLED else Model(name.value.decode(), 10 * major.value + minor.value)
