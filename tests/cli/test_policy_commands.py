"""`coopbench policy list`, `diff`, `merge` and `export`."""

import json
from dataclasses import replace

import pytest
from made_up import entry
from typer.testing import CliRunner

from coopbench.cli import app
from coopbench.primitives.build import compiler
from coopbench.primitives.build.headers import CppSource
from coopbench.primitives.machine.targets import Arch
from coopbench.results import paths
from coopbench.results.entries import combine
from coopbench.results.tables import read_table, store_entries


def policy(*arguments):
    return CliRunner().invoke(app, ["policy", *map(str, arguments)], catch_exceptions=False).stdout


def estimate(threads):
    return replace(entry(threads), source="estimated", gpu=None, time_ms=None, items=None, rank=1)


def winners(entries):
    return sorted((each.gpu or each.arch, each.shape[0]) for each in entries if each.winner)


def test_list_filters_and_keeps_labels_as_text(shipped, home):
    store_entries([entry(64, gpu="[red]A[/]"), entry(96, winner=False), entry(32, dtype="float32")], shipped / "a.json")
    assert "[red]A[/]" in policy("list")
    for options, threads in [((), {32, 64}), (("--dtype", "i4"), {64}), (("--dtype", "i4", "--all"), {64, 96})]:
        assert {row["knobs"]["threads_per_block"] for row in json.loads(policy("list", "--json", *options))} == threads
    assert "No entry" in policy("list", "--workload", "radix_sort")


def test_diff_shows_changed_and_one_sided_winners(tmp_path):
    old = store_entries([entry(64), entry(32, dtype="float32"), entry(32, dtype="uint32")], tmp_path / "old.json")
    new = store_entries([entry(96, gpu="B"), entry(32, gpu="B", dtype="uint32")], tmp_path / "new.json")
    shown = policy("diff", old, new)
    assert "threads_per_block 64 → 96" in shown
    assert f"only in {old}" in shown
    assert "2 differ, and 1 have the same knobs" in shown
    assert policy("diff", old, old).startswith("0 differ")


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (entry(64, ms=9.0), estimate(96)),
        (entry(64, ms=2.0, versions={"cub": "3.10.0"}), entry(96, ms=1.0, versions={"cub": "3.9.1"})),
        (entry(64, ms=1.0), entry(96, ms=1.1)),
        (replace(entry(64, ms=1.0), spread=0.01), replace(entry(96, ms=0.95), spread=0.4)),
    ],
    ids=["measured", "newer", "faster", "surer"],
)
def test_the_better_founded_winner_stays_in_either_order(better, worse):
    for tables in ([[better], [worse]], [[worse], [better]]):
        assert winners(combine(tables)) == [(better.gpu, 64)]


def test_merge_keeps_the_output_other_gpus_and_other_shapes(tmp_path):
    output = store_entries([entry(64, ms=1.0)], tmp_path / "out.json")
    other = store_entries(
        [entry(96, ms=2.0), entry(32, gpu="B"), replace(estimate(128), arch="sm_86")], tmp_path / "b.json"
    )
    policy("merge", other, "-o", output)
    merged = read_table(output)
    assert winners(merged) == [("B", 32), ("Card A", 64), ("sm_86", 128)]
    assert [each.shape[0] for each in merged if not each.winner] == [96]


def test_the_exported_header_compiles(home, tmp_path):
    hostile = entry(64, gpu="*/ int\n#error")
    store_entries([hostile, estimate(96)], paths.tables_dir() / "mine.json")
    policy("export", "-o", tmp_path / "policies.cuh")
    source = f"""{(tmp_path / "policies.cuh").read_text()}
        static_assert(coopbench::policies::gpu_int_error::{hostile.problem.workload}_int32::threads_per_block == 64);
        using P = coopbench::policies::nvidia_h200::radix_sort_int32_tile_2048;
        static_assert(P::threads_per_block * P::items_per_thread == 2048);
        using Load = cub::BlockLoad<int, P::threads_per_block, P::items_per_thread, P::load_algorithm>;
        using Sort = cub::BlockRadixSort<int, P::threads_per_block, P::items_per_thread, cub::NullType, P::radix_bits,
                                         P::memoize, P::inner_scan, P::bank_size>;
        static_assert(sizeof(Load::TempStorage) + sizeof(Sort::TempStorage) > 2048 * 4);
    """
    assert compiler.compile_user_source(CppSource(source), "policies.cu", "UNUSED", Arch(90)).code


def test_export_refuses_bad_knobs_and_spares_its_tables(tmp_path):
    table = store_entries([entry(64, load_algorithm="x; evil")], tmp_path / "t.json")
    with pytest.raises(ValueError, match="is not valid"):
        policy("export", table)
    with pytest.raises(ValueError, match="would overwrite a table"):
        policy("export", table, "-o", table)
