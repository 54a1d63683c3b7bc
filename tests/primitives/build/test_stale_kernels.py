"""No cache gives a kernel whose code, or anything that the code reaches, has changed."""

import collections
import enum
import re
import types

import numba
import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from numba import cuda
from numba.cuda import config
from numba.cuda.extending import overload
from op_functions import function_on
from support import python

import coopbench as cb
from coopbench.ops.core.planner import Kernel
from coopbench.primitives.build.identity import identify
from coopbench.primitives.frontends.numba_cuda import building, plain_kernels
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.plan import Launch, Plan
from coopbench.primitives.runtime.views import View

SIGNATURE = "void(int32[::1])"
# The helpers below read this.
NUMBER = 0


def cubin(kernel):
    return cb.compile(kernel, SIGNATURE, arch="sm_80").cubin


def holds(image, number):
    """Whether some instruction has this constant."""
    return int(number).to_bytes(4, "little") in image


def closing(value):
    return lambda: value


def test_values_that_compile_differently_have_different_identities():
    pairs = [collections.namedtuple("Pair", names)(1, 2) for names in ("a b", "b a")]
    members = [enum.IntEnum("Color", names).RED for names in ("RED GREEN", "GREEN RED")]
    arrays = [np.ones((2, 2)), np.ones((2, 2), order="F"), np.ones(4), np.ones(4, "f4")]
    wrappers = [cb.block.sum("int32", 32, items) for items in (1, 2)] + [cb.block.reduce("int32", 32, 1, op="max")]
    jitted = [cuda.jit(device=True, fastmath=flag)(closing(1)) for flag in (False, True, {"afn"}, {"afn", "nsz"})]
    numbers = [
        1,
        True,
        1.0,
        0.0,
        -0.0,
        np.int32(1),
        np.int64(1),
        (1,),
        "1",
        None,
        numba.int32,
        np.int32,
        np.dtype("i4"),
    ]
    identities = [identify(closing(value)) for value in [*numbers, *pairs, *members, *arrays, *wrappers, *jitted]]
    assert all(identity.is_complete for identity in identities)
    assert len({repr(identity.key) for identity in identities}) == len(identities)
    assert identify(closing(np.ones(4))).key == identify(closing(np.ones(4))).key


def test_a_sets_order_does_not_count():
    one, other = {0, 8}, {8, 0}
    assert list(one) != list(other)
    assert identify(closing(one)).key == identify(closing(other)).key


def test_a_global_that_only_shares_an_attributes_name_does_not_count():
    scope = {"cuda": cuda, "x": object()}
    assert identify(eval("lambda out: cuda.threadIdx.x", scope)).is_complete
    assert not identify(eval("lambda out: x", scope)).is_complete


def storing(value):
    """A kernel that stores what a function gives."""

    def kernel(x):
        x[0] = value()

    return kernel


def overloaded():
    def stub():
        pass

    overload(stub)(lambda: lambda: NUMBER)
    return stub


@pytest.mark.parametrize("route", ["global", "closure", "module", "module_passed_on", "overload"])
def test_a_kernel_is_built_again_when_a_value_that_it_reaches_changes(monkeypatch, route):
    settings, device = types.ModuleType("settings"), cuda.jit(device=True)
    read = device(lambda module: module.number)
    helpers = {
        "global": device(lambda: NUMBER),
        "closure": device(lambda: number),
        "module": device(lambda: settings.number),
        "module_passed_on": device(lambda: read(settings)),
    }
    for number in (0x1234567, 0x7654321):
        monkeypatch.setitem(globals(), "NUMBER", number)
        settings.number = number
        assert holds(cubin(storing(helpers.get(route) or overloaded())), number)


def test_a_changed_setting_of_numba_gives_another_kernel(monkeypatch):
    def kernel(x):
        x[0] = x[1] // x[2]

    plain = cubin(kernel)
    for name, value in (("OPT", 0), ("CUDA_DEBUGINFO_DEFAULT", 1)):
        monkeypatch.setattr(config, name, value)
        assert cubin(kernel) != plain
    monkeypatch.undo()
    monkeypatch.setattr(building, "lower", None)
    assert cubin(kernel) == plain


def test_two_factories_with_one_name_get_their_own_kernels():
    def factory_for(number):
        def make():
            @cuda.jit
            def kernel(x):
                x[0] = number

            return kernel

        return make

    for number in (0x1234567, 0x7654321):
        plan = Plan(Target(Arch(80)), 1)
        plan.launches.append(
            Launch(Kernel(factory_for(number), 32, {}), (1, 1, 1), (32, 1, 1), (View.dense(INT32, (1,)),))
        )
        assert holds(plan.build().launches[0].kernel.cubin.image, number)


@pytest.mark.parametrize("include", ['#include "outer.h"', '#define NAME "outer.h"\n#include NAME'])
def test_a_header_of_a_raw_operator_may_be_edited(tmp_path, monkeypatch, include):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    source = include + '\nextern "C" __device__ void op(int* a, int* b, int* c) { *c = *a * NUMBER + *b; }'
    driver, op = FakeDriver(), cb.RawOp(source, "op")
    reduce = function_on(driver.runtime(), "reduce")
    for number in (0x1234567, 0x7654321):
        (tmp_path / "inner.h").write_text(f"#define NUMBER {number}")
        # Where a macro names the header, only a new operator looks again.
        reduce(DeviceArray((4,), "i4"), cb.RawOp(source, "op") if "NAME" in include else op, out=DeviceArray((), "i4"))
        assert holds(driver.modules[driver.launches[-1].function], number)


@pytest.mark.parametrize("linked_by", ["kernel", "declaration"])
def test_a_linked_file_may_be_edited(tmp_path, linked_by):
    path = tmp_path / "mine.cu"
    number_of = cuda.declare_device("number_of", "int32()", link=[str(path)] * (linked_by == "declaration"))

    @cb.jit(link=[str(path)] * (linked_by == "kernel"))
    def kernel(x):
        x[0] = number_of()

    for number in (0x1234567, 0x7654321):
        path.write_text(f'extern "C" __device__ int number_of(int* out) {{ *out = {number}; return 0; }}')
        assert holds(cubin(kernel), number)


def test_an_overloaded_method_of_a_library_is_never_stale():
    script = """
import sys
import coopbench as cb
from numba.cuda import types
from numba.cuda.extending import overload_method

number = int(sys.argv[1])
overload_method(types.Array, "mine")(lambda array: lambda array: number)

def kernel(x):
    x[0] = x.mine()

print(number.to_bytes(4, "little") in cb.compile(kernel, "void(int32[::1])", arch="sm_80").cubin)
"""
    assert [python("-c", script, number).stdout for number in (0x1234567, 0x7654321)] == ["True\n"] * 2


def test_a_cubin_is_stored_once(empty_cache):
    def kernel(x):
        x[0] = 0x1234567

    image = cubin(kernel)
    assert sum(image in path.read_bytes() for path in empty_cache.rglob("*") if path.is_file()) == 1


def test_a_plain_kernel_with_wrappers_links_for_each_architecture(monkeypatch):
    add = cb.block.sum("int32", 32)

    def kernel(x):
        x[0] = add(x[1])

    def stop(lowered, bounds, name):
        raise LookupError(lowered)

    # Numba's own kernel cannot be made without a GPU, so its code library is taken from an offline build.
    with monkeypatch.context() as patch, pytest.raises(LookupError) as stopped:
        patch.setattr(building, "LibraryLink", stop)
        building.lower(kernel, (numba.int32[::1],), Arch(80))
    (lowered,) = stopped.value.args
    lowered._ensure_cc = lambda cc: cc or (8, 0, "")
    plain_kernels.take_over(types.SimpleNamespace(library=lowered, py_func=kernel, launch_bounds=None, launch=None))
    targets = [re.search(rb"-arch (sm_\w+)", lowered.get_cubin(cc).code)[1] for cc in (None, (9, 0, "a"))]
    assert targets == [b"sm_80", b"sm_90a"]
