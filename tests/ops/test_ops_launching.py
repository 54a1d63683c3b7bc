"""The host's side of a call, against a driver that notes what it is asked."""

import ctypes
import functools
import gc
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as bindings

import coopbench as cb
from coopbench.ops import calling, launching, running
from coopbench.ops.libraries import Library, stream_handle
from coopbench.ops.plans import Kernel, PerCall, Plan
from coopbench.ops.views import View
from coopbench.primitives.dtypes import INT32
from coopbench.primitives.targets import Arch, Target

CONTEXT, FUNCTION, FAR = 77, 2**47 + 5, 2**63 + 16
NEAR = 0, 3, 8192, 512, 1, 64
WORD = ctypes.c_uint64


@pytest.fixture
def driver(monkeypatch):
    def get_context(cell):
        cell[0] = fake.context
        return 0

    def clear(*arguments):
        fake.calls.append(("clear", *arguments))
        # Another thread gets its chance to come between the steps.
        time.sleep(0.001)
        return fake.status

    def launch(config, function, parameters, extra):
        sizes, rest = (ctypes.c_uint32 * 7).from_address(config), (WORD * 3).from_address(config + 32)
        words = [ctypes.c_int64.from_address(at).value for at in (WORD * fake.words).from_address(parameters)]
        fake.calls.append(("launch", function, list(sizes), list(rest), words, extra))
        return 0

    step = ctypes.CFUNCTYPE(ctypes.c_int, WORD, WORD, WORD, WORD)
    fake = SimpleNamespace(
        calls=[],
        context=CONTEXT,
        status=0,
        words=30,
        cuCtxGetCurrent=ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(WORD))(get_context),
        cuMemsetD8Async=step(clear),
        cuLaunchKernelEx=step(launch),
    )
    monkeypatch.setattr(launching, "_libcuda", lambda: fake)
    return fake


@pytest.fixture
def calls(driver):
    plan = Plan(None, [], (0, 0), (), 2)
    plan.temporary((1,), INT32)
    backwards, empty = View(1, 0, INT32, (5,), (-4,)), View(0, 0, INT32, (0,), (4,))
    plan.stamped((1,))
    arguments = backwards, plan.temporary((3,), INT32), empty, 9, plan.stamped((2,)), PerCall.STAMP
    plan.launch(Kernel(None, 96), 2**31 - 1, *arguments)
    made = launching.DriverCalls(plan, lambda launch: (FUNCTION, 50_000), CONTEXT, launching.Mutex())
    gc.collect()
    return made


def expected(stream, stamp, state, workspace, _, address):
    words = [0, 0, 5, 4, address, 5, -4, 0, 0, 3, 4, workspace + 256, 3, 4, 0, 0, 0, 4, 0, 0, 4, 9]
    words += [0, 0, 2, 8, state + 256, 2, 8, stamp]
    launch = "launch", FUNCTION, [2**31 - 1, 1, 1, 96, 1, 1, 50_000], [stream, 0, 0], words, 0
    return [("clear", state, 0, 512, stream), launch]


def test_each_call_gives_the_driver_its_own_addresses_and_stream(driver, calls):
    far = FAR, 2**33, 2**41, 2**40, 1, 2**46
    assert calls.clear_and_run(*far) == calls.run(*NEAR) == 0
    assert driver.calls == expected(*far) + expected(*NEAR)[1:]


def test_a_failed_step_ends_the_call_and_the_next_one_works(driver, calls):
    driver.status = 700
    assert calls.clear_and_run(*NEAR) == 700
    driver.status = 0
    assert calls.clear_and_run(*NEAR) == 0
    assert [call[0] for call in driver.calls] == ["clear", "clear", "launch"]


@pytest.mark.parametrize("context", [0, CONTEXT + 1])
def test_nothing_runs_in_another_context(driver, calls, context):
    driver.context = context
    assert (calls.run(*NEAR), driver.calls) == (launching.ELSEWHERE, [])


def test_the_steps_of_two_threads_do_not_mix(driver, calls):
    given = [(n, 2 * n, 4096 * n, 1024 * n, 1, 64 * n) for n in range(40)]
    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(lambda each: calls.clear_and_run(*each), given))
    streams = [call[-1] for call in driver.calls[::2]]
    assert sorted(streams) == list(range(40))
    assert driver.calls == [call for n in streams for call in expected(*given[n])]


@pytest.fixture
def pool(driver, monkeypatch):
    """What is still allocated on a GPU that nothing has used yet, and whose context is not current."""
    held, contexts, success = {}, [], bindings.CUresult.CUDA_SUCCESS

    def push(context):
        contexts.append(driver.context)
        driver.context = context

    def allocate(size, pool, stream):
        assert (pool, driver.context) == ("pool", CONTEXT)
        held[address := max(held, default=0) + 2**32] = size
        return address

    answers = dict.fromkeys(("cuInit", "cuMemPoolSetAttribute", "cuStreamSynchronize", "cuMemcpyDtoH"), lambda *_: 0)
    answers |= {
        "cuDevicePrimaryCtxRetain": lambda _: CONTEXT,
        "cuCtxPushCurrent": push,
        "cuCtxPopCurrent": lambda: setattr(driver, "context", contexts.pop()),
        "cuDeviceTotalMem": lambda _: 2**34,
        "cuMemPoolCreate": lambda _: "pool",
        "cuMemAlloc": lambda _: 4096,
        "cuMemsetD8Async": lambda *arguments: driver.calls.append(("clear all", *arguments[:3], driver.context)),
        "cuMemAllocFromPoolAsync": allocate,
        "cuMemFreeAsync": lambda address, stream: held.pop(address),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(bindings, name, lambda *arguments, answer=answer: (success, answer(*arguments)))
    target = Target(Arch(90), "Another")
    monkeypatch.setattr(running, "describe_gpu", lambda _: target)
    monkeypatch.setattr(running, "context_getter", lambda: lambda: driver.context)
    monkeypatch.setattr(running, "gpu", functools.cache(running.Gpu))
    monkeypatch.setattr(running.Gpu, "function", lambda *_: (FUNCTION, 0))
    monkeypatch.setattr(calling, "gpu", running.gpu)
    monkeypatch.setattr(calling, "describe_gpu", lambda _: target)
    monkeypatch.setattr(calling, "current_gpu", lambda: target)
    monkeypatch.setattr(calling, "upload", lambda *_: None)
    monkeypatch.setattr(calling, "_signature", calling._Signature)
    driver.context, driver.words = 0, 5
    return held


@pytest.mark.parametrize(
    ("width", "stream", "steps"),
    [(3, None, ["launch"]), (3, 99, ["launch"]), (100_000, None, ["launch"]), (100_000, 99, ["clear", "launch"])],
)
def test_the_first_call_of_a_process_may_be_on_a_numpy_array(driver, pool, width, steps, stream):
    assert cb.ops.scan(np.ones(width, np.int32), stream=stream).shape == (width,)
    assert [call[0] for call in driver.calls] == ["clear all", *steps]
    assert (pool, driver.context) == ({}, 0)


@pytest.mark.parametrize(("stream", "words"), [(0, 2**17 + 32), (99, 32)])
def test_a_program_enters_its_context_and_frees_its_workspace_after_an_error(driver, pool, stream, words):
    plan = Plan(None, [], (0,), (), 1)
    plan.temporary((3,), INT32)
    plan.stamped((words,))
    driver.status = 700
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        running.Program(plan, 0).run([64], stream)
    assert driver.calls[1:] == [("clear", 2**32 + 256, 0, 8 * words, stream)]
    assert (pool, driver.context) == ({}, 0)


def test_calls_that_share_the_standing_state_have_stamps_of_their_own(driver, pool, monkeypatch):
    monkeypatch.setattr(running, "_STAMPS_PER_CLEARING", 4)
    plan = Plan(None, [], (0,), (), 1)
    plan.launch(Kernel(None, 32), 1, plan.stamped((2,)), PerCall.STAMP)
    driver.context, driver.words = CONTEXT, 8
    for program in [running.Program(plan, 0), running.Program(plan, 0)] * 3:
        program.run([64], 0)
    clearing = "clear all", 4096, 0, 2**20, CONTEXT
    assert [call[4][-1] if call[0] == "launch" else call for call in driver.calls] == [
        clearing,
        1,
        2,
        3,
        clearing,
        4,
        5,
        6,
    ]


class OnStreams(Library):
    """Its arrays hold three int32, and each has a stream of its own."""

    def describe(self, array, stream):
        return array.address, (self, (3,), None, np.dtype(np.int32), 0, 0), array.stream


@pytest.mark.parametrize("given_as", [lambda out: out, lambda out: (out,)], ids=["alone", "tuple"])
@pytest.mark.parametrize(
    ("of_x", "of_out", "asked", "used", "awaited"),
    [
        (5, 5, None, 5, []),
        (5, 6, None, 5, [6]),
        (5, 0, None, 5, [0]),
        (0, 6, None, 0, [6]),
        (None, None, None, 0, []),
        (5, 6, 7, 7, [5, 6]),
        (5, 6, 6, 6, [5]),
    ],
)
def test_a_call_waits_for_the_streams_of_x_and_out(
    driver, pool, monkeypatch, given_as, of_x, of_out, asked, used, awaited
):
    library = OnStreams()
    monkeypatch.setattr(calling, "library_of", lambda _: library)
    monkeypatch.setattr(running.Gpu, "order", lambda _, stream, after: driver.calls.append((stream, after)))
    x, out = SimpleNamespace(address=2**20, stream=of_x), SimpleNamespace(address=2**21, stream=of_out)
    driver.words = 18
    assert cb.ops.scan(x, out=given_as(out), stream=asked) is out
    *waits, (_, _, _, (stream, _, _), words, _) = driver.calls
    assert waits == [(used, other) for other in awaited]
    assert (stream, words[4], words[13]) == (used, x.address, out.address)


@pytest.mark.parametrize("handle", [-1, 2**64, True, 1.0])
def test_a_number_that_cannot_be_a_handle_is_refused(handle):
    with pytest.raises(TypeError, match="not a stream"):
        stream_handle(handle)
