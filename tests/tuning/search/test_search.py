import ctypes
import itertools
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import optuna
import pytest
from support import ROOT, run_cli

from coopbench.primitives.machine.targets import Arch
from coopbench.results.csv_file import MAX_LINE_LENGTH
from coopbench.tuning.search.replay import replay, warm_start_advice
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER, SAMPLERS, find_sampler
from coopbench.tuning.search.samplers.base import Advice
from coopbench.tuning.search.samplers.gaussian_process import GaussianProcess
from coopbench.tuning.space.configurations import Space
from coopbench.tuning.space.recorded import RecordedSpace, read_space
from coopbench.tuning.workers.fork_server import ForkServer, Worker, WorkerError, meanwhile

RADIX_SORT = ROOT / "tests/spaces/radix_sort.csv.gz"


def recorded(time_ms, **parameters):
    codes = itertools.product(*(range(len(values)) for values in parameters.values()))
    space = Space(parameters, np.array(list(codes), np.int16))
    return RecordedSpace(space, np.array([time_ms(**space[row]) for row in range(len(space))], float))


def bowl(x, y):
    def time_ms(a, b, c):
        return math.inf if c == "s" else 1 + math.hypot(a - x, b - y) + 5 * (c != "q")

    return recorded(time_ms, a=range(1, 41), b=range(1, 41), c="pqrs")


def optimize(record, sampler, trials):
    """With Optuna's own loop."""
    study = optuna.create_study(sampler=sampler)

    def objective(trial):
        knobs = {name: trial.suggest_categorical(name, values) for name, values in record.space.parameters.items()}
        return record.times_ms[record.space.where(knobs)[0]]

    study.optimize(objective, trials)
    return study


@pytest.mark.parametrize(
    ("arch", "threads", "registers", "shared", "blocks"),
    [(80, 256, 32, 0, 8), (80, 256, 33, 0, 6), (80, 32, 16, 0, 32), (86, 128, 32, 33000, 3), (75, 1024, 65, 0, 0)],
)
def test_resident_blocks(arch, threads, registers, shared, blocks):
    assert Arch(arch).resident_blocks(threads, registers, shared) == blocks


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_offer_each_valid_point_once(name):
    whole = recorded(lambda a, b, c: a + b, a=range(6), b=[-1.5, 0.5, 2.0], c=[True, False])
    record = RecordedSpace(Space(whole.space.parameters, whole.space.codes[5:]), whole.times_ms[5:])
    study = optimize(record, find_sampler(name)(record.space, first=[7]), 31)
    assert study.trials[0].params == record.space[7]
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 31
    assert replay(record, trials=50, seed=0, sampler=name, jobs=5).evaluated == 31


@pytest.mark.parametrize("jobs", [1, 16])
def test_the_search_learns_and_gets_past_failures(jobs):
    assert replay(bowl(29, 11), trials=120, seed=0, sampler=DEFAULT_SAMPLER, jobs=jobs).best_ms == 1


def test_the_model_climbs_its_posterior():
    """The gradient is written by hand, so it is compared with differences of the posterior itself."""
    rng = np.random.default_rng(0)
    points = rng.random((12, 3))
    values = points[:, 0] + rng.random(12) / 10
    values = (values - values.mean()) / values.std()
    distances = np.abs(points[:, None] - points[None])

    def log_likelihood(logs):
        covariance = np.exp(-distances @ np.exp(logs[:-1])) + (np.exp(logs[-1]) + 1e-4) * np.eye(12)
        return -6 * np.log(values @ np.linalg.solve(covariance, values)) - np.linalg.slogdet(covariance)[1] / 2

    model = GaussianProcess(3)
    model.observe(points, values)
    start = model._log_hyperparameters
    expected = [(log_likelihood(start + step) - log_likelihood(start - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    assert model._posterior_gradient(distances[np.triu_indices(12, 1)]) == pytest.approx(expected, abs=1e-3)


def test_a_pending_point_is_believed():
    """Once the point beyond the best is under way, trying it again promises nothing."""
    model = GaussianProcess(2)
    model.observe(np.array([[1.0, 1], [0, 1], [1, 0]]), np.array([3.0, 1, 1]))
    corner = np.zeros((1, 2))
    _, free_deviation = model.predict(corner, np.empty((0, 2)))
    mean, deviation = model.predict(corner, corner)
    assert mean >= -1e-5
    assert deviation < free_deviation / 4


def test_slow_outliers_do_not_hide_the_best_from_many_trials_at_once():
    """The best has a tile of 48 x 8. A quarter of the points are up to 50 times slower, for no reason that shows."""

    def time_ms(threads, items, mode):
        luck = np.random.default_rng([threads, items, mode]).random()
        slowdown = 200 * luck if luck < 0.25 and threads != 48 else 0
        return 1 + abs(math.log2(threads * items / 384)) / 4 + abs(threads - 48) / 400 + mode / 20 + slowdown

    record = recorded(time_ms, threads=range(4, 257, 4), items=range(1, 25), mode=range(3))
    runs = [replay(record, trials=200, seed=seed, sampler=DEFAULT_SAMPLER, jobs=19) for seed in range(3)]
    assert max(run.best_ms for run in runs) <= 1.05


def test_a_warm_start_helps_and_a_misleading_one_is_left():
    def best_ms(earlier, trials):
        here = bowl(29, 11)
        advice = warm_start_advice(earlier, here, trials)
        return replay(here, trials=trials, seed=0, sampler=DEFAULT_SAMPLER, advice=advice).best_ms

    assert best_ms(bowl(28, 11), trials=12) <= 3
    assert best_ms(bowl(3, 38), trials=120) == 1


def test_a_region_gets_its_turns():
    record = recorded(lambda a, b: 50 - a, a=range(30), b=range(30))
    study = optimize(
        record, find_sampler(DEFAULT_SAMPLER)(record.space, advice=Advice(regions=[record.space.where({"a": 3})])), 72
    )
    assert sum(trial.params["a"] == 3 for trial in study.trials[48:]) >= 5


def test_replay_beats_random_search_on_a_measured_space():
    def runs(*options):
        report = json.loads(run_cli("replay", RADIX_SORT, "--trials", 64, "--seeds", 5, "--json", *options).stdout)
        assert report["optimum_ms"] == read_space(RADIX_SORT).times_ms.min()
        assert [(run["seed"], run["evaluated"]) for run in report["runs"]] == [(seed, 64) for seed in range(5)]
        return [run["best_ms"] / report["optimum_ms"] for run in report["runs"]]

    ours = runs()
    assert ours == runs()
    assert np.median(ours) <= 1.02 < np.median(runs("--sampler", "random"))


CSV = "size,mode,time_ms,status\n32,a,2.5,ok\n64,a,,compile_failed\n8,b,1.25,ok\n"


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";"),
        CSV.replace(",", "\t").replace("\n", "\r\n"),
        CSV.replace(",", " , "),
        "\ufeffMy results,,,\n\n" + CSV.replace("\n", "\n,,,\n"),
        CSV.replace("time_ms,status", "Time_MS,STATUS").replace("ok", "OK"),
        CSV.replace("32", "32.0").replace("\n", ",\n"),
        CSV.replace("ok\n", "ok,,\n"),
        "status,size,time_ms,mode\nok,8,1.25,b\nfailed,64,0,a\nok,32,2.5,a",
    ],
)
def test_a_recorded_space_as_people_save_it(tmp_path, text):
    (path := tmp_path / "space.csv").write_text(text)
    found = read_space(path)
    assert [tuple(found.space[row].values()) for row in range(3)] == [("a", 32), ("a", 64), ("b", 8)]
    assert found.times_ms.tolist() == [2.5, math.inf, 1.25]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no header with the columns time_ms and status"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (CSV.replace(",", ";").replace(".", ",").encode(), "line 2 has the time_ms '2,5'"),
        (CSV.replace(".", ",").encode(), "line 2 has 5 cells"),
        (CSV.replace("2.5", "nan").encode(), "line 2 has the time_ms 'nan'"),
        (CSV.replace("64", "32").encode(), "lines 2 and 3 have the same parameters"),
        (CSV.replace("8,b", "8,").encode(), "line 4 has no mode"),
        (CSV.replace("ok", "failed").encode(), "no row has the status ok"),
        (CSV.replace("mode", "size").encode(), "no two columns of one name"),
        (b"x" * MAX_LINE_LENGTH, "the limit"),
        (CSV.replace("compile_failed", '"compile_failed').encode(), 'line 3 has a " that is never closed'),
        (CSV.replace("compile_failed", "").encode(), "line 3 has no status"),
        ((CSV + "".join(f"{size},c,1,ok\n" for size in range(100, 1200))).encode(), "line 1026 gives size over 1,024"),
    ],
    ids=range(13),
)
def test_a_bad_recorded_space_names_the_cause(tmp_path, data, message):
    (path := tmp_path / "space.csv").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_space(path)


@pytest.mark.parametrize(
    ("call", "timeout", "message"),
    [
        ((int, "x"), 60, "ValueError: invalid literal"),
        ((os._exit, 3), 60, "died with status 3"),
        ((time.sleep, 60), 1, "no answer in 1 s"),
    ],
)
def test_a_worker_outlives_a_fault(call, timeout, message):
    with closing(ForkServer(int)) as fork_server:
        worker = Worker(fork_server)
        with pytest.raises(WorkerError, match=message):
            worker.call(*call, timeout=timeout)
        assert worker.call(print, "noise", timeout=60) is None
        assert worker.call(abs, -2, timeout=60) == 2


def test_a_fork_server_that_dies_is_replaced():
    with closing(ForkServer(int)) as fork_server:
        worker = Worker(fork_server)
        with pytest.raises(WorkerError, match="died"):
            worker.call(exec, "import os, time; os.kill(os.getppid(), 9); time.sleep(60)", timeout=60)
        assert worker.call(abs, -2, timeout=60) == 2


def test_a_busy_worker_dies_with_its_parent():
    code = """
import os, time
from coopbench.tuning.workers.fork_server import ForkServer, Worker
worker = Worker(ForkServer(int))
print(worker.call(os.getenv, "TMPDIR", timeout=60), flush=True)
worker.call(time.sleep, 600, timeout=600)
"""
    parent = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    folder = parent.stdout.readline().strip()
    assert os.path.isdir(folder)  # noqa: PTH112
    parent.send_signal(signal.SIGKILL)
    # The worker shares the parent's stderr, so that ends only when both have gone.
    parent.communicate(timeout=60)
    assert not os.path.isdir(folder)  # noqa: PTH112


def test_a_set_ups_thread_is_gone_before_any_fork_though_a_library_cleans_up_slowly():
    libc, key, threads = ctypes.CDLL(None), ctypes.c_uint(), []
    # The destructor of this key sleeps for as many microseconds as the thread's value says.
    assert libc.pthread_key_create(ctypes.byref(key), libc.usleep) == 0

    def work():
        threads.append(threading.get_native_id())
        libc.pthread_setspecific(key, ctypes.c_void_p(200_000))

    with meanwhile(work):
        pass
    assert not Path(f"/proc/self/task/{threads[0]}").exists()
