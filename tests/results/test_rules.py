"""The regions of rules, how tables merge them, and where a lookup puts them among the winners."""

import itertools
import json
import random
from dataclasses import replace

import pytest

from coopbench.results import paths
from coopbench.results.entries import CallSize, Entry, Problem, combine, merge
from coopbench.results.lookup import Ranking, TargetNames
from coopbench.results.regions import Place, Region
from coopbench.results.tables import TableError, read_table, store_entries

KIND = Problem("norm", "float32", 4, code="abc", arguments="float32[:, :]")
H100 = TargetNames("sm_90", "H100")


def entry(threads, region=None, gpu="H100", problem=KIND, **fields):
    knobs = {"threads_per_block": threads, "items_per_thread": 4}
    facts = {"source": "measured", "arch": "sm_90", "versions": {}, "gpu": gpu, "items": 1, "time_ms": 1.0}
    made = Entry(problem=problem, knobs=knobs, winner=True, **facts | fields)
    return made.serving(Region(*region)) if region else made


def winner(threads, rows, width, **fields):
    call = CallSize.of((rows, width), f"float32[{rows}, {width}]")
    return entry(threads, problem=KIND._replace(size=width).of_call(call), **fields)


def offered(rows, width, dtype="float32", target=H100):
    ranking = Ranking(KIND._replace(dtype=dtype, arguments=None), target)
    call = CallSize.of((rows, width), f"{dtype}[{rows}, {width}]")
    return list(dict.fromkeys(each.shape[0] for each, _ in ranking.best_first(width, {}, call)))


def test_what_is_left_of_a_region_has_each_of_its_other_places_once():
    rng = random.Random(0)
    places = list(itertools.starmap(Place, itertools.product(range(1, 7), range(1, 5), (1, 2, 4, 8))))

    def drawn():
        return Region(*(end for values in zip(*places, strict=True) for end in sorted(rng.choices(values, k=2))))

    for _ in range(200):
        whole, hole = drawn(), drawn()
        pieces = list(whole.without(hole))
        for place in places:
            assert sum(piece.holds(place) for piece in pieces) == (whole.holds(place) and not hole.holds(place))


def test_a_region_has_all_the_calls_that_round_to_its_places():
    assert Region.around([Place(1000, 64, 2), Place(5000, 1, 4)], 4) == (961, 5120, 1, 64, 2, 4)
    assert Region.around([Place(1024, 64, 1)], 1) == (513, 1024, 33, 64, 1, 1)


def test_a_new_rule_takes_from_an_older_one_only_the_calls_that_it_serves():
    old = [entry(32, (1, 1000, 1, 64, 1, 4)), entry(64, (1, 1000, 1, 64, 1, 4), gpu="H200"), winner(96, 4, 500)]
    merged = merge(old, [entry(128, (401, 2000, 1, 64, 1, 4))])
    assert {(each.shape[0], each.region and each.region[:2]) for each in merged} == {
        (32, (1, 400)),
        (128, (401, 2000)),
        (64, (1, 1000)),
        (96, None),
    }


def test_rules_that_were_made_apart_combine_with_no_overlap():
    quick, slow = entry(32, (1, 1000, 1, 64, 1, 4)), entry(64, (501, 2000, 1, 64, 1, 4), time_ms=2.0)
    assert {(each.shape[0], each.region[:2]) for each in combine([[slow], [quick]])} == {
        (32, (1, 1000)),
        (64, (1001, 2000)),
    }


def test_a_call_gets_its_own_winner_then_the_rule_and_then_other_winners(home):
    rule = [entry(32, (1, 1000, 1, 64, 4, 4)), entry(64, (1, 1000, 1, 64, 1, 2))]
    store_entries([*rule, winner(96, 4, 500), winner(160, 4, 4000)], paths.tables_dir() / "h100.json")
    assert offered(4, 500) == [96, 32, 160]
    assert offered(4, 504) == [32, 96, 160]
    assert offered(64, 501)[0] == 64
    assert offered(65, 504)[0] == offered(4, 1001)[0] == 96
    assert 32 not in offered(4, 504, "int32")


def test_a_rule_of_another_gpu_serves_only_where_nothing_fits_better(home):
    store_entries([entry(32, (1, 1000, 1, 64, 1, 4), gpu="H200")], paths.tables_dir() / "h200.json")
    assert offered(4, 504) == [32]
    store_entries([winner(96, 4, 500)], paths.tables_dir() / "h100.json")
    assert offered(4, 504) == [96]


def test_a_rule_comes_before_a_calls_own_winner_from_another_gpu(home):
    store_entries([winner(96, 4, 500, gpu="H200")], paths.tables_dir() / "h200.json")
    store_entries([entry(32, (1, 1000, 1, 64, 1, 4))], paths.tables_dir() / "h100.json")
    assert offered(4, 500) == [32, 96]
    assert offered(4, 500, target=TargetNames("sm_90", "H200")) == [96]


def test_a_rule_comes_before_a_recorded_calls_winner_from_an_earlier_release(home):
    table = paths.tables_dir() / "h100.json"
    store_entries([winner(96, 4, 500, only_near=True)], table)
    store_entries([entry(32, (481, 512, 3, 4, 4, 4))], table)
    assert [offered(4, 500)[0], offered(4, 300)[0]] == [32, 96]


def test_a_region_with_a_bound_missing_is_refused(tmp_path):
    path = store_entries([stored := replace(entry(32, (1, 9, 1, 9, 1, 4)), example="{}")], tmp_path / "table.json")
    assert read_table(path) == (stored,)
    table = json.loads(path.read_text())
    del table["entries"][0]["max_rows"]
    path.write_text(json.dumps(table))
    with pytest.raises(TableError, match='"max_rows" is missing'):
        read_table(path)


def test_a_shipped_rule_comes_after_what_the_user_tuned_for_that_size(shipped):
    kind = Problem("ops.scan", "float32", 4, code="ops")

    def first(size, call=None):
        (found, _), *_ = Ranking(kind, H100).best_first(size, {}, call)
        return found.shape[0]

    rule = entry(32, (1, 8192, 257, 1 << 40, 1, 4), problem=kind)
    store_entries([rule, entry(64, problem=kind._replace(size=512))], shipped / "h100.json")
    assert [first(512), first(1024), first(16_384)] == [32, 32, 64]

    own_rule = entry(128, (4097, 8192, 1, 4096, 1, 4), problem=kind)
    recorded = entry(160, problem=kind._replace(size=64, rows=1024, width=64), only_near=True)
    store_entries([entry(96, problem=kind._replace(size=1024)), own_rule, recorded], paths.tables_dir() / "h100.json")
    assert [first(512), first(896), first(1024), first(8192)] == [32, 32, 96, 128]
    assert [first(64, CallSize.of((rows, 64))) for rows in (1000, 5000)] == [160, 32]
