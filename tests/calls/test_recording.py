"""`COOPBENCH_RECORD`, and the calls that are rebuilt from its file."""

import enum
import json
import os
import pickle
import shutil
import subprocess
import sys
import warnings
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, new_address
from numba import cuda
from op_functions import function_on
from support import python

import coopbench as cb
from coopbench.calls.loading import PLACEHOLDER_INITIAL, description_of, load_calls
from coopbench.kernels.jit import JitKernel
from coopbench.ops.folds import fold, promotion
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.plan import Word, parameters_of
from coopbench.primitives.runtime.user_kernel import declaration_of
from coopbench.primitives.runtime.views import View
from coopbench.recording import recorder
from coopbench.recording.dtypes import describe_dtype, rebuild_item
from coopbench.results import calls

PAIR = np.dtype([("low", "f4"), ("high", "f4")])


@pytest.fixture
def driver():
    return FakeDriver()


def on(driver, name):
    return function_on(driver.runtime(), name)


def only_call(calls_file):
    (recorded,) = load_calls(calls_file).calls
    return recorded.call


def widest(left, right):
    return left if left["high"] > right["high"] else right


def weighted(value, weight):
    return value * weight


def in_place(sort):
    x = DeviceArray((9, 100))
    sort(x, descending=np.True_, out=x)


CALLS = {
    "topk": lambda topk: topk(
        DeviceArray((9, 100), address=new_address() + 4),
        np.int64(3),
        lengths=DeviceArray((9,), "i4"),
        out=(DeviceArray((9, 3)), DeviceArray((9, 3), "i8")),
    ),
    "sort": in_place,
    "reduce": lambda reduce: reduce(
        DeviceArray((9, 33), PAIR), widest, axis=[1], initial=(1, 1), out=DeviceArray((9,), PAIR)
    ),
    "scan": lambda scan: scan(
        DeviceArray((50,), "i2"), np.maximum, offsets=DeviceArray((4,), "i8"), dtype="i4", out=DeviceArray((50,), "i4")
    ),
    "argmax": lambda argmax: argmax(DeviceArray((9, 33)), axis=0, out=DeviceArray((33,), "i8")),
    "kth": lambda kth: kth(DeviceArray((9, 33)), 4, key=np.abs, out=(DeviceArray((9,)), DeviceArray((9,), "i8"))),
    "runs": lambda runs: runs(
        DeviceArray((50,)), count=DeviceArray((1,), "i8"), out=(DeviceArray((50,)), DeviceArray((51,), "i8"))
    ),
}
DESCRIPTIONS = {
    "topk": "ops.topk(x=float32[9, 100], lengths=int32[9], k=3, out=given)",
    "sort": "ops.sort(x=float32[9, 100], descending=True, out=in place)",
    "reduce": "ops.reduce(x=struct64[9, 33], initial=given, op=widest, axis=(1,), out=given)",
    "scan": "ops.scan(x=int16[50], offsets=int64[4], op=max, dtype=int32, out=given)",
    "argmax": "ops.argmax(x=float32[9, 33], axis=0, out=given)",
    "kth": "ops.kth(x=float32[9, 33], k=4, key=absolute, out=given)",
    "runs": "ops.runs(x=float32[50], count=int64[1], out=given)",
}


def test_a_sum_is_recorded_with_the_dtype_that_its_library_gave_it(calls_file, driver, monkeypatch):
    monkeypatch.setattr(fold, "promotion_of", lambda kind: promotion.JAX)
    assert on(driver, "reduce")(np.ones((9, 33), np.uint8), axis=-1).dtype == np.uint32
    call = only_call(calls_file)
    assert description_of(call) == "ops.reduce(x=uint8[9, 33], axis=-1, dtype=uint32)"


def test_a_map_of_several_arrays_is_recorded(calls_file, driver):
    arrays = DeviceArray((9, 33)), DeviceArray((9, 33), "i2")
    on(driver, "scan")(arrays, axis=-1, map=weighted, reverse=True, out=DeviceArray((9, 33)))
    call = pickle.loads(cloudpickle.dumps(only_call(calls_file)))
    assert "x1=int16[9, 33]" in description_of(call)
    (launch,) = call.plan(driver.targets[0]).build().launches
    assert launch.kernel.cubin.image == driver.modules[driver.launches[0].function]


def converted_words(call, plan, count_address=0):
    """The plan's last words. A call that waits for its count writes it to `count_address`."""
    values = [
        count_address if role == "count" else PLACEHOLDER_INITIAL for role in call.callee.input_names if call[role]
    ]
    return [word for position, encode in plan.conversions for word in encode(values[position])]


@pytest.mark.parametrize("name", CALLS)
def test_a_rebuilt_call_plans_the_launches_that_the_real_one_made(calls_file, driver, name):
    CALLS[name](on(driver, name))
    ((call, times),), notes = load_calls(calls_file)
    assert (description_of(call), times, notes) == (DESCRIPTIONS[name], 1, [])
    call = pickle.loads(cloudpickle.dumps(call))
    plan = call.plan(driver.targets[0]).build()
    first_converted = call.word_count
    words = converted_words(call, plan)
    assert first_converted + len(words) == plan.word_count
    for planned, made in zip(plan.launches, driver.launches, strict=True):
        assert (planned.grid, planned.block) == (made.grid, made.block)
        assert planned.kernel.cubin.image == driver.modules[made.function]
        for parameter, word in zip(parameters_of(planned.kernel, planned.arguments), made.words, strict=True):
            if not isinstance(parameter, Word):
                assert isinstance(parameter, int) and parameter == word
            elif parameter.slot >= first_converted:
                assert words[parameter.slot - first_converted] == word


def test_alignment_strides_and_overlaps_are_kept(calls_file, driver):
    x = DeviceArray((9, 100), strides=(800, 4), address=new_address() + 4)
    on(driver, "sort")(x, out=x)
    call = only_call(calls_file)
    assert (call["x"].strides, call["x"].misalignment) == ((800, 4), 4)
    assert call.overlaps == (Overlap.IN_PLACE,)


@pytest.mark.parametrize(
    "dtype",
    [
        np.dtype("bfloat16"),
        np.dtype("float8_e5m2"),
        np.dtype([("a", "i1"), ("b", [("c", "f8", (2, 3))])], align=True),
        np.dtype({"names": ["z", "a"], "formats": ["f2", cb.pointer(PAIR)], "offsets": [8, 0], "itemsize": 24}),
        np.dtype("M8[ms]"),
        np.dtype("U3"),
    ],
    ids=str,
)
def test_dtypes_come_back_as_they_were(dtype):
    rebuilt = rebuild_item(describe_dtype(dtype)).numpy
    assert repr(rebuilt) == repr(dtype) and describe_dtype(rebuilt) == describe_dtype(dtype)


def sort_rows(sort, rows):
    sort(DeviceArray((rows, 100)), out=DeviceArray((rows, 100)))


def test_counts_are_right_within_a_factor_of_two_and_take_few_lines(calls_file, driver):
    sort = on(driver, "sort")
    for rows in [9] * 1000 + [10] * 3:
        sort_rows(sort, rows)
    assert [call.times for call in load_calls(calls_file).calls] == [512, 1]
    assert len(calls_file.read_text().splitlines()) == 9


def test_a_shape_that_changes_at_every_call_leaves_a_small_file(calls_file, driver):
    sort = on(driver, "sort")
    for rows in range(2, 2000):
        sort_rows(sort, rows)
    found = load_calls(calls_file).calls
    assert len(calls_file.read_text().splitlines()) < 120
    assert sum(call.times for call in found) > 1000
    assert max(call["x"].shape[0] for call, _ in found) == 1024


def test_a_fork_counts_only_its_own_calls(calls_file, driver):
    sort = on(driver, "sort")
    for _ in range(15):
        sort_rows(sort, 9)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            sort_rows(sort, 9)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert [call.times for call in load_calls(calls_file).calls] == [8 + 1]


def test_a_file_that_cannot_be_written_warns_once_and_the_calls_run(calls_file, driver):
    calls_file.mkdir()
    sort = on(driver, "sort")
    with pytest.warns(RuntimeWarning, match="calls.jsonl will lack some calls") as caught:
        for rows in (9, 10, 11):
            sort_rows(sort, rows)
    assert len(caught) == 1 and len(driver.launches) == 3


def test_a_process_stops_at_its_limit_of_distinct_calls(calls_file, driver, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_CALLS", 2)
    sort = on(driver, "sort")
    with pytest.warns(RuntimeWarning, match="more than 2 distinct calls"):
        for rows in (9, 10, 11):
            sort_rows(sort, rows)
    assert len(load_calls(calls_file).calls) == 2


def test_without_the_variable_no_hook_is_in_a_calls_way(driver, monkeypatch):
    monkeypatch.setattr(recorder.Recorder, "note", lambda *_: pytest.fail("a call was noted"))
    sort_rows(on(driver, "sort"), 9)
    assert len(driver.launches) == 1


class Mode(enum.IntEnum):
    FAST = 3


class Bounds(NamedTuple):
    low: float
    high: float


def fill(out, count, scale, bounds, mode, nothing, shift):
    out[0] = count * scale + bounds.low + mode.value + shift.real


#: A test puts its kernel here, so that it has a name.
FILL = cb.jit(fill)


def test_a_kernels_scalars_are_kept_and_a_changing_float_makes_no_new_call(calls_file, driver, monkeypatch):
    monkeypatch.setitem(globals(), "FILL", JitKernel(declaration_of(fill), driver.runtime()))
    for step in range(8):
        FILL[1, 32](DeviceArray((4,)), 7, np.float32(step + 0.5), Bounds(0.0, np.inf), Mode.FAST, None, 1j)
    ((call, times),), _ = load_calls(calls_file)
    out, count, scale, bounds, mode, nothing, shift = call.arguments.values()
    assert (times, call.block, call.callee.__name__) == (8, (32, 1, 1), "fill")
    assert isinstance(out, View) and out.shape == (4,)
    assert (count, scale, bounds.high, mode.name, nothing, shift) == (7, 0.5, np.inf, "FAST", None, 1j)
    assert (type(count), type(scale)) == (int, np.float32)


SUM = cb.block.sum("float32", 32, 1)


def sum_if_young(x, out, age, limit):
    if age < limit:
        out[0] = SUM(x[cuda.threadIdx.x])


#: A test puts its kernel here, so that it has a name.
SUM_IF_YOUNG = cb.jit(sum_if_young)


def test_a_timedelta_that_guards_a_collective_is_launched_and_recorded(calls_file, driver, monkeypatch):
    monkeypatch.setitem(globals(), "SUM_IF_YOUNG", JitKernel(declaration_of(sum_if_young), driver.runtime()))
    SUM_IF_YOUNG[1](DeviceArray((32,)), DeviceArray((1,)), np.timedelta64(3, "ms"), np.timedelta64(6, "ms"))
    assert driver.launches[0].words[-2:] == [3, 6]
    assert only_call(calls_file)["age"] == np.timedelta64(3, "ms")


PROGRAM = """
import numpy as np
from numba import cuda
import coopbench as cb
from recorded_package.operators import larger

@cb.autotune(inputs=lambda: {}, reference=lambda: {}, grid=lambda: 1, dtypes=["int32"], pin={"tile_size": 64})
def copy(policy, dtype):
    load = cb.block.load(dtype, policy=policy)

    @cuda.jit
    def kernel(src, dst, count):
        items = cuda.local.array(load.items_per_thread, dtype)
        load(src, items)
        dst[0] = count

    return kernel

smaller = lambda a, b: min(a, b)
x = np.full(5, 987654, np.int32)
if __name__ == "__main__":
    def hidden(a, b):
        return a + b

    copy(x, x.copy(), 5)
    for operator in (larger, smaller, hidden):
        cb.ops.reduce(x, operator)
    cb.ops.reduce(x, lambda a, b: a)
    cb.ops.select(x, x > 0)
    cb.ops.softmax(x.astype("f4"), offsets=[0, 2, 5])
"""


def test_a_program_on_the_simulator_is_found_again_after_its_folder_has_moved(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    (old / "recorded_package").mkdir(parents=True)
    (old / "recorded_package/__init__.py").write_text("def pick(): ...")
    (old / "recorded_package/operators.py").write_text("from . import pick\ndef larger(a, b): return max(a, b)")
    (old / "program.py").write_text(PROGRAM)
    run = python("program.py", cwd=old, env={"NUMBA_ENABLE_CUDASIM": "1", "COOPBENCH_RECORD": "calls.jsonl"})
    assert run.returncode == 0, run.stderr
    shutil.move(old, new)
    assert "987654" not in (new / "calls.jsonl").read_text()

    found, notes = load_calls(new / "calls.jsonl")
    assert [description_of(call) for call, _ in found] == [
        "copy(src=int32[5], dst=int32[5], count=5)",
        "ops.reduce(x=int32[5], op=larger)",
        "ops.reduce(x=int32[5], op=<lambda>)",
        "ops.select(x=int32[5], flags=bool[5])",
        "ops.softmax(x=float32[5], offsets=int64[3])",
    ]
    assert found[2].call["op"].function(1, 2) == 1
    assert "line 4 is skipped" in notes[0] and "does not define hidden" in notes[0]
    assert "line 5 is skipped: <lambda> has no name" in notes[1]
    waiting = found[3].call
    assert converted_words(waiting, waiting.plan(FakeDriver().targets[0]), 4096) == [4096]


def test_a_script_that_stops_at_its_first_use_of_a_gpu_still_gives_its_operator(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text("def first(a, b): return a\nraise SystemExit('no GPU')\ndef second(a, b): return b")
    for name in ("first", "second"):
        inputs = {"x": calls.StoredArray("int32", (5,), (4,))}
        call = calls.StoredOperationCall("reduce", inputs, {"op": calls.CodePlace(name, str(script))})
        calls.append(tmp_path / "calls.jsonl", call, 1)
    ((call, _),), (note,) = load_calls(tmp_path / "calls.jsonl")
    assert call["op"].function(1, 2) == 1
    assert "stopped before it defined second" in note and "no GPU" in note


ARRAY = {"kind": "array", "dtype": "float32", "shape": [9], "strides": [4]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "shuffle"}, r"call\.name.*not one of the operations"),
        ({"inputs": {"y": ARRAY}}, r"call\.inputs"),
        ({"inputs": {"x": None}}, r"call\.inputs\.x"),
        ({"inputs": {"x": ARRAY | {"dtype": "object"}}}, r"call\.inputs\.x"),
        ({"inputs": {"x": ARRAY | {"dtype": "float33"}}}, r"call\.inputs\.x"),
        ({"options": {}}, r"call\.options.*'k'"),
        ({"options": {"k": "all"}}, r"call\.options.*k='all'"),
        ({"options": {"k": 1, "stream": 1}}, r"call\.options"),
        ({"options": {"k": 10}}, "k=10 is not from 0 to the rows' width"),
        ({"overlaps": ["partial"]}, r"call\.overlaps"),
    ],
)
def test_a_call_that_makes_no_sense_is_named_with_its_field(tmp_path, change, message):
    call = {"kind": "operation", "name": "topk", "inputs": {"x": ARRAY}, "options": {"k": 1}} | change
    (tmp_path / "calls.jsonl").write_text(json.dumps({"format": 1, "times": 1, "call": call}))
    with pytest.raises(ValueError, match=f"calls.jsonl, line 1: .*{message}"):
        load_calls(tmp_path / "calls.jsonl")


WITH_TORCH = """
import torch
import coopbench as cb

x = torch.randn(4, 100, device="cuda", requires_grad=True)
cb.ops.softmax(x)[0, 0].backward()
torch.compile(lambda x: cb.ops.topk(x, 3), backend="aot_eager", fullgraph=True)(x.detach()[:, ::2])
"""


@pytest.mark.gpu
def test_calls_with_gradients_and_under_torch_compile_are_noted(calls_file):
    pytest.importorskip("torch")
    run = python("-c", WITH_TORCH)
    assert run.returncode == 0, run.stderr
    descriptions = {description_of(call) for call, _ in load_calls(calls_file).calls}
    assert {"ops.softmax(x=float32[4, 100])", "ops.topk(x=float32[4, 50] strided, k=3)"} <= descriptions


def test_a_program_that_is_not_recorded_imports_no_recorder(monkeypatch):
    monkeypatch.delenv("COOPBENCH_RECORD", raising=False)
    program = "import sys, coopbench as cb; cb.ops, cb.jit, cb.autotune; print(*sys.modules)"
    assert "coopbench.recording." not in subprocess.check_output([sys.executable, "-c", program], text=True)
