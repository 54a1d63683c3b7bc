"""The words for a row's problem, knobs and figures."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from coopbench.results.arguments import array_dtypes
from coopbench.results.benchmark_records import BENCH

from .columns import ITEMS, KNOB, THREADS, spelled
from .document import Cell

Row = Mapping[str, Any]


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in " ".join(text.split()))


def target_text(row: Row) -> str:
    return str(row["gpu"] or f"{row.get('estimated_for') or row['arch']}, estimated")


def workload_text(row: Row) -> str:
    """Two versions of a user's kernel are told apart by their fingerprints."""
    details = [row["operator"]] if row["operator"] not in (None, "sum") else []
    if row.get("code") not in (None, "ops", BENCH):
        details.append(row["code"][:6])
    return f"{row['workload']} ({', '.join(details)})" if details else str(row["workload"])


def problem_texts(row: Row) -> list[str]:
    dtype = f"{row['dtype']}, {row['value_dtype']}" if row["value_dtype"] else row["dtype"]
    if row.get("code") == BENCH:
        return [workload_text(row), dtype, row["arguments"] or ""]
    # Calls of one dtype are tuned apart, by the dtypes of their other arrays.
    if others := [name for name in array_dtypes(row.get("arguments") or "") if name != row["dtype"]]:
        dtype += f" with {', '.join(others)}"
    size = str(row["size"] or "any")
    # Real calls of one size are tuned apart, by their rows and width.
    if row.get("rows") and row.get("width"):
        size += f" ({row['rows']}×{row['width']})"
    return [workload_text(row), dtype, size]


def study_cells(row: Row) -> list[Cell | str]:
    """The GPU and the problem. The workload links to the study's charts."""
    workload, dtype, size = problem_texts(row)
    return [target_text(row), Cell(workload, link=(row["study"], row["size"])), dtype, size]


def problem_title(row: Row) -> str:
    workload, dtype, size = problem_texts(row)
    return f"{target_text(row)}: {workload}, {dtype}, size {size}"


def baseline_text(row: Row) -> str:
    """What a study's gain is over. Only a tile kernel has that knob."""
    return "untuned knobs" if row.get(f"{KNOB}threads_per_program") else "CUB's defaults"


def some_of(names: Iterable[str], most: int = 3) -> Cell:
    """The commonest names, and a count of the rest."""
    common = [name for name, _ in Counter(names).most_common()]
    listed = ", ".join(common[:most])
    return Cell(f"{listed} and {len(common) - most} more" if len(common) > most else listed, terms=" ".join(common))


def short_gpu_name(name: str) -> str:
    return name.removeprefix("NVIDIA ")


def filter_example(row: Row, gpu: str) -> str:
    """Words that find a row, such as "H200 scan 2048"."""
    model = next((word for word in gpu.replace(",", " ").split() if any(map(str.isdigit, word))), gpu)
    return f"{model} {row['workload']} {row['size'] or ''}".strip()


def changes_text(old: Row, new: Row) -> str:
    names = [name for name in {**old, **new} if name.startswith(KNOB) and name not in (THREADS, ITEMS)]
    values = {"": [f"{row[THREADS]} × {row[ITEMS]}" for row in (old, new)]}
    values |= {f"{name.removeprefix(KNOB)} ": [spelled(row.get(name)) for row in (old, new)] for name in names}
    return ", ".join(f"{label}{before} → {after}" for label, (before, after) in values.items() if before != after)


def knobs_text(row: Row, defaults: Row | None = None) -> str:
    """The shape, and the other knobs that differ from `defaults`."""
    shape = [f"{row[THREADS]} × {row[ITEMS]}"] if row[THREADS] and row[ITEMS] else []
    others = [
        f"{name.removeprefix(KNOB)}={spelled(value)}"
        for name, value in row.items()
        if value is not None
        and name.startswith(KNOB)
        and not (shape and name in (THREADS, ITEMS))
        and not (defaults and defaults.get(name) == value)
    ]
    return " ".join(shape + others)


def figure(value: float | None, form: str, unit: str = "") -> str:
    return "-" if value is None else f"{value:{form}}{unit}"


def share_cell(share: float | None) -> Cell:
    return Cell(figure(share, ".0%"), bar=share and min(share, 1))


def gain_cell(gain: float | None, *, is_loss: bool = False) -> Cell:
    """The bar is the share of the other's time that is saved."""
    bar = max(0, 1 - 1 / gain) if gain else None
    return Cell(figure(gain, ".2f", "×"), bar=bar, tone="bad" if is_loss else None)
