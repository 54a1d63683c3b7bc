"""Which folders the environment selects."""

from coopbench.results import paths


def test_the_cache_is_in_the_home_unless_it_has_a_folder_of_its_own(home, tmp_path, monkeypatch):
    monkeypatch.setenv("COOPBENCH_CACHE", str(tmp_path / "kernels"))
    assert paths.cache_dir() == tmp_path / "kernels"
    assert paths.tables_dir() == home / "tables"
    monkeypatch.setenv("COOPBENCH_CACHE", "")
    assert paths.cache_dir() == home / "cache"
    monkeypatch.delenv("COOPBENCH_CACHE")
    assert paths.cache_dir() == home / "cache"


def test_the_gpu_locks_do_not_move_with_the_cache(home, empty_cache):
    assert paths.locks_dir() == home / "cache"
