"""Sets two runs, GPUs or toolkit versions side by side."""

import math
from typing import Any

import numpy as np
import pandas as pd

from coopbench.results.records import OURS, standard_error

from .columns import ITEMS, PROBLEM, THREADS, configurations, numbers, rows_of
from .labels import Row, changes_text, knobs_text
from .loading import TrialSource, load_results
from .timed_work import timed_on
from .winners import best_per_key, study_winners, time_per_item

FASTER = "faster"
SLOWER = "slower"
SAME = "within noise"
FAILED_A = "failed in A"
FAILED_B = "failed in B"
DISTURBED = "disturbed"
ONLY_A = "only in A"
ONLY_B = "only in B"
VERDICTS = (SLOWER, FAILED_B, FASTER, FAILED_A, DISTURBED, SAME, ONLY_A, ONLY_B)
SAME_KNOBS = "same knobs"
SAME_SHAPE = "same shape"
FAILED = "failed"
NOT_TRIED = "not tried"

# One kernel moves by up to 2% between processes and two tunings end up to 0.7% apart, however many samples each has.
NOISE_FLOOR = 0.03
_STANDARD_ERRORS = 3.5
# For records that do not say: the fewest that a finalist gets.
_USUAL_SAMPLES = 21

_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(["kind", "gpu_a", "gpu_b", *PROBLEM], "category"),
    **dict.fromkeys(["size", "rows", "width"], "Int64"),
    "verdict": pd.CategoricalDtype(list(VERDICTS), ordered=True),
    **dict.fromkeys(["change", "noise", "time_ms_a", "time_ms_b"], "float64"),
    **dict.fromkeys(["items_a", "items_b"], "Int64"),
    "a_on_b": "float64",
    "a_on_b_basis": "category",
    "b_on_a": "float64",
    **dict.fromkeys(["b_on_a_basis", "knobs_a", "knobs_b", "differences", "note"], "category"),
    **dict.fromkeys(["timed_on_a", "timed_on_b"], "category"),
}


def compare_runs(a: pd.DataFrame | TrialSource, b: pd.DataFrame | TrialSource) -> pd.DataFrame:
    """A row for each problem, with the `verdict` on B, the worst first.

    Each side is a frame from `load_results`, or a path for it. Its winner counts, as in `best_per_key`, and
    of a benchmark, coopbench's own entrant. Two sides of one GPU each are compared across; else each GPU with itself.

    `change` is B's time per item over A's, less 1. `a_on_b` is how much slower than B's winner A's winner is in B's
    own trials, and `b_on_a` the reverse. Where their basis is "same shape", those knobs were not timed there, and the
    figure is for the best trial with the same threads and items.
    """
    first = _Side("A", a)
    second = _Side("B", b)
    is_across = len(first.gpus) == len(second.gpus) == 1
    before = first.results(is_across)
    after = second.results(is_across)
    rows = []
    for key in before | after:
        old = before.get(key)
        new = after.get(key)
        row = _judged(old, new)
        if old and new and old["kind"] == "tuning" and old["cost"] and new["cost"]:
            row["a_on_b"], row["a_on_b_basis"] = second.price(old, new)
            row["b_on_a"], row["b_on_a_basis"] = first.price(new, old)
            row["differences"] = changes_text(old, new) or None
        rows.append(row)
    frame = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    return frame.sort_values(["verdict", "kind", *PROBLEM, "gpu_a", "gpu_b"], ignore_index=True)


def check_regressions(comparison: pd.DataFrame, percent: float) -> str | None:
    """What to say if rows are slower beyond both the noise and `percent`, or no longer work."""
    verdict = comparison["verdict"]
    is_slower = (verdict == SLOWER) & (comparison["change"] * 100 > percent)
    if count := (is_slower | (verdict == FAILED_B)).sum():
        return f"regression: {count} of {len(comparison)} rows failed or slowed by more than {percent:g}%."
    # A check that judged nothing must not pass.
    if not verdict.isin([FASTER, SLOWER, SAME]).any():
        return "error: no row has an undisturbed time on both sides. Run the same problems for both, on an idle GPU."
    return None


def noise_between(first: Row, second: Row) -> float:
    """How far two times must differ before one is called faster, as a share of the lesser."""
    errors = (standard_error(row["spread"] or 0, row["samples"] or _USUAL_SAMPLES) for row in (first, second))
    return math.hypot(NOISE_FLOOR, *(_STANDARD_ERRORS * error for error in errors))


class _Side:
    def __init__(self, name: str, trials: pd.DataFrame | TrialSource) -> None:
        self._trials = trials = trials if isinstance(trials, pd.DataFrame) else load_results(trials)
        is_measured = (trials["source"] == "measured").to_numpy()
        if not is_measured.any():
            cause = "only estimates, which have no times" if len(trials) else "no trials"
            raise ValueError(f"{name} has {cause}. Compare measured runs, or tables with `coopbench policy diff`.")
        self.gpus = set(trials["gpu"][is_measured].unique())
        self._is_tuning = is_measured & trials["entrant"].isna().to_numpy()
        self._config = configurations(trials)
        self._cost = numbers(time_per_item(trials))
        self._shape = np.stack([numbers(trials[THREADS]), numbers(trials[ITEMS])], axis=1)
        self._has_failed = (trials["status"] != "ok").to_numpy()
        rows = np.flatnonzero(self._is_tuning & (trials["latest"] & trials["disturbance"].isna()).to_numpy())
        # A kernel for a fixed tile is that of the free tile's study too.
        kernels = trials[["gpu", *PROBLEM, "code"]].iloc[rows]
        kernels = kernels.assign(size=kernels["size"].where(kernels["code"].notna()))
        groups = kernels.groupby(list(kernels.columns), observed=True, dropna=False).ngroup().to_numpy()
        members = pd.Series(groups).groupby(groups).indices.values()
        firsts = rows_of(kernels.iloc[[each[0] for each in members]])
        self._rows = {tuple(first.values()): rows[each] for first, each in zip(firsts, members, strict=True)}

    def results(self, is_across: bool) -> dict[tuple[Any, ...], Row]:
        """What stands for each problem. That of a study in which nothing worked has no cost."""
        trials = self._trials
        winners = best_per_key(trials)
        winners = winners[winners["source"] == "measured"]
        has_winner = trials["study"].isin(study_winners(trials)["study"])
        lost = trials[self._is_tuning & ~has_winner & ~trials["study"].duplicated()].assign(status=FAILED)
        ours = trials[(trials["entrant"] == OURS) & trials["latest"]]
        rows = []
        for kind, part in (("tuning", winners), ("tuning", lost), ("benchmark", ours)):
            cost = time_per_item(part).where(part["status"] == "ok")
            is_finished = part["winner"] | cost.isna() | (kind == "benchmark")
            rows += rows_of(part.assign(kind=kind, cost=cost, finished=is_finished, config=configurations(part)))
        rows.sort(key=lambda row: (row["finished"], row["started"]))
        # A user's kernel is still that kernel after an edit, which is when a comparison is wanted.
        return {
            (is_across or row["gpu"], row["kind"], row["code"] is None, *(row[name] for name in PROBLEM)): row
            for row in rows
        }

    def price(self, guest: Row, host: Row) -> tuple[float | None, str]:
        """What the other side's winner costs here, over this side's winner."""
        if guest["config"] == host["config"]:
            return 0.0, SAME_KNOBS
        kernel = {**host, "size": host["size"] if host["code"] else None}
        rows = self._rows.get(tuple(kernel[name] for name in ("gpu", *PROBLEM, "code")), np.empty(0, np.intp))
        if (same := rows[self._config[rows] == guest["config"]]).size:
            if self._has_failed[same[-1]]:
                return None, FAILED
            return self._cost[same[-1]] / host["cost"] - 1, SAME_KNOBS
        shape = guest[THREADS], guest[ITEMS]
        near = rows[(self._shape[rows] == shape).all(axis=1) & ~self._has_failed[rows]]
        # Where the winners share a shape, its best trial is this side's own winner, which says nothing of the guest.
        if not near.size or shape == (host[THREADS], host[ITEMS]):
            return None, NOT_TRIED
        return self._cost[near].min() / host["cost"] - 1, SAME_SHAPE


def _judged(old: Row | None, new: Row | None) -> dict[str, Any]:
    either = old or new or {}
    row = {name: either[name] for name in ("kind", *PROBLEM)}
    # Each possible note, and whether it applies.
    notes: dict[str, object] = {}
    for side, result in (("a", old), ("b", new)):
        if result:
            row |= {f"gpu_{side}": result["gpu"], f"items_{side}": result["items"]}
            row[f"timed_on_{side}"] = timed_on(result).whole_text or None
            if result["cost"]:
                row |= {f"time_ms_{side}": result["time_ms"], f"knobs_{side}": knobs_text(result) or None}
            notes[f"{side.upper()} did not finish"] = not result["finished"]
            notes[f"{side.upper()}'s GPU was {result['disturbance']}"] = result["disturbance"]
    if not (old and new):
        verdict = ONLY_A if old else ONLY_B
    elif not (old["cost"] and new["cost"]):
        verdict = FAILED_B if old["cost"] else FAILED_A
        notes["failed in B too"] = not old["cost"] and not new["cost"]
    else:
        ratio = new["cost"] / old["cost"]
        noise = noise_between(old, new)
        row |= {"change": ratio - 1, "noise": noise}
        if old["disturbance"] or new["disturbance"]:
            verdict = DISTURBED
        elif ratio > 1 + noise:
            verdict = SLOWER
        else:
            verdict = FASTER if 1 / ratio > 1 + noise else SAME
        notes["the code differs"] = old["code"] != new["code"]
        notes["the items differ"] = old["items"] != new["items"]
        notes["only one side was timed for latency"] = old["latency"] != new["latency"]
    return row | {"verdict": verdict, "note": "; ".join(note for note, applies in notes.items() if applies) or None}
