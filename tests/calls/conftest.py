import pytest

from coopbench.recording.recorder import recorder_for


@pytest.fixture
def calls_file(tmp_path, monkeypatch):
    """Operations and kernels that the test makes note their calls here."""
    monkeypatch.setenv("COOPBENCH_RECORD", str(tmp_path / "calls.jsonl"))
    yield tmp_path / "calls.jsonl"
    recorder_for.cache_clear()
