"""Tuning beside a graph's capture, with folders that cannot be written, and with a database's password."""

import functools
import socket
import traceback
from types import SimpleNamespace

import pytest
from fake_driver import DeviceArray, FakeDriver, WithInterface
from scripted import TARGET, ScriptedBuilders, ScriptedGpu, doubling
from support import python

from coopbench.kernels import autotune
from coopbench.primitives.items.dtypes import INT32
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study import optuna_storage
from coopbench.tuning.study.fleet import Fleet
from coopbench.tuning.study.running import run_studies
from coopbench.tuning.study.tuner import Tuner

CAPTURED = 77


@pytest.fixture
def capturing():
    """A stand-in driver with a stream that is being captured, and a kernel on it. Nothing may reach that driver."""
    driver = FakeDriver()
    driver.capturing.add(CAPTURED)
    runtime = driver.runtime()
    with runtime.device(0).current():
        yield driver, autotune.Autotuned(doubling()._workload, None, runtime)
    assert (driver.calls, driver.allocations) == ([], {})


@pytest.mark.parametrize(
    ("x", "stream"),
    [
        (DeviceArray((32,), "int32"), CAPTURED),
        (DeviceArray((32,), "int32", stream=CAPTURED), None),
        (DeviceArray((32,), "int32", stream=CAPTURED), 5),
        (WithInterface((32,), "<i4", stream=CAPTURED), None),
    ],
)
def test_tuning_on_a_stream_that_is_being_captured_is_refused(capturing, x, stream):
    _, kernel = capturing
    with pytest.raises(ValueError, match="Tune before the capture"):
        kernel.tune_on(x, DeviceArray((32,), "int32"), stream=stream)


@pytest.mark.parametrize("whose", ["torch", "cupy", "per thread", "blocking"])
def test_tuning_is_refused_during_a_capture_that_the_arguments_do_not_show(capturing, monkeypatch, whose):
    driver, kernel = capturing
    stream = SimpleNamespace(cuda_stream=CAPTURED, ptr=CAPTURED)
    cuda = SimpleNamespace(
        is_initialized=lambda: True, current_stream=lambda: stream, get_current_stream=lambda: stream
    )

    def legacy_stream_objects(stream):
        if stream == 1:
            raise RuntimeError("CUDA_ERROR_STREAM_CAPTURE_IMPLICIT")

    if whose == "per thread":
        driver.capturing.add(2)
    elif whose == "blocking":
        driver.is_capturing = legacy_stream_objects
    else:
        monkeypatch.setattr(
            "coopbench.primitives.runtime.captures.sys", SimpleNamespace(modules={whose: SimpleNamespace(cuda=cuda)})
        )
    monkeypatch.setattr("coopbench.kernels.studies.current_gpu", lambda: TARGET)
    with pytest.raises(ValueError, match="Tune before the capture"):
        kernel.tune_on(DeviceArray((32,), "int32"), DeviceArray((32,), "int32"))
    with pytest.raises(ValueError, match="Tune before the capture"):
        kernel.tune()


def tune(gpu, **options):
    fleet = Fleet([TARGET], open_tuner=functools.partial(Tuner, builders=ScriptedBuilders(), gpu=gpu))
    return run_studies([(doubling(**options)._workload, INT32, 32)], fleet, Settings(trials=12))


def block(path):
    """A file in a folder's place stops even root from writing there."""
    path.parent.mkdir(exist_ok=True)
    path.touch()


@pytest.mark.parametrize("folder", ["", "trials", "studies", "tables", "cache"])
def test_a_home_that_cannot_be_written_is_refused_before_the_search(home, folder):
    block(home / folder)
    with pytest.raises(OSError, match=f"cannot write {home / folder}.*Set COOPBENCH_HOME"):
        tune(gpu := ScriptedGpu())
    assert gpu.timed == []


def test_one_place_for_the_winners_is_enough_and_the_compile_cache_is_optional(home, tmp_path, monkeypatch):
    block(home / "tables")
    monkeypatch.setenv("COOPBENCH_CACHE", str(home / "tables/cache"))
    (outcome,) = tune(ScriptedGpu(), table=tmp_path / "new/tuned.json")
    assert outcome.table == tmp_path / "new/tuned.json"
    with pytest.raises(OSError, match="Set COOPBENCH_HOME"):
        tune(ScriptedGpu(), table=home / "tables/tuned.json")


def test_the_summary_gives_the_commonest_cause_with_an_example(home, capsys):
    def fault(a, b):
        if a > 2:
            return f"out is wrong: {b} of 32 items differ, and out[{a}] is {'nan' if b == 1 else -b}, not 2"
        return "out is wrong: 1 of 32 items differ, and out[0] was not written" if (a, b) == (1, 1) else None

    tune(ScriptedGpu(fault=fault))
    lines = capsys.readouterr().err.splitlines()
    cause, example = (line for line in lines if "rejected" in line or "example" in line)
    assert "7 were rejected. The commonest cause, 6 × wrong_output: out is wrong: " in cause
    assert f"a={cause.partition('out[')[2][0]}" in example
    assert any("in use before are among those that failed" in line for line in lines)


def test_closing_the_workers_leaves_no_socket_open():
    code = """
import gc, os
from coopbench.tuning.workers.fork_server import ClosedError, ForkServer, Worker

server = ForkServer(os.getpid)
workers = [Worker(server) for _ in range(3)]
assert len({worker.call(os.getpid, timeout=60) for worker in workers[:2]}) == 2
server.close()
for worker in workers[1:]:
    try:
        worker.call(os.getpid, timeout=60)
    except ClosedError:
        print("closed")
del server, workers, worker
gc.collect()
"""
    run = python("-X", "dev", "-c", code)
    assert (run.stdout.split(), run.stderr) == (["closed", "closed"], "")


@pytest.fixture
def refusing_address():
    """A port of our own, at which nothing listens."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{port.getsockname()[1]}"


PASSWORDS = ["QQ@ZZ", "@QQ@ZZ@", "QQ:ZZ/QQ", "QQ@ZZ/QQ?ZZ#QQ", "QQ@ZZ:QQ", "[QQ]{ZZ}%QQ \\'\"&=\nZZ", "QQé@ZZ"]


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_with_odd_characters_is_read_whole_and_never_shown(password):
    url = f"postgresql://me:{password}@localhost:5432/db?sslmode=require"
    assert optuna_storage._parse_url(url).password == password
    assert optuna_storage.without_password(url) == "postgresql://me:***@localhost:5432/db"


@pytest.mark.parametrize(
    "url",
    [
        *(f"postgresql://me:{password.replace('{', '{{').replace('}', '}}')}@{{}}/db" for password in PASSWORDS),
        "postgresql://me:QQ?ZZ=QQ@{}/db",
        "postgresql://me@{}/db?password=QQ@ZZ",
        "postgresql://me@{}/db?password=QQ&ZZ=QQ",
        "postgresql://me:QQ/ZZ",
        "nonsense://me:QQ@ZZ@{}/db",
        "me:QQ@ZZ@{}/db",
    ],
)
def test_an_error_has_no_part_of_the_password(refusing_address, url, caplog):
    caplog.set_level("DEBUG")
    with pytest.raises((RuntimeError, ValueError), match=r"database|--storage") as caught:
        optuna_storage.database(url.format(refusing_address))
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "QQ" not in shown
    assert "ZZ" not in shown
