"""What the tuner learns from an untuned call, with NumPy in place of the GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

from coopbench.primitives.runtime.snapshots import aligned_bytes, array_in, shared_regions
from coopbench.primitives.runtime.views import View
from coopbench.tuning.measure.expected import Tolerance
from coopbench.tuning.measure.host_arrays import to_host_arrays
from coopbench.tuning.measure.untuned_outputs import learn_outputs


class HostBuffer:
    def __init__(self, array, allocation):
        self.array, self.allocation = array, allocation
        self._bytes = slice(array.start, array.start + array.span)
        self.values = array_in(allocation.live, array.view, array.view.offset)

    def read(self):
        return self.allocation.live[self._bytes].copy()

    def first_bytes(self):
        return self.array.memory.data[self._bytes]

    def start_from(self, data):
        self.allocation.original[self._bytes] = data

    def has_changed(self):
        return not np.array_equal(self.read(), self.allocation.original[self._bytes])


class HostAllocation(SimpleNamespace):
    __eq__ = object.__eq__


class HostBench:
    """Its check wants the very same bytes."""

    def __init__(self, **arrays):
        placed = to_host_arrays(arrays, (), keeps_placement=True)
        allocations = {
            each.memory: HostAllocation(live=each.memory.data.copy(), original=each.memory.data.copy(), is_read=True)
            for each in placed.values()
        }
        self.buffers = {name: HostBuffer(each, allocations[each.memory]) for name, each in placed.items()}

    def action(self, kernel):
        return lambda: kernel(*(buffer.values for buffer in self.buffers.values()))

    def learn(self, kernel, known=()):
        return learn_outputs(self, self.action(kernel), known, Tolerance(), nudges=True)

    def run_afresh(self, action):
        for buffer in self.buffers.values():
            buffer.allocation.live[:] = buffer.allocation.original
        action()

    def has_changed(self, name):
        return self.buffers[name].has_changed()

    def expect(self, outputs):
        self.expected = outputs

    def check_action(self, action):
        self.run_afresh(action)
        for name, output in self.expected.items():
            if self.buffers[name].read().tobytes() != output.values.tobytes():
                return f"{name} is wrong: "
        return None


def double_into(count):
    def kernel(x, out):
        out[:count] = 2 * x[:count]

    return kernel


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex64"])
@pytest.mark.parametrize("step", [1, -2])
def test_an_output_that_is_right_already_does_not_hide_a_candidate_that_writes_too_little(dtype, step):
    x = np.arange(20).astype(dtype)
    out = np.zeros(20 * abs(step), dtype)[::step]
    double_into(15)(x, out)
    bench = HostBench(x=x, out=out)
    assert bench.learn(double_into(15), known=["out"]) == (["out"], [], None)
    assert [bench.check_action(bench.action(double_into(count))) for count in (14, 15, 16)] == [
        "out is wrong: ",
        None,
        "out is wrong: ",
    ]


def test_arrays_that_the_call_reads_keep_their_values():
    def kernel(x, total, tickets):
        total += x.sum()
        x *= 3
        tickets += 4
        if tickets[0] == 4:
            tickets[0] = 0
            total += 1

    bench = HostBench(x=np.arange(4.0), total=np.ones(1), tickets=np.zeros(1, np.int32))
    written, read, fault = bench.learn(kernel, known=["tickets"])
    assert written == read == ["x", "total", "tickets"]
    assert fault is None
    assert [bench.expected[name].values.tolist() for name in written] == [[0, 3, 6, 9], [8], [0]]


def test_one_array_passed_twice_stays_one():
    x = np.arange(8, dtype=np.int32)
    bench = HostBench(x=x, out=x)
    assert bench.learn(double_into(8), known=["out"]) == (["out"], ["out"], None)
    assert bench.buffers["x"].values.tolist() == list(range(0, 16, 2))


def test_a_call_that_writes_nothing_or_varies_cannot_be_the_reference():
    assert "writes to none" in HostBench(x=np.ones(3)).learn(lambda x: None).fault
    rng = np.random.default_rng(0)
    assert "x is wrong" in HostBench(x=np.ones(3)).learn(lambda x: rng.random(out=x)).fault


def test_arrays_share_memory_if_their_extents_overlap():
    regions = shared_regions([(50, 60), (0, 10), (55, 55), (5, 30), (20, 25), (30, 40)])
    assert regions == [(0, 30, [1, 3, 4]), (30, 40, [5]), (50, 60, [0]), (55, 55, [2])]


def test_a_real_calls_arrays_keep_their_alignment_and_made_up_ones_do_not():
    view = View.of_numpy(np.ones((3, 5), np.int16))
    arrays = {"x": array_in(aligned_bytes(30, 1002), view, 0)}
    kept, moved = (to_host_arrays(arrays, (), keeps_placement=each)["x"].memory for each in (True, False))
    assert (kept.misalignment, moved.misalignment) == (1002 % 256, 0)
