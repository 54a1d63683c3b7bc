"""The part of the cache that `coopbench build` fills, and a cache that is read-only."""

import stat
import tempfile

import numpy as np
import pytest
from fake_driver import FakeDriver
from op_functions import function_on

import coopbench as cb
from coopbench.ops import registry
from coopbench.primitives.build import cache, compiler, ptx
from coopbench.primitives.build.headers import CppSource
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch, Target, current_gpu
from coopbench.primitives.runtime.clearing import clearing_kernel
from coopbench.tuning.space import policy_choice


def refuse():
    raise AssertionError("this should have come from the cache")


def test_eviction_spares_what_was_built_ahead(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3000)
    cache.cached(("cubin", "compiled by a program"), lambda: b"early")
    with cache.keeping() as kept:
        cache.cached(("cubin", "compiled by a program"), refuse)
        cache.cached(("cubin", "new"), lambda: b"new")
    assert list(kept.values()) == [False, True]
    for number in range(9):
        cache.cached(("cubin", number), lambda: bytes(1000))
    assert cache.load(cache.key_for(("cubin", 0))) is None
    assert [cache.cached(("cubin", name), refuse) for name in ("compiled by a program", "new")] == [b"early", b"new"]


def test_another_user_can_read_what_was_built(empty_cache):
    with cache.keeping():
        cache.cached(("cubin", 1), lambda: b"code")
    assert all(path.stat().st_mode & stat.S_IROTH for path in [empty_cache, *empty_cache.rglob("*")])


def test_a_damaged_file_is_built_again(empty_cache):
    for expected in (b"first", b"second"):
        with cache.keeping():
            assert cache.cached(("cubin", 1), lambda code=expected: code) == expected
        (file,) = cache.built_dir().iterdir()
        file.write_bytes(file.read_bytes()[:-1])


@pytest.mark.filterwarnings("error")
def test_a_miss_in_a_read_only_folder_compiles_and_writes_nothing(empty_cache):
    empty_cache.mkdir(mode=0o555)
    assert cache.cached(("cubin", 1), lambda: b"code") == b"code"
    assert not list(empty_cache.iterdir())


def test_a_cache_that_programs_filled_serves_once_it_is_read_only(empty_cache):
    cache.cached(("cubin", 1), lambda: b"code")
    empty_cache.chmod(0o555)
    assert cache.cached(("cubin", 1), refuse) == b"code"


def test_a_miss_compiles_with_no_temporary_folder(empty_cache, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(empty_cache / "absent"))
    monkeypatch.setattr(compiler, "_pch_dir", compiler._pch_dir.__wrapped__)
    assert compiler.compile_source('extern "C" __device__ void nothing() {}', Arch(80)).code


def test_a_header_of_the_users_counts_the_same_in_another_folder(tmp_path, monkeypatch):
    found = []
    for folder, text in (("here", "1"), ("there", "1"), ("changed", "2")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "own.h").write_text(text)
        monkeypatch.chdir(tmp_path / folder)
        found.append(CppSource('#include "own.h"').own_headers())
    assert found[0] == found[1] != found[2]


def test_the_driver_gets_the_clearing_kernel_as_a_cubin_once_that_is_built(empty_cache):
    def loaded():
        driver = FakeDriver()
        with driver.runtime().device(0).current() as context:
            return driver.modules[context.module(clearing_kernel())]

    assert b".entry clear_state" in loaded()
    ptx.assemble(clearing_kernel(), Arch(90))
    assert loaded().startswith(b"\x7fELF")


@pytest.mark.gpu
def test_the_built_clearing_kernel_clears(empty_cache):
    from numba import cuda

    from coopbench.primitives.runtime.driver import Driver
    from coopbench.primitives.runtime.runtime import Runtime

    ptx.assemble(clearing_kernel(), current_gpu().arch)
    scan = function_on(Runtime(Driver()), "scan")
    stream = cuda.stream()
    for value in (1, 2):
        found = scan(np.full(1 << 20, value, np.int32), stream=stream)
        np.testing.assert_array_equal(found, value * np.arange(1, (1 << 20) + 1))


def test_a_later_process_need_not_work_out_an_operations_valid_knobs(empty_cache, monkeypatch):
    def lookup(size):
        workload = registry.workloads()["ops.argsort"]
        return policy_choice.choose_policy(workload, parse_dtype("int32"), size, Target(Arch(90)))

    policy = lookup(640)
    assert isinstance(policy, cb.Policy) and lookup(768).knobs != policy.knobs
    monkeypatch.setattr(policy_choice, "SpaceBuilder", None)
    assert list(lookup(640).knobs.items()) == list(policy.knobs.items())
