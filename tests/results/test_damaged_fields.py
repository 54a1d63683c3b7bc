"""Any one field of a table, a record or a file of calls may be wrong. The user gets a result, or a message."""

import copy
import functools
import json
import math
import operator
import random
import warnings
from dataclasses import dataclass

import pytest
from made_up import entrants, entry, failure, run, tuned, write, write_estimate

import coopbench as cb
from coopbench.calls.loading import description_of, load_calls
from coopbench.results import calls, paths
from coopbench.results.entries import StoredEntry
from coopbench.results.records import StoredStudy, StoredTrial, read_records
from coopbench.results.schema import PositiveCount, parse, struct_of
from coopbench.results.tables import read_table, store_entries

REMOVED = object()
VALUES = [
    *(REMOVED, None, True, False, 0, 1, -1, 3, 2**24, 2**53, 2**53 + 1, 2**63 - 1, 10**400),
    *(0.0, 0.5, -0.5, 1e-15, 1e-320, 1e15, 1e30, 1e308, math.nan, math.inf),
    *("", "x", "1", "sm_1", "sm_9999", "estimated", "measured", "default", "run_failed", "busy", "9" * 5000),
    *("\ud800", "\0", "größe\n大", "0001-01-01T00:00:00+14:00", "2026-12-01", "2026-12-01T10:00:00-05:00"),
    *([], [1], [[]], {}, {"a": 1}, {"a": {}}),
]
# Every change is read. Those that are accepted go through the commands too, which is slower, so a sample does.
SAMPLED = 6


def changes(lines, schemas):
    """Each line's number, field and new value, with the changed lines. Fields that are absent get added."""
    for index, schema in schemas.items():
        line = lines[index]
        fields = [(name,) for name in schema.__struct_fields__]
        fields += [(name, member) for name, value in line.items() if isinstance(value, dict) for member in value]
        for *parents, name in fields:
            for value in VALUES:
                changed = list(lines)
                changed[index] = copy.deepcopy(line)
                owner = changed[index][parents[0]] if parents else changed[index]
                owner[name] = value
                if value is REMOVED:
                    del owner[name]
                yield index + 1, ".".join([*parents, name]), changed


def is_refused(read, path, place, field):
    try:
        read(path)
    except ValueError as error:
        message = str(error)
        assert str(path) in message
        assert field in message
        # The source in the header decides which fields the trials must have.
        assert place in message or field == "source"
        assert len(message) < len(str(path)) + 300
        return True
    return False


def use_records(path):
    for suffix in ("html", "csv"):
        assert run("report", path, "-o", path.with_suffix(f".{suffix}")).exit_code == 0
    assert len(cb.load_results(path.with_suffix(".csv"))) == len(read_records(path)[1])
    cb.gain_over_defaults(cb.load_results(path))
    assert run("compare", path, path.with_stem("sound")).exit_code == 0


@pytest.mark.parametrize(
    "write_records",
    [lambda path: write(path, tuned(0.5, failure(64, 1))), lambda path: write(path, entrants()), write_estimate],
    ids=["study", "benchmark", "estimate"],
)
def test_a_record_with_any_one_field_changed(tmp_path, write_records):
    lines = list(map(json.loads, write_records(tmp_path / "sound.jsonl").read_text().splitlines()))
    path = tmp_path / "changed.jsonl"
    accepted = []
    for number, field, changed in changes(lines, {0: StoredStudy, 1: StoredTrial, len(lines) - 1: StoredTrial}):
        # Some file systems flush a file that is overwritten, which would take most of this test's time.
        path.unlink(missing_ok=True)
        path.write_text(text := "".join(json.dumps(line) + "\n" for line in changed))
        if not is_refused(read_records, path, f"line {number}", field):
            accepted.append(text)
    for text in random.Random(0).sample(accepted, min(SAMPLED, len(accepted))):
        path.write_text(text)
        try:
            use_records(path)
        except ValueError as error:
            assert "only estimates" in str(error), text


def use_table(path, sound):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert cb.find_policy("copy", "int32", arch="sm_80").knobs["threads_per_block"] <= 1024
    for command in (
        ("list", path, "--all"),
        ("diff", sound, path),
        ("merge", path, sound, "-o", sound.with_stem("both")),
    ):
        assert run("policy", *command).exit_code == 0
    sound.with_stem("both").unlink()
    try:
        run("policy", "export", path)
    except ValueError as error:
        assert "header" in str(error)


@pytest.mark.parametrize("gpu", ["Card A", None], ids=["measured", "estimated"])
def test_a_table_with_any_one_field_changed(shipped, tmp_path, gpu):
    sound = store_entries([entry(64, gpu=gpu, winner=False, ms=2.0), entry(96, gpu=gpu)], tmp_path / "sound.json")
    accepted = []
    for count, (number, field, changed) in enumerate(
        changes(json.loads(sound.read_text())["entries"], {1: StoredEntry})
    ):
        # Each gets a name of its own, since a table is cached by its size and time.
        path = tmp_path / f"{count}.json"
        path.write_text(json.dumps({"format": 1, "entries": changed}))
        if not is_refused(read_table, path, f"entry {number}", field):
            accepted.append(path)
    paths.tables_dir().mkdir(parents=True)
    for path in random.Random(0).sample(accepted, min(SAMPLED, len(accepted))):
        installed = path.rename(paths.tables_dir() / path.name)
        use_table(installed, sound)
        installed.unlink()


MATRIX = calls.StoredArray("float32", (8, 100), (400, 4), misalignment=4)
PAIR = calls.StructDtype((calls.StoredField("a", "int32", 0, (2,)),), 8)
KERNELS = """
import coopbench as cb

@cb.jit
def kernel(x, pair):
    pass
"""


def paths_into(value):
    """The keys that lead to each field at any depth, and to each item of a list."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield (key,)
        yield from ((key, *rest) for rest in paths_into(member))


@pytest.mark.parametrize(
    "call",
    [
        calls.StoredOperationCall("topk", {"x": MATRIX}, {"k": 5, "axis": 1, "largest": False}),
        calls.StoredOperationCall("scan", {"x": MATRIX, "initial": None}, {"op": "max"}, (MATRIX,), ("in place",)),
        calls.StoredJitCall(
            calls.CodePlace("kernel", "kernels.py"),
            {
                "x": calls.StoredArray(PAIR, (3,), (8,)),
                "pair": calls.StoredTuple((calls.StoredNumber("int64", 3), None)),
            },
            (32, 1, 1),
        ),
    ],
    ids=["options", "outputs", "kernel"],
)
def test_a_file_of_calls_with_any_one_field_changed(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels.py").write_text(KERNELS)
    calls.append(path := tmp_path / "calls.jsonl", call, 3)
    assert len(load_calls(path).calls) == 1
    sound = path.read_text()
    for *parents, key in paths_into(json.loads(sound)):
        for value in VALUES:
            line = json.loads(sound)
            owner = functools.reduce(operator.getitem, parents, line)
            owner[key] = value
            if value is REMOVED:
                del owner[key]
            path.write_text(sound + json.dumps(line) + "\n")
            if is_refused(calls.read, path, "line 2", [*parents, key][0]):
                continue
            try:
                recording = load_calls(path)
            except ValueError as error:
                assert str(error).startswith(f"{path}, line 2: ")
            else:
                assert all(description_of(each.call) for each in recording.calls)


@pytest.mark.parametrize("read", [read_records, cb.load_results])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"time_ms": 0.5', '"time_ms": 0.5, "score": "x"', 'line 3: "score" cannot be "x". Write a number'),
        (
            '"memcpy_gb_per_s": 4000.0',
            '"memcpy_gb_per_s": 0',
            'line 1: "memcpy_gb_per_s" cannot be 0. Write a positive',
        ),
        ('"items": 67108864', '"items": 1e30', r'line 1: "items" cannot be 1e\+30. Write a whole number'),
        ('"samples": 50', f'"samples": {"9" * 5000}', 'line 2: "samples" cannot be'),
        ('"time_ms": 0.5', '"time_sm": 0.5', 'line 3: "time_sm" is not a known field'),
        ('"time_ms": 0.5', f'"time_ms": {"[" * 100_000}', "line 3 is nested too deeply"),
    ],
    ids=["score", "memcpy", "items", "digits", "mistyped", "nested"],
)
def test_a_records_message_has_the_file_the_line_and_the_field(tmp_path, read, old, new, message):
    path = write(tmp_path / "a.jsonl", tuned())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"a.jsonl: {message}"):
        read(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"spread": 0.01', '"spread": "x"', 'entry 1: "spread" cannot be "x". Write a number'),
        ('"gpu": "Card A"', '"gpu": 5', 'entry 1: "gpu" cannot be 5. Write a name in quotes'),
        ('"format": 1', '"format": "1"', '"format" cannot be "1". Write the number 1$'),
        ('"format": 1', '"format": true', '"format" cannot be true'),
        ('"format": 1', '"format": 2', ".*upgrade coopbench"),
        ('"items": 67108864', f'"items": {"7" * 400}', r'entry 1: "items" cannot be 7{40}… \(400 characters\)'),
        ('"entries": [', '"entries": [5,', "entry 1 is not a JSON object"),
        ('"entries"', '"rows"', '"entries" cannot be null'),
        ('"winner": true', '"winner": yes', "it is not a JSON object .*line 2, column"),
    ],
    ids=["spread", "gpu", "format as text", "format as truth", "newer", "digits", "no object", "no entries", "no JSON"],
)
def test_a_tables_message_has_the_file_the_entry_and_the_field(tmp_path, old, new, message):
    path = store_entries([entry()], tmp_path / "a.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"a.json: {message}"):
        read_table(path)


def test_an_entry_that_could_not_be_read_back_is_not_stored(tmp_path):
    path = store_entries([entry()], tmp_path / "a.json")
    with pytest.raises(ValueError, match='"time_ms" cannot be NaN'):
        store_entries([entry(64, ms=math.nan)], path)
    assert read_table(path) == (entry(),)


def test_a_new_field_needs_only_its_declaration():
    @dataclass
    class Call:
        shape: tuple[PositiveCount, ...] | None = None

    stored = struct_of(Call)
    assert parse(b'{"shape": [8, 1024]}', stored).shape == (8, 1024)
    assert parse(b"{}", stored).shape is None
    with pytest.raises(ValueError, match=r'"shape" cannot be \[8, 0\]. Write a list in which each item is a whole'):
        parse(b'{"shape": [8, 0]}', stored)
