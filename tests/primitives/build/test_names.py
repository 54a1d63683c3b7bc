"""The names that kernels have in their cubins, and so in a profiler."""

import re

import numpy as np
import pytest
from support import copy_kernel, cuda

import coopbench as cb
from coopbench.primitives import frontends
from coopbench.primitives.build.names import entry_name
from coopbench.primitives.build.signatures import ArrayType
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import Arch

INTS = "void(int32[::1], int32[::1])"


def copier(threads=128, items=4, **options):
    load = cb.block.load("int32", threads, items, "direct", cache_modifier="default", min_blocks_per_sm=0)
    return copy_kernel(load, cb.block.store("int32", policy=load.policy), "int32", **options)


def name_in_cubin(kernel, signature=INTS, arch="sm_90"):
    compiled = cb.compile(kernel, signature, arch=arch)
    assert f"\0.text.{compiled.name}\0".encode() in compiled.cubin
    return compiled.name


@pytest.mark.parametrize(
    ("threads", "arch", "name"), [(128, "sm_90", "copy_128x4"), ((16, 8), "sm_100", "copy_16by8x4")]
)
def test_a_name_has_the_threads_and_the_items(threads, arch, name):
    assert name_in_cubin(copier(threads), arch=arch) == name


def test_a_name_has_the_cluster():
    add = cb.block.sum("int32", 64, 1, blocks_per_cluster=2)

    def total(x, out):
        out[0] = add(x[cuda.threadIdx.x])

    assert name_in_cubin(total) == "total_64_cluster2"


def test_lambdas_and_other_alphabets_build():
    def größe_归(x, out):
        out[0] = x[0]

    assert name_in_cubin(größe_归) == "grou00dfe_u5f52_anyblock"
    assert name_in_cubin(lambda x, out: None) == "lambda_anyblock"


@pytest.mark.parametrize(
    ("function", "name"),
    [("_", "kernel"), ("2nd try!", "kernel2nd_try"), ("__nv_expf", "nv_expf"), ("a" * 300, "a" * 48)],
)
def test_any_text_becomes_a_short_identifier(function, name):
    assert entry_name(function, [], 1) == f"{name}_anyblock"


def test_the_cache_tells_apart_functions_that_differ_only_in_their_names():
    def named(name):
        def kernel(x, out):
            out[0] = x[0]

        kernel.__name__ = name
        return kernel

    names = [name_in_cubin(named(name)) for name in ("first", "second", "first")]
    assert names == ["first_anyblock", "second_anyblock", "first_anyblock"]


@pytest.mark.not_on_mlir("its debug kernels are not for cb.jit")
def test_a_debug_kernel_keeps_its_error_under_its_new_name():
    @cuda.jit(debug=True, opt=False)
    def fails(x):
        if x[0]:
            raise ValueError("not zero")

    built = frontends.active().build(fails, (ArrayType(INT32, 1, "C"),), Arch(90))
    assert built.name == "fails_noopt_anyblock"
    for part in ("errcode", "tidx", "ctaidz"):
        assert f"\0fails_noopt_anyblock__{part}__\0".encode() in built.cubin.image


@pytest.mark.gpu
def test_the_driver_knows_a_launched_kernel_by_its_name(monkeypatch):
    from cuda.bindings import driver

    from coopbench.primitives.machine.targets import checked
    from coopbench.primitives.runtime.driver import Driver

    functions, get_function = [], Driver.get_function
    monkeypatch.setattr(Driver, "get_function", lambda *args: functions.append(get_function(*args)) or functions[-1])
    x = np.arange(96 * 5, dtype=np.int32)
    out = np.zeros_like(x)
    cb.jit(copier(96, 5).py_func)[1](x, out)
    np.testing.assert_array_equal(out, x)
    assert b"copy_96x5" in [checked(driver.cuFuncGetName(driver.CUfunction(each))) for each in functions]


@pytest.mark.gpu
@pytest.mark.not_on_mlir("the operations' kernels are numba-cuda's")
def test_a_profiler_shows_short_names():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")

    @cb.autotune(grid=lambda src: 1, pin={"threads_per_block": 64, "items_per_thread": 8})
    def tunable(policy):
        load = cb.block.load("int32", policy=policy)
        return copy_kernel(load, cb.block.store("int32", policy=policy), "int32")

    x = torch.arange(512, dtype=torch.int32, device="cuda")
    out = torch.empty_like(x)
    fixed = cb.jit(copier().py_func)

    def step():
        fixed[1](x, out)
        tunable(x, out)
        cb.ops.scan(x, out=out)
        torch.cuda.synchronize()

    step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
    names = {event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA}
    assert {"copy_128x4", "copy_64x8"} <= names
    assert any(re.fullmatch(r"scan_\d+x\d+", name) for name in names), names
