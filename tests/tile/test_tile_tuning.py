"""`tune_on` for tile kernels."""

import functools
import linecache
import math
import pickle

import cloudpickle
import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from host_gpu import use_host_memory
from scripted import TARGET
from support import cuda
from tile_kernels import BFLOAT16, CASES, FP8, ROWS
from tile_support import integers, launch_on_views, normal, pinned
from tile_tuning import DriverWithData, tune

from coopbench import tile
from coopbench.primitives.build.identity import identify
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.lowering.kernel import lower
from coopbench.results.policy import Policy
from coopbench.tile.calls import call_on_host
from coopbench.tile.kernel import TileKernel
from coopbench.tile.planner import KernelMaker
from coopbench.tile.tuning import job_for
from coopbench.tuning.measure import interpreted
from coopbench.tuning.space.tile_shapes import TeamShape
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.workers.builders import Builders
from coopbench.tuning.workload.candidate import CaseLayout

RMS_NORM = CASES["rms_norm"][0]


@pytest.fixture
def tuned(shipped, monkeypatch):
    use_host_memory(monkeypatch)
    return functools.partial(tune, monkeypatch)


def norm_arguments(rows=4, width=1000):
    return normal((rows, width)), normal(width, seed=1), np.zeros((rows, width), "f4")


def space_of(kernel, programs, *arguments, target=TARGET):
    planner, caller = kernel._planner_now(), kernel._caller
    named = dict(zip(caller.parameters, caller.in_order(arguments, {}), strict=True))
    return TileSpace(*job_for(planner, call_on_host(planner, named, (programs, 1, 1)), lambda: named), target)


def norm_space(rows, width, kernel=RMS_NORM):
    item = View.of_numpy(np.zeros(1, BFLOAT16)).item
    matrix = View.dense(item, (rows, width))
    return space_of(kernel, rows, matrix, View.dense(item, (width,)), matrix)


def shapes_in(space):
    listed = space.space()
    return {TeamShape.of(listed[row]) for row in listed.where({"min_blocks_per_sm": 0, "load_modifier": "default"})}


def test_the_space_has_those_who_suit_the_width():
    narrow, usual, long = (shapes_in(norm_space(*call)) for call in ((1 << 20, 64), (8192, 5120), (8, 131072)))
    assert {shape.threads for shape in narrow} == {1, 2, 4, 8, 16}
    assert {shape.block_threads for shape in narrow} == {32, 64, 128, 256, 512}
    assert {TeamShape(640, 640, 1, 8, 8), TeamShape(128, 128, 1, 40, 8), TeamShape(256, 256, 1, 8, 8)} <= usual
    assert all(shape.blocks == 1 and shape.capacity < 2 * 5120 for shape in usual)
    assert {TeamShape(512, 512, 8, 32, 8), TeamShape(1024, 1024, 1, 16, 8)} <= long
    assert min(shape.team for shape in long) >= 64


def test_the_space_keeps_to_the_pins_and_has_every_pinned_value():
    kernel = pinned(RMS_NORM, threads_per_block=[96, 1024], load_modifier="cs", reduce_algorithm="raking")
    space = norm_space(8192, 3000, kernel).space()
    assert space.parameters["threads_per_block"] == (96, 1024)
    assert (space.parameters["load_modifier"], space.parameters["reduce_algorithm"]) == (("cs",), ("raking",))


@pytest.mark.parametrize("name", ["rms_norm", "linear_recurrence", "sorts", "best_items", "one_hot_in_chunks"])
def test_each_configuration_is_valid_as_it_is(name):
    kernel, make_arguments = CASES[name]
    tile_space = space_of(kernel, ROWS, *make_arguments(1024))
    space = tile_space.space()
    assert len(np.unique(space.codes, axis=0)) == len(space)
    assert all(space.where(knobs).size == 1 for knobs in (tile_space.defaults, *tile_space.first_guesses(8)))
    for row in np.random.default_rng(0).choice(len(space), 12):
        lowered = lower(tile_space.workload.tile_program, Policy(space[row], arch="sm_90"), cuda)
        assert lowered.knobs == space[row]
        for wrapper in identify(lowered.function).wrappers:
            assert all(space[row][name] == wrapper.policy.knobs[name] for name in _own_knobs(wrapper, space))


def _own_knobs(wrapper, space):
    names = {knob.name for knob in wrapper._primitive.knobs} & space.parameters.keys()
    return {name for name in names if not name.startswith(("load", "store", "blocks"))}


def test_knobs_that_change_no_code_have_one_value():
    unordered = norm_space(8192, 4096).space().parameters
    assert (len(unordered["load_algorithm"]), len(unordered["early_loads"])) == (1, 2)
    kernel, make_arguments = CASES["statistics"]
    no_stores = space_of(kernel, ROWS, *make_arguments(1024)).space().parameters
    assert (len(no_stores["store_modifier"]), len(no_stores["early_loads"])) == (1, 1)
    kernel, make_arguments = CASES["sorts"]
    ordered = space_of(kernel, ROWS, *make_arguments(1024)).space().parameters
    assert (len(ordered["load_algorithm"]), len(ordered["sort_algorithm"])) == (5, 3)


def test_a_quick_search_finds_the_best_shape_and_its_best_knobs(tuned, capsys):
    def cost(knobs):
        shape = TeamShape.of(knobs)
        octaves = abs(math.log2(shape.threads / 128)) + abs(math.log2(shape.items / 8)) + (shape.blocks > 1)
        gains = knobs["load_modifier"] == "cs", knobs["reduce_algorithm"] == "raking", shape.vector == 4
        return (1 + octaves / 10) * 0.97 ** sum(gains)

    found = tuned(RMS_NORM, 4, *norm_arguments(), cost=cost, trials=64)
    assert cost(found.policy.knobs) == pytest.approx(0.97**3)
    assert (found.policy.source, found.policy.match) == ("measured", "")
    assert found.kernel[4].policy(*found.arguments) == found.policy
    assert found.outcome.trials[0].knobs.keys() == found.outcome.defaults.keys()
    assert not found.outcome.failures and not found.outcome.notes
    printed = capsys.readouterr().out
    assert "rms_norm(x=float32[4, 1000], ...)" in printed and "untuned" in printed and "CUB's" not in printed


def test_a_study_resumes_only_for_the_same_call_and_keeps_its_own_table(tuned, tmp_path):
    kernel = tile.jit(table=tmp_path / "own.json")(RMS_NORM.py_func)
    x, weight, out = norm_arguments()
    first = tuned(kernel, 4, x, weight, out)
    assert first.outcome.table == tmp_path / "own.json" and first.policy.table == str(tmp_path / "own.json")
    assert tuned(kernel, 4, x, weight, out, trials=8).outcome.resumed == 6
    assert tuned(kernel, 3, x, weight, out).outcome.resumed == 0
    assert tuned(kernel, 4, x, weight, x).outcome.resumed == 0
    assert tuned(kernel, 4, x, weight, out, fresh=True).outcome.resumed == 0


def test_an_output_that_is_only_written_is_not_sent_and_still_must_be_written(tuned):
    x, weight, out = norm_arguments()
    RMS_NORM[4].interpret(x, weight, out)

    def run(knobs, *arguments):
        RMS_NORM[3 if knobs["threads_per_block"] == 64 else 4].interpret(*arguments)

    kernel = pinned(RMS_NORM, threads_per_block=[256, 64])
    found = tuned(kernel, 4, x, weight, out, run=run, cost=lambda knobs: knobs["threads_per_block"], trials=20)
    assert sorted(each.data is None for each in found.gpu.uploaded) == [False, False, True]
    assert found.policy.knobs["threads_per_block"] == 256
    assert "was not written" in found.outcome.failures[0][0].reason


@pytest.mark.parametrize("name", CASES)
def test_no_kernel_raises_a_false_alarm(tuned, name):
    kernel, make_arguments = CASES[name]
    arguments = make_arguments(24)
    workload = space_of(kernel, ROWS, *arguments).workload
    arrays = [name for name, each in workload.arguments.items() if isinstance(each, View)]
    found = tuned(kernel, ROWS, *arguments, written=[arrays[slot] for slot in workload.written_slots], trials=1)
    assert not found.outcome.failures and not found.outcome.notes


class _PlannedError(Exception):
    pass


@pytest.mark.parametrize("name", CASES)
def test_a_builders_copy_of_a_program_has_the_code_of_the_real_call(shipped, monkeypatch, name):
    def stop_before_the_build(self, program, policy, target, word_count):
        raise _PlannedError(identify(self.lower(program, policy)[0].function).key)

    monkeypatch.setattr(KernelMaker, "plan_with", stop_before_the_build)
    (kernel, make_arguments), driver = CASES[name], DriverWithData()
    arguments = make_arguments(1000)
    with pytest.raises(_PlannedError) as launched:
        TileKernel(kernel._definition, driver.runtime())[ROWS](*map(driver.on_gpu, arguments))
    space = space_of(kernel, ROWS, *arguments, target=driver.targets[0])
    plan_call = pickle.loads(cloudpickle.dumps(space.workload.program))
    with pytest.raises(_PlannedError) as tuned:
        plan_call(Policy(space._untuned, arch="sm_90"), None, None, CaseLayout({}, ()), TARGET)
    assert tuned.value.args == launched.value.args


def test_a_large_array_that_is_changed_in_place_is_checked_as_it_is(tuned, monkeypatch):
    def run(knobs, *arguments):
        RMS_NORM[3 if knobs["threads_per_block"] == 64 else 4].interpret(*arguments)

    monkeypatch.setattr("coopbench.tuning.measure.host_arrays._LARGEST_SPOILED", 100)
    monkeypatch.setattr("coopbench.tuning.measure.untuned_outputs._try_to_spoil", None)
    x, weight, _ = norm_arguments()
    found = tuned(pinned(RMS_NORM, threads_per_block=[256, 64]), 4, x, weight, x, run=run, trials=12)
    assert {trial.knobs["threads_per_block"] for trial in found.outcome.failures[0]} == {64}
    assert {trial.knobs["threads_per_block"] for trial in found.outcome.ranked} == {256}


@tile.jit
def sample(logits, chance, out, codes):
    row = tile.program_id()
    t = np.exp(tile.load(logits[row]))
    out[row] = (t.cumsum() < chance[row] * t.sum()).sum()
    tile.store(codes[row], t * 8)


def test_other_rounding_than_numpys_raises_no_alarm(tuned):
    def run(knobs, logits, chance, out, codes):
        t = np.exp(logits.astype("f8"))
        out[:] = (t.cumsum(axis=1) * (1 + 3e-5) < chance[:, None] * t.sum(axis=1, keepdims=True)).sum(axis=1)
        codes[:] = np.minimum(t * 8.0001, 448)

    arguments = (
        normal((4, 200_000)),
        np.linspace(0.5, 0.9, 4, dtype="f4"),
        np.zeros(4, "i4"),
        np.zeros((4, 200_000), FP8),
    )
    assert not tuned(sample, 4, *arguments, run=run, written=["out", "codes"], trials=1).outcome.notes


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_launch_that_differs_from_interpret_is_not_tuned(tuned, home, is_in_place):
    def run(knobs, x, weight, out):
        RMS_NORM[40].interpret(x, weight, out)
        out[:, -1] = 100

    x, weight, out = norm_arguments(40, 100)
    with pytest.raises(RuntimeError, match=r"differs from interpret: 16 of 1,600 sampled items of .* one is 100, not"):
        tuned(RMS_NORM, 40, x, weight, x if is_in_place else out, run=run)
    assert not list(home.glob("tables/*.json"))


@tile.jit
def append_rows(x, count, out):
    tile.store(out[cuda.atomic.add(count, 0, 1)], tile.load(x[tile.program_id()]))


def test_an_answer_that_depends_on_the_order_of_atomics_is_refused_or_kept(tuned):
    arguments = integers(0, 99, (8, 256)), np.zeros(1, "i4"), np.zeros((8, 256), "i4")
    rng = np.random.default_rng(0)

    def at_random(knobs, x, count, out):
        append_rows[8].interpret(rng.permutation(x), count, out)

    with pytest.raises(RuntimeError, match="depends on the order in which its programs make their atomic updates"):
        tuned(append_rows, 8, *arguments, run=at_random, written=["count", "out"])

    def by_block(knobs, x, count, out):
        append_rows[8].interpret(x[::-1] if knobs["threads_per_block"] > 64 else x, count, out)

    options = {"run": by_block, "cost": lambda knobs: 1 / knobs["items_per_thread"], "trials": 30}
    found = tuned(append_rows, 8, *arguments, written=["count", "out"], **options)
    assert found.outcome.winners[256].knobs == found.outcome.defaults
    assert "the untuned knobs stay" in found.outcome.notes[-1]


def test_a_kernel_that_numpy_cannot_run_in_time_is_tuned_with_a_note(tuned, monkeypatch):
    monkeypatch.setattr(interpreted, "_MOST_SECONDS", 0)
    found = tuned(RMS_NORM, 4, *norm_arguments())
    assert found.policy.source == "measured"
    assert "not compared with interpret, since NumPy could not run it" in found.outcome.notes[0]


def test_mistakes_are_refused_before_any_process_starts(shipped):
    kernel = TileKernel(RMS_NORM._definition, FakeDriver().runtime())
    arrays = DeviceArray((4, 8)), DeviceArray((8,)), DeviceArray((4, 8))
    with pytest.raises(ValueError, match="has no programs"):
        kernel[0].tune_on(*arrays)
    with pytest.raises(IndexError, match="out of bounds"):
        kernel[5].tune_on(*arrays)
    with pytest.raises(TypeError, match="rms_norm takes"):
        kernel[4].tune_on(*arrays, efort="quick")


NOTEBOOK_CELL = """
@tile.jit
def mixed(pair, out, shift, narrow, is_scaled, scale, bias):
    row = tile.program_id()
    t = tile.load(pair[0][row]) + shift
    u = tile.scan(tile.load(pair[1][row]) * narrow, lambda a, b: max(a, b))
    for _ in (1, 2, 3):
        t = t * 3 + u.astype(t.dtype)
    tile.store(out[row], (t * scale if is_scaled else t) + (t.sum() if bias is None else bias))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_in_place", [False, True])
def test_real_builders_make_the_very_kernel_that_is_launched_next(tuned, monkeypatch, is_in_place):
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, NOTEBOOK_CELL.splitlines(keepends=True), "<cell>"))
    scope = {"tile": tile, "__name__": "__main__"}
    exec(compile(NOTEBOOK_CELL, "<cell>", "exec"), scope)
    x = integers(0, 9, (6, 1000), "int8")
    pair = x, integers(0, 9, (6, 1000), "int8", seed=1)
    out = np.zeros((6, 1000), "f4")
    kernel, arguments = scope["mixed"], (pair, out, 3, np.int32(2), True, 0.5, None)
    if is_in_place:
        kernel, arguments = RMS_NORM, (out := normal((6, 1000)), normal(1000), out)
    real = Builders(2, TARGET.arch)
    found = tuned(kernel, 6, *arguments, real=real, cost=lambda knobs: 1 / knobs["items_per_thread"], trials=4)
    assert not found.outcome.failures and not found.outcome.notes
    (winner,) = found.outcome.winners.values()
    assert winner.knobs != found.outcome.defaults
    (timed,) = next(plan for plan in found.gpu.plans if plan.knobs == winner.knobs).launches
    assert found.launched_cubin() == timed.kernel.cubin.image
    assert (found.driver.launches[-1].grid, found.driver.launches[-1].block) == (timed.grid, timed.block)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["add_and_quantise", "linear_recurrence", "best_items", "cross_entropy_in_chunks"])
def test_a_tuning_on_the_gpu_rejects_nothing(home, capsys, name):
    kernel, make_arguments = CASES[name]
    arguments = make_arguments(3000)

    def tune(*on_gpu):
        policy = kernel[ROWS].tune_on(*on_gpu, effort="quick")
        assert policy.source == "measured" and kernel[ROWS].policy(*on_gpu) == policy

    launch_on_views(tune, [each for each in arguments if isinstance(each, np.ndarray)], arguments)
    log = capsys.readouterr().err
    assert "rejected" not in log and "not compared" not in log
