"""`cb.autotune` short of tuning: spaces, keys, lookups, launches and mistakes."""

import json
import runpy
import textwrap

import numba
import numpy as np
import pytest
from numba import cuda
from scripted import TARGET, doubling
from support import ROOT, coopbench, python

import coopbench as cb
from coopbench.primitives.build.identity import fingerprint
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import Arch, Target, round_up
from coopbench.primitives.wrappers.policies import objection
from coopbench.results.entries import Entry
from coopbench.results.tables import store_entries
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers.builders import Recipe, build
from coopbench.workloads.kernels import WORKLOADS

SHAPE = ["threads_per_block", "items_per_thread", "min_blocks_per_sm"]


def tunable(wrappers, **options):
    """A kernel that builds these wrappers, and calls none of them."""

    def make(policy):
        wrappers(policy)
        return cuda.jit(lambda x: None)

    basics = {"inputs": lambda: {"x": np.ones(4)}, "reference": lambda x: {"x": x}, "grid": lambda: 1}
    return cb.autotune(**basics | {"dtypes": ["int32"]} | options)(make)


def space_of(kernel, size=None, arch=90):
    return SpaceBuilder(getattr(kernel, "_workload", kernel), INT32, size, Arch(arch)).space()


def loading(policy):
    return cb.block.load("int32", policy=policy)


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("tile", [2048, 1000])
def test_spaces_hold_distinct_valid_points_only(name, tile):
    workload, arch = WORKLOADS[name], Arch(75)
    if workload.collective("int32").lanes:
        tile = round_up(tile, 32)
    space = space_of(workload, tile, 75)
    assert len(np.unique(space.codes, axis=0)) == len(space) > 0
    for row in np.random.default_rng(0).choice(len(space), 200):
        knobs = space[row]
        assert knobs["threads_per_block"] * knobs["items_per_thread"] == tile
        assert objection(workload.collective("int32").pipeline(), knobs, arch) is None
        assert not {"striped", "ldg"} & set(knobs.values())


def test_silent_duplicates_are_collapsed():
    space = space_of(WORKLOADS["scan"])
    assert space.where({"items_per_thread": 39, "load_algorithm": "direct"}).size
    assert not space.where({"items_per_thread": 39, "load_algorithm": "vectorize"}).size
    assert space.where({"items_per_thread": 6, "load_algorithm": "vectorize"}).size
    assert not space.where({"items_per_thread": 6, "store_algorithm": "vectorize"}).size
    assert not space.where({"store_algorithm": "vectorize", "store_modifier": "cs"}).size
    assert not space_of(WORKLOADS["scan"], 100).where({"scan_algorithm": "warp_scans"}).size


def test_the_space_follows_from_the_wrappers():
    def wrappers(policy):
        load = cb.block.load("int32", 128, cache_modifier="ldg", policy=policy)
        cb.block.sum("int32", policy=load.policy)
        cb.block.store("int32", 128, 4)

    space = space_of(tunable(wrappers))
    assert list(space.parameters) == [*SHAPE, "load_algorithm", "reduce_algorithm"]
    assert space.parameters["threads_per_block"] == (128,)


def test_wrappers_that_share_a_knob_must_all_suit_it():
    def wrappers(policy):
        cb.block.load("int8", policy=policy), cb.block.load("float64", policy=policy)
        cb.warp.load("int32", threads_per_warp=8, policy=policy)

    space = space_of(tunable(wrappers, pin={"threads_per_block": [100, 256], "items_per_thread": [4, 32]}))
    assert space.parameters["threads_per_block"] == (256,)
    assert space.where({"items_per_thread": 4, "load_algorithm": "transpose"}).size
    assert not space.where({"items_per_thread": 32, "load_algorithm": "transpose"}).size


@pytest.mark.parametrize(("local", "memory", "tightest"), [("int32", "int64", 24), ("int64", "int32", 12)])
def test_launch_bounds_leave_room_for_items_as_they_are_in_registers(local, memory, tightest):
    def wrappers(policy):
        cb.block.store(local, algorithm="striped", memory_dtype=memory, policy=policy)

    space = space_of(tunable(wrappers, pin={"threads_per_block": 32, "items_per_thread": 64}))
    assert max(space.parameters["min_blocks_per_sm"]) == tightest


def test_pins_own_knobs_and_constraints():
    kernel = tunable(
        loading,
        pin={"tile_size": 512, "load_algorithm": ["striped", "direct"], "load_modifier": "cs", "min_blocks_per_sm": 0},
        knobs={"rows": [2, 1, 4], "fused": [True, False]},
        constraints=[lambda threads_per_block, size: threads_per_block >= size, lambda rows, fused: fused or rows == 1],
    )
    space = space_of(kernel, size=256)
    found = {tuple(space[row].values()) for row in range(len(space))}
    own = [(1, True), (2, True), (4, True), (1, False)]
    loads = ("striped", "direct")
    assert found == {(t, 512 // t, 0, load, "cs", *rest) for t in (256, 512) for load in loads for rest in own}
    assert tuple(kernel.policy(size=256).knobs.values())[-2:] == (2, True)


def test_an_own_knob_may_choose_the_wrappers():
    def wrappers(policy):
        sort = cb.block.radix_sort if policy.knobs["method"] == "radix" else cb.block.merge_sort
        sort("int32", tile_size=384 if policy.knobs["method"] == "radix" else 512, policy=policy)

    space = space_of(tunable(wrappers, knobs={"method": ["radix", "merge"]}))
    radix, merge = (space.columns(space.where({"method": method})) for method in ("radix", "merge"))
    assert (len(set(radix["radix_bits"])), set(merge["radix_bits"])) == (6, {4})
    assert set(merge["threads_per_block"] * merge["items_per_thread"]) == {512}
    assert len(np.unique(space.codes, axis=0)) == len(space)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": {"thread_per_block": 64}}, "pin= names 'thread_per_block'.*threads_per_block"),
        ({"pin": {"radix_bits": 5}}, "does not leave free"),
        ({"pin": {"load_algorithm": "x>; evil"}}, "is not valid"),
        ({"pin": {"threads_per_block": 2000}}, "from 1 to 1024"),
        ({"knobs": {"load_algorithm": ["direct"]}}, "Give its values in pin="),
        ({"knobs": {"n": []}}, "from 1 to 1,024 values"),
        ({"knobs": {"n": range(10**12)}}, "from 1 to 1,024 values"),
        ({"knobs": {"n": [1, "two"]}}, "values of one type"),
        ({"knobs": {"n": [float("nan")]}}, "finite"),
        ({"knobs": {name: range(1000) for name in "abc"}}, "more than 10,000,000 configurations"),
        ({"knobs": {"n": range(1000)}}, "more than 10,000,000 configurations"),
        ({"constraints": lambda tile: True}, "takes 'tile', which is unknown.*tile_size"),
        ({"constraints": lambda tile_size: False}, "no configuration"),
        ({"constraints": lambda load_algorithm: False}, "no configuration"),
        ({"dtypes": "int32"}, "Use a list"),
        ({"dtypes": ["int33"]}, "not a dtype"),
        ({"sizes": [0]}, "integer of 1 or more"),
        ({"rtol": -1}, "not a tolerance"),
        ({"table": "tuned.csv"}, "Name a .json file"),
    ],
)
def test_a_bad_declaration_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        space_of(tunable(loading, **options))


def test_a_policy_that_reaches_no_wrapper_is_refused():
    with pytest.raises(ValueError, match="Pass policy=policy"):
        space_of(tunable(lambda policy: cb.block.load("int32")))


@pytest.fixture(scope="module")
def tuner():
    with Tuner(TARGET, jobs=1) as tuner:
        yield tuner


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": lambda: (1, 2)}, "Return a dict"),
        ({"inputs": lambda: {"x": np.ones(32)}}, "takes 'out', but inputs gave only x"),
        ({"inputs": lambda: {"x": [1], "out": np.ones(32)}}, "x is a list"),
        ({"inputs": lambda: {"x": np.ones(32), "out": np.ones(64)[::2]}}, "not C-contiguous"),
        ({"inputs": lambda a: {}}, "inputs takes 'a'"),
        ({"reference": lambda x: x}, "must return a dict"),
        ({"reference": lambda x: {"result": x}}, "'result', which is none of the arrays: x, out"),
        ({"reference": lambda x: {"out": np.ones(33)}}, r"shape \(33,\)"),
        ({"reference": lambda x: x.sort()}, "read-only"),
        ({"grid": lambda x: x.size / 32}, "grid returned 1.0"),
    ],
)
def test_a_mistake_in_the_users_functions_ends_the_study_at_once(home, tuner, options, message):
    with pytest.raises(ValueError, match=message):
        tuner.tune(doubling(**options)._workload, INT32, 32)
    assert not (home / "trials").exists()


def test_a_kernel_from_a_notebook_reaches_the_builders():
    """Its globals, device functions and ready-made wrappers cannot be imported from anywhere."""
    cell = """
        larger = cb.block.reduce("int32", 64, 1, op=lambda a, b: max(a, b))
        offset = cuda.jit(device=True)(lambda x: x + SHIFT)
        SHIFT = 3

        @cb.autotune(inputs=lambda: {"x": np.ones(64, "i4")}, reference=lambda: {}, grid=lambda: 1, dtypes=["i4"])
        def shifted(policy):
            add = cb.block.sum("int32", 64, 1, policy=policy)

            @cuda.jit
            def kernel(x):
                x[0] = larger(add(offset(x[cuda.threadIdx.x])))

            return kernel
    """
    exec(textwrap.dedent(cell), scope := {"__name__": "__main__", "cb": cb, "cuda": cuda, "np": np})
    workload = scope["shifted"]._workload
    recipe = Recipe.of(workload, INT32, None, [Case(workload, INT32, None, 1).layout], Target(Arch(80)))
    trial, candidate = build(recipe, scope["shifted"].policy().knobs)
    assert (candidate.block, candidate.parameters, trial.local_bytes) == ((64, 1, 1), ("x",), 0)


SCRIPT = '''
import numpy as np
from numba import cuda
import coopbench as cb

SCALE = 2

@cuda.jit(device=True)
def helper(x):
    return x * SCALE

@cb.autotune(inputs=lambda: {}, reference=lambda: {}, grid=lambda: 1, dtypes=["int32"], table="tuned.json")
def scan(policy):
    """Words."""
    add = cb.block.sum("int32", policy=policy)

    @cuda.jit
    def kernel(x):
        x[0] = add(helper(x[1]))  # Words.

    return kernel
'''


def tuned_script(path):
    path.write_text(SCRIPT)
    kernel = runpy.run_path(str(path))["scan"]
    knobs = kernel.policy().knobs | {"threads_per_block": 96}
    facts = {"source": "measured", "arch": "sm_90", "gpu": "Card", "items": 1, "time_ms": 1, "versions": {"cub": "1.0"}}
    store_entries(
        [Entry(problem=kernel._workload.problem(INT32, None), knobs=knobs, winner=True, **facts)],
        kernel._workload.table,
    )


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("Words", "Other words", True),
        ("SCALE = 2", "\n\nSCALE   =   (2)", True),
        ('["int32"]', '["int32", "int64"]', True),
        ("SCALE = 2", "SCALE = 3", False),
        ("x * SCALE", "x + SCALE", False),
        ("x[1]", "x[2]", False),
        ("@cuda.jit\n", "@cuda.jit(fastmath=True)\n", False),
    ],
)
def test_winners_are_keyed_by_the_kernels_code(shipped, tmp_path, recwarn, old, new, is_same):
    tuned_script(tmp_path / "first.py")
    (tmp_path / "second.py").write_text(SCRIPT.replace(old, new))
    policy = runpy.run_path(str(tmp_path / "second.py"))["scan"].policy(arch="sm_90")
    assert (policy.knobs["threads_per_block"] == 96) == (policy.source == "measured") == is_same
    assert ("tuned with CUB 1.0" if is_same else "code has changed") in policy.match
    assert any("Tune it again" in str(warning.message) for warning in recwarn) != is_same


def test_fingerprints_see_closures_arrays_and_operators():
    def closing(value):
        return lambda: value

    source = 'extern "C" __device__ void op(int* a, int* b, int* c) {{ *c = *a {} *b; }}'
    values = [1, 1.5, "1", (1,), np.ones(2), np.ones(3), numba.int32, numba.int64, np.float32, np.int8, closing(1)]
    values += [cb.RawOp(source.format(sign), "op") for sign in "+*"]
    values += [cb.block.reduce("int32", op=op) for op in ("+", "max", lambda a, b: a, lambda b, a: a)]
    assert len({fingerprint(closing(value)) for value in values}) == len(values)
    assert fingerprint(closing(np.ones(2))) == fingerprint(closing(np.ones(2)))


def test_a_kernel_named_like_a_workload_is_kept_apart(home, tmp_path):
    (home / "tables").mkdir(parents=True)
    tuned_script(tmp_path / "mine.py")
    shown = coopbench("policy", "show", f"{tmp_path}/mine.py:scan", "--arch", "sm_90", "--json")
    assert json.loads(shown.stdout)["table"] == str(tmp_path / "tuned.json")
    (tmp_path / "tuned.json").rename(home / "tables/card.json")
    assert cb.find_policy("scan", "int32", arch="sm_90", threads_per_block=96).table != str(home / "tables/card.json")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("mine.py:scam", "", "", "Use mine.py:scan"),
        ("other.py:scan", "", "", "No such file"),
        ("mine.py:scan", "SCALE = 2", "SCALE = ", "mine.py, line 6: invalid syntax"),
        ("mine.py:scan", "SCALE = 2", "SCALE = two", "mine.py, line 6: NameError"),
        ("mine.py:scan", "SCALE = 2", "import pickle; SCALE = pickle.loads(bytes())", "mine.py, line 6: EOFError"),
        ("mine.py:scan", "return kernel", "return None", "must return a @cuda.jit kernel"),
        ("mine.py:scan", "lambda: {}, ref", "lambda: {'x': np.ones(2)}, ref", "no measurements of scan"),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_a_script_gets_one_line(home, tmp_path, name, old, new, message):
    (tmp_path / "mine.py").write_text(SCRIPT.replace(old, new))
    run = coopbench("tune", name, "--arch", "sm_80", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.returncode == 1
    assert message in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr


def test_a_lookup_neither_tunes_nor_loads_optuna(home):
    code = f"""
import runpy, sys
runpy.run_path({str(ROOT / "examples/rms_norm.py")!r})["rms_norm"].kernel("float16", 777, arch="sm_90")
print(sorted({{"optuna", "pandas", "sklearn"}} & set(sys.modules)))
"""
    run = python("-c", code)
    assert run.stdout.strip() == "[]", run.stderr
    assert not (home / "trials").exists()


@pytest.mark.kernel
def test_a_call_looks_up_and_launches():
    made = []

    @cb.autotune(
        inputs=lambda: {},
        reference=lambda: {},
        grid=lambda x: x.shape[0],
        dtypes=["int32"],
        sizes=[64],
        pin={"threads_per_block": 32},
        constraints=lambda tile_size, size: size <= tile_size < size + 32,
    )
    def row_sums(policy, dtype):
        load, add, item = cb.block.load(dtype, policy=policy), cb.block.sum(dtype, policy=policy), dtype.type
        made.append(policy)

        @cuda.jit
        def kernel(x, out):
            items = cuda.local.array(load.items_per_thread, item)
            load(x[cuda.blockIdx.x], items)
            out[cuda.blockIdx.x] = add(items)

        return kernel

    for dtype, shape in [("int32", (2, 50)), ("float64", (2, 130)), ("int32", (0, 50)), ("int32", (3, 50))]:
        x, before = np.arange(np.prod(shape), dtype=dtype).reshape(shape), len(made)
        out = cuda.device_array(len(x), dtype)
        row_sums(cuda.to_device(x), out)
        assert np.array_equal(out.copy_to_host(), x.sum(axis=1))
    assert len(made) == before
    with pytest.raises(TypeError, match=r"row_sums takes \(x, out\)"):
        row_sums(out)
