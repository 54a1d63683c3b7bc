"""Writes CSV whose cells a spreadsheet neither runs nor changes, and reads such cells back."""

import functools
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from coopbench.results.records import is_date
from coopbench.results.schema import describe

from .columns import CHOICES, DATE, FIELDS, FLAG, KNOB, REAL, TYPES, VERSION, WHOLE, encoded
from .points import read_point, write_point

_CHUNK_ROWS = 50_000
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Only text that starts with a letter is safe, and then not if it could be a truth value or a date.
_FRAGILE = re.compile(rf"(?![^\W\d_])|(true|false|inf|nan)\Z|({_MONTHS})[a-z]*[-/. ]*\d|.*[\s']\Z", re.I | re.S)
_NUMBER = {mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?") for mark in ".,"}
_WHOLE = {mark: re.compile(rf"([-+]?\d{{1,16}})([{mark}]00?)?") for mark in ".,"}
_TRUTHS = {"true": True, "false": False}


def csv_text(frame: pd.DataFrame) -> Iterator[str]:
    """In pieces. Each distinct value is spelled once, which is several times as quick as `to_csv`."""
    yield ",".join(map(_quoted, frame.columns)) + "\n"
    for start in range(0, len(frame), _CHUNK_ROWS):
        columns = []
        for name, part in frame.iloc[start : start + _CHUNK_ROWS].items():
            codes, values = encoded(part)
            cells = map(functools.partial(write_cell, str(name)), values)
            columns.append(np.array([*cells, ""], object)[codes].tolist())
        yield "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"


def write_cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        # Where the decimal mark is a comma, 1.125 would be read as 1125.
        text = repr(value)
        return f"{text}0" if text[-4:-3] == "." else text
    if isinstance(value, datetime):
        return value.isoformat()
    if not isinstance(value, str):
        return str(value)
    # 3.10 would become 3.1, or a day in October. Some spreadsheets drop an apostrophe, but none drops a letter.
    text = f"v{value}" if name.startswith(VERSION) else value
    if _FRAGILE.match(text):
        text = f"'{text}'" if re.search(r"[\s']\Z", text) else f"'{text}"
    return _quoted(text)


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",;|\t\r\n]', text) else text


def read_cell(name: str, text: str, decimal_mark: str) -> Any:
    """The error says what to write instead."""
    if not (text := text.strip()):
        return None
    kind = TYPES.get(name)
    if kind == REAL:
        return _in_range(name, _real(text, decimal_mark))
    if kind == WHOLE:
        if not (whole := _WHOLE[decimal_mark].fullmatch(text)):
            raise ValueError("Write a whole number in full, with no separators.")
        return _in_range(name, int(whole[1]))
    if kind == FLAG:
        if (truth := (_TRUTHS | {"1": True, "0": False}).get(text.lower())) is None:
            raise ValueError("Write TRUE or FALSE.")
        return truth
    if kind == DATE:
        if not is_date(text):
            raise ValueError("Write the date as in 2026-12-31T23:59:00+00:00.")
        return datetime.fromisoformat(text)
    if name in CHOICES:
        if text.lower() not in CHOICES[name]:
            raise ValueError(f"Write one of {', '.join(map(str, CHOICES[name]))}.")
        return text.lower()
    if name.startswith(KNOB) and not text.startswith("'"):
        return _knob(text, decimal_mark)
    text = text[1:].removesuffix("'") if text.startswith("'") else text
    if name.startswith(VERSION):
        if not text.startswith(("v", "V")):
            raise ValueError("A spreadsheet may have made a number or a date of it. Write it as in v13.0.")
        return text[1:]
    return write_point(read_point(text)) if name == "point" else text


def _real(text: str, decimal_mark: str) -> float:
    if not _NUMBER[decimal_mark].fullmatch(text):
        raise ValueError(f"Write a plain number, with {decimal_mark!r} as its only separator, as this file's times do.")
    return float(text.replace(",", "."))


def _in_range(name: str, number: float) -> float:
    try:
        _decoder_of(name).decode(repr(number))
    except msgspec.DecodeError:
        allowed = describe(FIELDS.get(name, float))
        raise ValueError(f"Write {allowed}. If a spreadsheet rounded it, export the records again.") from None
    return number


@functools.cache
def _decoder_of(name: str) -> msgspec.json.Decoder[Any]:
    """A decoder is cached by its column's name, since hashing an annotation takes longer than checking a number."""
    return msgspec.json.Decoder(FIELDS.get(name, float))


def _knob(text: str, decimal_mark: str) -> Any:
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text)
    if text in ("inf", "-inf"):
        return float(text)
    return _real(text, decimal_mark) if re.fullmatch(r"[-+]?[.,]?\d[-+\d.,/:'eE%\s]*", text) else text
