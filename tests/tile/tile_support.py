"""Runs a tile kernel beside its own interpretation."""

import importlib.util

import numpy as np
from support import ON_SIMULATOR, cuda, require_clusters

from coopbench import tile

TOLERANCES = {1: 0.13, 2: 1e-2, 4: 3e-5, 8: 1e-11, 16: 1e-11}
#: Teams of each kind, with few enough items that a tile of a hundred takes passes.
TEAMS = {
    "default": {},
    "lane": {"threads_per_program": 1, "threads_per_block": 2, "items_per_thread": 8, "vector_items": 4},
    "lanes": {"threads_per_program": 4, "threads_per_block": 8, "items_per_thread": 4, "vector_items": 2},
    "block": {"threads_per_program": 6, "threads_per_block": 6, "items_per_thread": 24, "vector_items": 4},
    "cluster": {"threads_per_block": 3, "blocks_per_cluster": 2, "items_per_thread": 8, "vector_items": 4},
}


def define(source, path):
    """The function `kernel` of some source, from a file."""
    path.write_text(source)
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.kernel


def pinned(kernel, **knobs):
    if knobs.get("blocks_per_cluster", 1) > 1:
        require_clusters()
    return tile.jit(pin=knobs)(kernel.py_func)


def assert_close(found, expected, name=""):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype.names:
        for field in found.dtype.names:
            assert_close(found[field], expected[field], f"{name}[{field}]")
    elif found.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected, name)
    else:
        wide = np.complex128 if found.dtype.kind == "c" else np.float64
        rtol = TOLERANCES[found.real.dtype.itemsize]
        with np.errstate(invalid="ignore"):
            found, expected = found.astype(wide), expected.astype(wide)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol, rtol * min(scale, 1), err_msg=name)


def check(kernel, grid, *arguments, views=None):
    """Launch and interpret on copies, compare all the arrays, and give those of the launch.

    `views` makes the kernel's arguments from the copies, for arrays that share memory.
    """
    launched, interpreted = (
        [each.copy() if isinstance(each, np.ndarray) else each for each in arguments] for _ in "ab"
    )
    views = views or (lambda *given: given)
    kernel[grid].interpret(*views(*interpreted))
    kernel[grid](*views(*launched))
    for number, (found, expected) in enumerate(zip(launched, interpreted, strict=True)):
        if isinstance(found, np.ndarray):
            assert_close(found, expected, f"argument {number}")
    return launched


class ViewOnGpu:
    """A view of a host array, as the same view of that array's copy on the GPU."""

    def __init__(self, view, array, copy):
        self.dtype = view.dtype
        address = copy.__cuda_array_interface__["data"][0] + view.ctypes.data - array.ctypes.data
        self.__cuda_array_interface__ = view.__array_interface__ | {"data": (address, False), "version": 2}


def launch_on_views(launch, arrays, arguments):
    """Each array among the arguments is one of the `arrays`, or a view of one. It keeps its strides and alignment."""
    if ON_SIMULATOR:
        launch(*arguments)
        return
    copies = {id(array): cuda.to_device(array.reshape(-1).view(np.uint8)) for array in arrays}

    def on_gpu(view):
        array = view if id(view) in copies else view.base
        return ViewOnGpu(view, array, copies[id(array)])

    launch(*(on_gpu(each) if isinstance(each, np.ndarray) else each for each in arguments))
    cuda.synchronize()
    for array in arrays:
        copies[id(array)].copy_to_host(array.reshape(-1).view(np.uint8))


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def integers(low, high, shape, dtype="int32", seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)
