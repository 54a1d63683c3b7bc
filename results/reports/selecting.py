"""Picks trials by the words of a command line, such as `H100` or `cub=3.0.1,workload=scan`."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from .columns import AXIS, VERSION, encoded, named, spelled

_FIELDS = ("run", "study", "source", "gpu", "arch", "workload", "dtype", "size", "entrant", "cache")
_BARE = ("workload", "dtype", "arch", "source", "run", "study", "gpu")


def select(frame: pd.DataFrame, selectors: Iterable[str]) -> pd.DataFrame:
    """The trials that meet every term of every selector."""
    terms = [term for selector in selectors for term in re.split(r",(?![^()\[\]]*[)\]])", selector)]
    for term in terms:
        field, is_named, wanted = (part.strip() for part in term.partition("="))
        found = _named(frame, field.lower(), wanted) if is_named else dict([_bare(frame, field)])
        is_kept = np.zeros(len(frame), bool)
        for name, values in found.items():
            codes, distinct = encoded(frame[name])
            is_kept |= np.array([*(spelled(value) in values for value in distinct), False])[codes]
        frame = frame[is_kept]
    return frame


def _named(frame: pd.DataFrame, field: str, wanted: str) -> dict[str, set[str]]:
    """The values that match, by column. A benchmark's axis may have the name of a field, such as size."""
    fields = defaultdict(list)
    for name in (*named(frame, VERSION), *_FIELDS, *named(frame, AXIS)):
        fields[_unprefixed(name.lower())].append(name)
    if not (names := fields.get(field) or fields.get(_unprefixed(field))):
        raise ValueError(f"cannot select by {field!r}. Use one of {', '.join(fields)}.")
    found = {name: _matches(frame, name, wanted) for name in names}
    if not any(found.values()):
        known = dict.fromkeys(value for name in names for value in _values(frame, name))
        raise ValueError(f"no trial has the {field} {wanted!r}. Use one of {_some(known)}.")
    return found


def _unprefixed(name: str) -> str:
    return re.sub(f"^({VERSION}|{AXIS})", "", name)


def _bare(frame: pd.DataFrame, word: str) -> tuple[str, set[str]]:
    for name in _BARE:
        if values := _matches(frame, name, word):
            return name, values
    gpus, workloads, dtypes, runs = (_values(frame, name) for name in ("gpu", "workload", "dtype", "run"))
    raise ValueError(
        f"no trial matches {word!r}. Use a GPU ({_some(gpus, 4)}), a workload ({_some(workloads, 3)}), "
        f"a dtype ({_some(dtypes, 3)}), a run ({_some(runs[::-1], 1)}), or a term such as cub=3.0.1."
    )


def _matches(frame: pd.DataFrame, name: str, wanted: str) -> set[str]:
    """The whole value or a pattern for it. Some words of a GPU's name do too, and a version's first numbers."""
    values = _values(frame, name)
    wanted = wanted.lower()
    if found := {each for each in values if each.lower() == wanted or fnmatch.fnmatchcase(each.lower(), wanted)}:
        return found
    if name.startswith(VERSION):
        return {each for each in values if each.startswith(f"{wanted}.")}
    if name == "gpu" and wanted:
        found = {each for each in values if re.search(rf"\b{re.escape(wanted)}\b", each.lower())}
    if len(found) > 1:
        raise ValueError(f"{wanted!r} could mean several GPUs. Use one of {_some(sorted(found))}.")
    return found


def _values(frame: pd.DataFrame, name: str) -> list[str]:
    return list(map(spelled, encoded(frame[name])[1]))


def _some(values: Iterable[str], most: int = 12) -> str:
    values = list(values)
    listed = ", ".join(map(repr, values[:most])) or "none here"
    return f"{listed}, ..." if len(values) > most else listed
