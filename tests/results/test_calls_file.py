"""The file of calls: its counts, cut lines, many writers and bad input."""

import codecs
import json
import multiprocessing

import pytest

from coopbench.results import calls


def call(width):
    return calls.StoredOperationCall("sort", {"x": calls.StoredArray("float32", (width,), (4,))})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "calls.jsonl"


def test_the_counts_of_equal_calls_add_up(path):
    for width, times in ((5, 1), (6, 1), (5, 7)):
        calls.append(path, call(width), times)
    assert calls.read(path) == ([(call(5), 8, 1), (call(6), 1, 2)], [])
    assert [json.loads(line)["format"] for line in path.read_text().splitlines()] == [1, 1, 1]


def test_a_line_that_is_cut_anywhere_loses_only_itself(path):
    calls.append(path, call(1), 1)
    whole = path.read_bytes()
    calls.append(path, calls.StoredAutotunedCall(calls.CodePlace("größe"), {"n": calls.StoredNumber("int64", 12)}), 1)
    last = path.read_bytes().removeprefix(whole)
    for cut in [*(last[:length] for length in range(1, len(last) - 1)), last[:30] + bytes(9), bytes(9)]:
        path.write_bytes(whole + cut)
        assert calls.read(path) == ([(call(1), 1, 1)], [2])
        calls.append(path, call(3), 1)
        assert calls.read(path) == ([(call(1), 1, 1), (call(3), 1, 3)], [2])


def test_files_that_an_editor_saved_can_be_joined(path):
    calls.append(path, call(1), 1)
    saved = codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n")
    path.write_bytes(saved + saved + codecs.BOM_UTF8)
    assert calls.read(path) == ([(call(1), 2, 1)], [])


def test_another_encoding_is_named_as_the_cause(path):
    calls.append(path, call(1), 1)
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(ValueError, match="line 1: it is not UTF-8 text"):
        calls.read(path)


def append_many(path):
    for width in range(200):
        calls.append(path, call(width), 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_many_processes_append_at_once(path):
    writers = [multiprocessing.get_context("fork").Process(target=append_many, args=[path]) for _ in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    found, cut_lines = calls.read(path)
    assert [each.times for each in found] == [4] * 200 and not cut_lines


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":2', "is 2 and this release reads 1"),
        ('"times":1', '"times":0', r"times"),
        ("[7]", "[-7]", r"call\.inputs.*shape"),
        ("[7]", '["7"]', r"call\.inputs.*shape"),
        ("[7]", "[7,7]", "`strides` has 1"),
        ('"operation"', '"pickle"', r"call\.kind"),
        ('"name":"sort",', "", "`name`"),
        ('{"format"', 'width,"format"', "not a JSON object"),
        ('"float32"', '{"kind":"pointer","to":' * 20_000 + '"int8"' + "}" * 20_000, "nested too deep"),
        ("sort", "s" * calls.MAX_LINE_BYTES, "longer than"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_named_with_its_field(path, old, new, message):
    calls.append(path, call(7), 1)
    line = path.read_text()
    path.write_text(line + line.replace(old, new))
    with pytest.raises(ValueError, match=f"calls.jsonl, line 2: .*{message}"):
        calls.read(path)


def test_there_is_a_limit_on_distinct_calls(path, monkeypatch):
    monkeypatch.setattr(calls, "MAX_CALLS", 199)
    append_many(path)
    with pytest.raises(ValueError, match="more than 199 distinct calls"):
        calls.read(path)
