import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings
from support import ON_MLIR, ON_SIMULATOR, ROOT

from coopbench.primitives.machine.targets import NoGpuError, current_gpu
from coopbench.results import paths

#: The tests that also run under numba-cuda-mlir.
FOR_BOTH = (
    "tests/kernels/test_jit.py",
    *(f"tests/tile/test_{name}.py" for name in ("tile_kernels", "random_programs", "ufuncs", "own_code")),
    *(f"tests/tile/test_{name}.py" for name in ("numpy_functions", "model_kernels", "mistakes", "unaligned_rows")),
    *(f"tests/primitives/{folder}/test_*.py" for folder in ("block", "items", "thread", "warp", "wrappers")),
    "tests/primitives/build/test_arguments.py",
    "tests/primitives/build/test_build.py",
    "tests/primitives/build/test_findings.py",
    "tests/primitives/build/test_names.py",
    "tests/primitives/build/test_own_collectives.py",
    "tests/primitives/build/test_writes.py",
    "tests/primitives/frontends/test_mlir.py",
    "tests/primitives/frontends/test_repairs.py",
)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_configure():
    if arch := os.environ.get("COOPBENCH_TEST_ARCH"):
        import older_gpu

        older_gpu.pass_for(arch)
    # The simulator's threads take turns with the GIL, which costs a third less if they all stay on one core.
    if ON_SIMULATOR and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])


def pytest_ignore_collect(collection_path):
    """Leave out the files that would import the wrong compiler, or parts of Numba that its simulator lacks."""
    if ON_MLIR and collection_path.is_relative_to(ROOT / "tests"):
        name = collection_path.relative_to(ROOT).as_posix()
        return not any(collection_path.match(pattern) or pattern.startswith(name + "/") for pattern in FOR_BOTH) or None
    if ON_SIMULATOR and collection_path.match("test_*.py"):
        return "mark.kernel" not in collection_path.read_text() or None
    return None


def pytest_collection_finish():
    """Spare the garbage collector from walking Numba, pandas and Optuna again and again."""
    gc.freeze()


def pytest_collection_modifyitems(items):
    """`kernel` tests run on a GPU or on Numba's simulator, `gpu` tests on a GPU, and the rest on the compiler."""
    try:
        current_gpu()
        missing = None
    except NoGpuError as error:
        missing = f"needs a GPU: {error}"
    for item in items:
        on_gpu, anywhere = item.get_closest_marker("gpu"), item.get_closest_marker("kernel")
        if ON_SIMULATOR:
            reason = "does not run on the simulator" if on_gpu or not anywhere else None
        else:
            reason = missing if on_gpu or anywhere else None
        if ON_MLIR and (mark := item.get_closest_marker("not_on_mlir")):
            reason = mark.args[0]
        if reason:
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True, scope="session")
def _private_folders(tmp_path_factory):
    """Each xdist worker gets a home of its own, and all of them share one compile cache, which starts empty.

    `COOPBENCH_TEST_CACHE` names a cache that outlasts the run.
    """
    run_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_folder = run_folder.parent
    os.environ["COOPBENCH_CACHE"] = os.environ.get("COOPBENCH_TEST_CACHE") or str(run_folder / "compile-cache")
    if arch := os.environ.get("COOPBENCH_TEST_ARCH"):
        # Its cubins are not what their keys say, and must not reach any other run.
        os.environ["COOPBENCH_CACHE"] += f"-as-{arch}"
    os.environ["COOPBENCH_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("COOPBENCH_ARCH", None)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty COOPBENCH_HOME. The compile cache stays the shared one."""
    monkeypatch.setenv("COOPBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """An empty compile cache, for a test that counts compilations or damages the cache."""
    monkeypatch.setenv("COOPBENCH_CACHE", str(tmp_path / "cache"))
    if planner := sys.modules.get("coopbench.ops.core.planner"):
        monkeypatch.setattr(planner, "built_kernels", {})
    return tmp_path / "cache"


@pytest.fixture
def shipped(home, tmp_path, monkeypatch):
    """An empty folder in place of the shipped tables, and an empty home."""
    monkeypatch.setattr(paths, "SHIPPED_TABLES", tmp_path / "shipped")
    return tmp_path / "shipped"
