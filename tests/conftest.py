import os

import pytest
from hypothesis import HealthCheck, settings

from coopbench.primitives.targets import NoGpuError, current_gpu
from coopbench.results import paths

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    try:
        current_gpu()
    except NoGpuError as error:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {error}"))


@pytest.fixture(autouse=True, scope="session")
def _private_home(tmp_path_factory):
    os.environ["COOPBENCH_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("COOPBENCH_ARCH", None)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty COOPBENCH_HOME."""
    monkeypatch.setenv("COOPBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def shipped(home, tmp_path, monkeypatch):
    """An empty folder in place of the shipped tables, and an empty home."""
    monkeypatch.setattr(paths, "SHIPPED_TABLES", tmp_path / "shipped")
    return tmp_path / "shipped"
