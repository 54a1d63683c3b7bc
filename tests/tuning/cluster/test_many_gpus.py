"""Studies over several cards, through a real Dask scheduler and workers, and into a real PostgreSQL."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import uuid
import warnings
from dataclasses import replace

import optuna
import pytest
from scripted import TARGET, ScriptedBuilders, ScriptedGpu, doubling
from support import ROOT, coopbench, run_cli

from coopbench.cli import tune as command
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import Arch
from coopbench.results.records import read_records
from coopbench.results.tables import read_table
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study import optuna_storage as mirror
from coopbench.tuning.study.fleet import Fleet
from coopbench.tuning.study.running import run_studies
from coopbench.tuning.study.tuner import Tuner

DATABASE = os.environ.get("COOPBENCH_TEST_DATABASE")
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


# One xdist worker runs all of these, so that they share one cluster.
pytestmark = pytest.mark.xdist_group("dask")


class Dask:
    """A scheduler, and worker processes that outlive a test unless it kills them, since each takes seconds to start."""

    def __init__(self, folder):
        from distributed import Client

        self.folder = folder
        self.file = folder / "scheduler.json"
        self.processes = []
        self.start("scheduler", "--port", "0")
        until(lambda: self.file.exists() and self.file.read_text().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def start(self, *arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT), *sys.path])}
        command = sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", self.file
        self.processes.append(subprocess.Popen(command, env=environment, cwd=self.folder))

    def workers(self, *cards, real_builders=False, versions=None):
        """Have just one worker for each list of scripted cards, and give their processes. None means the real cards."""
        from scripted_worker import equip

        while len(self.live_workers()) > len(cards):
            kill(self.live_workers()[-1])
        while len(self.live_workers()) < len(cards):
            self.start("worker", "--no-nanny", "--nthreads", "1", "--preload", "scripted_worker")
        until(lambda: len(self.client.nthreads()) == len(cards))
        address_of = {pid: address for address, pid in self.client.run(os.getpid).items()}
        for log in ("timings", "builds"):
            (self.folder / log).write_text("")
        for number, (process, own) in enumerate(zip(self.live_workers(), cards, strict=True)):
            equipment = number, own, self.folder, real_builders, versions or {}
            self.client.run(equip, *equipment, workers=[address_of[process.pid]])
        return self.live_workers()

    def live_workers(self):
        return [process for process in self.processes[1:] if process.poll() is None]

    def logged(self, log):
        return [json.loads(line) for line in (self.folder / log).read_text().splitlines()]

    def close(self):
        self.client.close()
        for process in self.processes:
            kill(process)


def kill(process):
    process.kill()
    process.wait()


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    pytest.importorskip("distributed")
    with contextlib.closing(Dask(tmp_path_factory.mktemp("dask"))) as cluster:
        yield cluster


@pytest.fixture
def script(tmp_path):
    (tmp_path / "kernels.py").write_text((ROOT / "tests/scripted.py").read_text() + "\ndouble = doubling()\n")
    return f"{tmp_path}/kernels.py:double"


def winners(home):
    entries = [entry for table in sorted((home / "tables").glob("*.json")) for entry in read_table(table)]
    return [(entry.gpu, entry.problem.size, entry.knobs["a"], entry.knobs["b"]) for entry in entries]


def tune_on(cluster, progress):
    cluster.start([(doubling()._workload, INT32, 32)])
    return cluster.spread(lambda job, card: cluster.run_study(job, card, Settings(trials=12, fresh=True), progress))


@pytest.mark.slow
def test_each_model_gets_a_table_and_any_worker_builds(dask, home, script):
    # The second worker sees a card that the first does too, and the third has none.
    dask.workers([["Big", "big-0", 3], ["Small", "small-0", 1]], [["Big", "big-0", 3], ["Big", "big-1", 3]], [])
    run = run_cli("tune", script, "--scheduler", dask.address, "--size", "32", "--size", "64", "--trials", "12")
    assert run.returncode == 0, run.stderr
    assert "Measuring on 2 × Big" in run.stderr
    assert winners(home) == [("Big", 32, 3, 2), ("Big", 64, 3, 2), ("Small", 32, 1, 2), ("Small", 64, 1, 2)]
    finals = sorted(card for card, points in dask.logged("timings") if len(points) > 1)
    assert finals == ["big-0", "big-1", "small-0", "small-0"]
    assert {worker for (worker,) in dask.logged("builds")} == {0, 1, 2}


@pytest.mark.slow
def test_each_model_gets_a_rule_for_a_span(dask, home, script):
    dask.workers([["Big", "big-0", 3]], [["Small", "small-0", 1]])
    span = "--size", "30..64", "--over", "rows=8", "--effort", "quick", "--trials", 24
    run = run_cli("tune", script, "--scheduler", dask.address, *span)
    assert run.returncode == 0, run.stderr
    assert {(gpu, a) for gpu, _, a, _ in winners(home)} == {("Big", 3), ("Small", 1)}
    assert "Held out" in run.stdout


def test_workers_without_a_gpu_or_with_another_toolchain_are_named(dask):
    dask.workers([], [])
    assert "no worker of tcp" in run_cli("tune", "--scheduler", dask.address).stderr
    dask.workers([], [["Big", "x", 3]], versions={"cub": "2.0.0"})
    (line,) = run_cli("tune", "--scheduler", dask.address).stderr.splitlines()
    assert "has cub 2.0.0, and this command has" in line


def test_killing_a_worker_loses_no_finished_trial(dask, home, script):
    from coopbench.tuning.cluster.client import DaskFleet

    workers = dict(zip("xy", dask.workers([["Big", "x", 3]], [["Big", "y", 3]]), strict=True))
    finished, killed = [], []

    def progress(trial, share):
        finished.append([trial.knobs["a"], trial.knobs["b"]])
        if len(finished) == 5:
            killed.append(dask.logged("timings")[0][0])
            kill(workers[killed[0]])

    with DaskFleet(dask.address, None, None) as cluster, pytest.warns(UserWarning, match="is gone"):
        (outcome,) = tune_on(cluster, progress)
    assert winners(home) == [("Big", 32, 3, 2)]
    _, trials = read_records(outcome.records)
    assert [[trial.knobs["a"], trial.knobs["b"]] for trial in trials if not trial.final] == finished
    assert len(finished) == len({*map(tuple, finished)}) == 12
    assert all(trial.status == "ok" for trial in trials)
    later = [points for card, points in dask.logged("timings") if card != killed[0]]
    assert not any([point] in later for point in finished[:5])
    assert len(later[-1]) == sum(trial.final for trial in trials)


def test_a_worker_builds_real_kernels_in_processes_that_end_with_the_command(dask, home, script):
    import psutil

    (worker,) = dask.workers([["Big", "x", 3]], real_builders=True)
    run = run_cli("tune", script, "--scheduler", dask.address, "--trials", 3)
    assert run.returncode == 0, run.stderr
    _, trials = read_records(*(home / "trials").iterdir())
    assert len({trial.key for trial in trials}) == 3
    assert all(trial.registers and trial.time_ms for trial in trials)
    assert psutil.Process(worker.pid).children() == []


def test_a_search_that_has_no_worker_left_ends_with_an_error(dask, home, monkeypatch):
    from coopbench.tuning.cluster.client import DaskFleet

    monkeypatch.setattr("coopbench.tuning.cluster.client._REJOIN_TIMEOUT_S", 1)
    (worker,) = dask.workers([["Big", "x", 3]])
    with (
        DaskFleet(dask.address, None, None) as cluster,
        pytest.raises(RuntimeError, match="no worker"),
        warnings.catch_warnings(),
    ):
        # Whether the lost card is noticed before the lack of builders depends on timing.
        warnings.filterwarnings("ignore", "the worker .* is gone")
        tune_on(cluster, lambda *_: kill(worker))
    (records,) = (home / "trials").iterdir()
    assert {trial.status for trial in read_records(records)[1]} == {"ok"}


@pytest.mark.gpu
def test_a_real_gpu_worker(dask, home):
    dask.workers(None)
    run = coopbench("tune", "reduce", "--dtype", "int32", "--trials", "8", "--scheduler", dask.address)
    assert run.returncode == 0, run.stderr
    print(run.stdout)
    (records,) = (home / "trials").iterdir()
    study, trials = read_records(records)
    assert study.source == "measured"
    assert all(trial.time_ms for trial in trials)
    assert any(trial.winner for trial in trials)


CARDS = [
    replace(TARGET, gpu=gpu, arch=Arch(arch), ordinal=n, uuid=str(n))
    for n, (gpu, arch) in enumerate([("Big", 90), ("Big", 90), ("Small", 80)])
]


def test_devices_share_the_studies_of_their_model(home):
    gpus = [ScriptedGpu() for _ in CARDS]
    # No study ends until each card has one, so no card can take another's share.
    all_started = threading.Barrier(len(CARDS), timeout=60)

    class Builders(ScriptedBuilders):
        def __init__(self, jobs):
            super().__init__(jobs)
            self.numbers = itertools.count()

        def build(self, *args):
            if next(self.numbers) == 0:
                all_started.wait()
            return super().build(*args)

    def open_tuner(card, jobs, run):
        return Tuner(card, run=run, builders=Builders(jobs), gpu=gpus[card.ordinal])

    workload = doubling(knobs={"a": [1, 3], "b": [2]})._workload
    run_studies([(workload, INT32, 32), (workload, INT32, 64)], Fleet(CARDS, 3, open_tuner=open_tuner), Settings())
    assert winners(home) == [(gpu, size, 3, 2) for gpu in ("Big", "Small") for size in (32, 64)]
    assert [sum(len(points) > 1 for points in gpu.timed) for gpu in gpus] == [1, 1, 2]


def test_devices_are_named_by_number(monkeypatch):
    monkeypatch.setattr(command, "all_gpus", lambda: CARDS)
    assert command._cards("ALL", None) == CARDS
    assert command._cards("2, 0,2", None) == [CARDS[2], CARDS[0]]
    assert command._cards("all", "sm_90") == CARDS[:2]
    for devices, arch in (("0,3", None), ("2", "sm_90"), ("all", "sm_75")):
        with pytest.raises(ValueError, match=r"This machine has 0 \(Big, sm_90\)"):
            command._cards(devices, arch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--devices", "-1"], "Use all, or GPUs' numbers"),
        (["--devices", "all"], "--devices needs a GPU"),
        (["--devices", "all", "--scheduler", "tcp://127.0.0.1:1"], "Give one"),
        (["--scheduler", "slurm://x"], "Dask"),
        (["--storage", "studies.db"], "not a database's URL"),
        (["--storage", "sqlite:////no/such/folder/x.db"], "cannot use the database"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    run = run_cli("tune", "--arch", "sm_80", *arguments, hide_gpu=True)
    (line,) = run.stderr.splitlines()
    assert message in line


@pytest.mark.skipif(not DATABASE, reason="needs COOPBENCH_TEST_DATABASE, the URL of a PostgreSQL database")
class TestPostgres:
    @pytest.fixture
    def server(self):
        with pytest.importorskip("psycopg").connect(DATABASE, autocommit=True) as connection:
            self.name = f"test_{uuid.uuid4().hex}"
            self.url = f"{DATABASE.rpartition('/')[0]}/{self.name}"
            connection.execute(f"CREATE DATABASE {self.name}")
            yield connection
            connection.execute(f"DROP DATABASE {self.name} WITH (FORCE)")

    @pytest.fixture
    def tune(self, home, server):
        with Tuner(TARGET, builders=ScriptedBuilders(jobs=1), gpu=ScriptedGpu()) as own:
            workload = doubling()._workload
            yield lambda trials, *told: own.tune(workload, INT32, 32, Settings(trials=trials, storage=self.url), *told)

    def stored(self, outcome):
        return optuna.load_study(study_name=outcome.records.stem, storage=mirror.database(self.url))

    def test_a_study_is_stored_and_goes_on(self, tune, home):
        assert len(self.stored(tune(3)).trials) == 3
        study = self.stored(tune(12))
        assert (len(study.trials), study.best_params["a"], study.user_attrs["gpu"]) == (12, 3, TARGET.gpu)
        assert not (home / "studies").exists()

    def test_a_database_that_fails_midway_costs_no_trial(self, tune, server):
        def cut_off(*_):
            server.execute(f"ALTER DATABASE {self.name} ALLOW_CONNECTIONS false")
            server.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [self.name])

        with pytest.warns(UserWarning, match="the Optuna study is incomplete"):
            tune(4, cut_off)
        server.execute(f"ALTER DATABASE {self.name} ALLOW_CONNECTIONS true")
        outcome = tune(4)
        assert outcome.resumed == len(self.stored(outcome).trials) == 4

    def test_a_password_may_have_any_characters(self, server):
        password = "p@ss:w/o?r#d%"
        user, address = self.name, self.url.rpartition("@")[2]
        server.execute(f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD '{password}'")
        engine = mirror.database(f"postgresql://{user}:{password}@{address}").engine
        with engine.connect() as connection:
            assert connection.connection.driver_connection.info.password == password
        engine.dispose()
        with pytest.importorskip("psycopg").connect(self.url, autocommit=True) as connection:
            connection.execute(f"DROP OWNED BY {user}")
        server.execute(f"DROP ROLE {user}")

    def test_an_error_does_not_show_the_password(self):
        address = DATABASE.rpartition("@")[2]
        run = run_cli("tune", "--arch", "sm_80", "--storage", f"postgresql://nobody:hunter2@{address}")
        (line,) = run.stderr.splitlines()
        assert "cannot use the database" in line
        assert "hunter2" not in line
