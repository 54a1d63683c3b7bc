"""A benchmark's records, written from given values."""

import coopbench as cb
from coopbench.results.benchmark_records import problem_at, save_point
from coopbench.results.records import Study, Trial, read_records


def test_each_point_has_a_file_that_reads_back_whole(tmp_path):
    trials = [
        Trial(knobs={}, entrant="mine", time_ms=0.5, spread=0.01, samples=21, host_us=9.5, first_call_s=1.5),
        Trial(knobs={}, entrant="waits", time_ms=0.7, spread=0.02, samples=21, uncaptured="it waits for the GPU"),
        Trial(knobs={}, entrant="broken", status="run_failed", reason="MemoryError"),
    ]
    for rows in (1, 64):
        point = {"rows": rows, "dtype": "float32", "causal": True}
        problem = problem_at("my/softmax", point, "float32", 4)
        machine = {"source": "measured", "arch": "sm_90", "gpu": "NVIDIA H200", "versions": {}, "run": "run-1"}
        study = Study(problem=problem, point=point, first_entrant="mine", cache="cold", items=rows, **machine)
        assert read_records(save_point(study, trials, tmp_path)) == (study, trials)
    loaded = cb.load_results(tmp_path)
    assert set(loaded.arguments) == {f"rows={rows}, dtype=float32, causal=True" for rows in (1, 64)}
    assert list(loaded.host_us.dropna()) == [9.5, 9.5]
