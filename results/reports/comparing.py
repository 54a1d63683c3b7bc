"""Sets two runs, GPUs or toolkit versions side by side."""

import math
from typing import Any

import numpy as np
import pandas as pd

from coopbench.results.benchmark_records import BENCH

from .columns import ITEMS, PROBLEM, THREADS, configurations, numbers, rows_of
from .failures import short_cause
from .labels import Row, changes_text, knobs_text, printable, problem_texts
from .loading import TrialSource, load_results
from .noise import DISTURBED, FASTER, SAME, SLOWER, noise_between, verdict_on
from .points import point_key
from .races import newest_races, race_key, time_of
from .timed_work import timed_on
from .winners import best_per_key, study_winners, time_per_item

FAILED_A = "failed in A"
FAILED_B = "failed in B"
MISSING_B = "missing in B"
ONLY_A = "only in A"
ONLY_B = "only in B"
VERDICTS = (SLOWER, FAILED_B, MISSING_B, FASTER, FAILED_A, DISTURBED, SAME, ONLY_A, ONLY_B)
SAME_KNOBS = "same knobs"
SAME_SHAPE = "same shape"
FAILED = "failed"
NOT_TRIED = "not tried"

_REGRESSIONS_NAMED = 20

_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(["kind", "gpu_a", "gpu_b", *PROBLEM, "entrant"], "category"),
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


def compare_runs(
    a: pd.DataFrame | TrialSource, b: pd.DataFrame | TrialSource, *, fail_on_regression: float | None = None
) -> pd.DataFrame:
    """A row for each problem, with the `verdict` on B, the worst first.

    Each side is a frame from `load_results`, or a path for it. Its winner counts, as in `best_per_key`, and of a
    workload's benchmark, coopbench's own entrant. A `cb.bench` benchmark has a row for each `entrant` at each point,
    which `arguments` spells. Two sides of one GPU each are compared across; else each GPU with itself.

    `change` is B's time over A's, less 1. It is per item, except for `cb.bench`. `a_on_b` is how much slower than B's
    winner A's winner is in B's own trials, and `b_on_a` the reverse. Where their basis is "same shape", those knobs
    were not timed there, and the figure is for the best trial with the same threads and items.

    Args:
        fail_on_regression: A percentage. It raises an AssertionError that names the rows, wherever
            `coopbench compare --fail-on-regression` would fail.
    """
    check_percentage("fail_on_regression", fail_on_regression)
    first = _Side("A", a)
    second = _Side("B", b)
    is_across = len(first.gpus) == len(second.gpus) == 1
    before = first.results(is_across)
    after = second.results(is_across)
    # Beside records of tuning alone, a benchmark is not missing: nobody set out to run it.
    benchmarked = {is_across or row["gpu"] for row in after.values() if row["code"] == BENCH}
    entries_of_b = set(map(_entry, after.values()))
    rows = []
    for key in before | after:
        old = before.get(key)
        new = after.get(key)
        row = _judged(old, new)
        if old and not new and old["code"] == BENCH and old["cost"] and (is_across or old["gpu"]) in benchmarked:
            row["verdict"] = MISSING_B
            if _entry(old) in entries_of_b:
                row["note"] = "B has it only with another dtype or state of the cache"
        if old and new and old["kind"] == "tuning" and old["cost"] and new["cost"]:
            row["a_on_b"], row["a_on_b_basis"] = second.price(old, new)
            row["b_on_a"], row["b_on_a_basis"] = first.price(new, old)
            row["differences"] = changes_text(old, new) or None
        rows.append(row)
    frame = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    # A benchmark's points keep their order.
    order = ["verdict", "kind", *(name for name in PROBLEM if name != "arguments"), "gpu_a", "gpu_b"]
    frame = frame.sort_values(order, ignore_index=True)
    if fail_on_regression is not None and (failure := check_regressions(frame, fail_on_regression)):
        raise AssertionError(failure)
    return frame


def _entry(row: Row) -> tuple[str, ...]:
    return row["workload"], row["entrant"], point_key(row["point"])


def check_percentage(name: str, percent: float | None) -> None:
    if percent is not None and (isinstance(percent, bool | str) or not 0 <= percent < math.inf):
        raise ValueError(f"{name} cannot be {percent!r}. Use a percentage from 0 up, such as 5.")


def check_regressions(comparison: pd.DataFrame, percent: float) -> str | None:
    """What to say if rows are slower beyond both the noise and `percent`, no longer work, or are gone."""
    verdict = comparison["verdict"]
    is_slower = (verdict == SLOWER) & (comparison["change"] * 100 > percent)
    if worse := rows_of(comparison[is_slower | verdict.isin([FAILED_B, MISSING_B])]):
        counts = f"{len(worse)} of {len(comparison)} rows"
        lines = [f"regression: {counts} failed, went missing, or slowed by more than {percent:g}%."]
        lines += [f"  {printable(_regression_text(row))}" for row in worse[:_REGRESSIONS_NAMED]]
        if len(worse) > _REGRESSIONS_NAMED:
            lines.append(f"  and {len(worse) - _REGRESSIONS_NAMED:,} more.")
        if (verdict == MISSING_B).any():
            lines.append("If something was left out on purpose, make the baseline again or compare only the rest.")
        return "\n".join(lines)
    # A check that judged nothing must not pass.
    if not verdict.isin([FASTER, SLOWER, SAME]).any():
        return "error: no row has an undisturbed time on both sides. Run the same problems for both, on an idle GPU."
    return None


def _regression_text(row: Row) -> str:
    workload, dtype, size = problem_texts(row)
    what = f"{workload}, {dtype}, size {size}"
    if row["entrant"]:
        what = f"{row['entrant']} in {workload}" + (f" at {row['arguments']}" if row["arguments"] else "")
    verdict = row["verdict"]
    if verdict == SLOWER:
        verdict = f"{row['change']:.1%} slower, from {row['time_ms_a']:#.4g} to {row['time_ms_b']:#.4g} ms"
    return f"{what}: {verdict}" + (f" ({row['note']})" if row["note"] else "")


class _Side:
    def __init__(self, name: str, trials: pd.DataFrame | TrialSource) -> None:
        self._trials = trials = trials if isinstance(trials, pd.DataFrame) else load_results(trials)
        if "study" not in trials:
            raise ValueError(
                f"{name} is not a frame from cb.load_results. For cb.bench, pass its folder of `records=`."
            )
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
        rows = []
        for part in (winners, lost):
            cost = time_per_item(part).where(part["status"] == "ok")
            is_finished = part["winner"] | cost.isna()
            rows += rows_of(part.assign(kind="tuning", cost=cost, finished=is_finished, config=configurations(part)))
        for race in newest_races(trials):
            is_sweep = race.study["code"] == BENCH
            for row in race.entrants if is_sweep else filter(None, [race.first]):
                own = (time := time_of(row)) and time / (1 if is_sweep else row["items"] or 1)
                rows.append({**row, "kind": "benchmark", "cost": own, "finished": True})
        results: dict[tuple[Any, ...], Row] = {}
        for row in rows:
            # A user's kernel is still that kernel after an edit, which is when a comparison is wanted.
            key = is_across or row["gpu"], row["entrant"], row["code"] is None, row["code"] == BENCH, race_key(row)
            results[key] = max(row, results.get(key, row), key=lambda each: (each["finished"], each["started"]))
        return results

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
    is_sweep = either["code"] == BENCH
    row = {name: either[name] for name in ("kind", *PROBLEM)} | {"entrant": either["entrant"] if is_sweep else None}
    # Each possible note, and whether it applies.
    notes: dict[str, object] = {}
    for side, result in (("a", old), ("b", new)):
        if result:
            row |= {f"gpu_{side}": result["gpu"], f"items_{side}": result["items"]}
            row[f"timed_on_{side}"] = timed_on(result).whole_text or None
            if result["cost"]:
                row |= {f"time_ms_{side}": result["time_ms"], f"knobs_{side}": knobs_text(result) or None}
            elif result["entrant"]:
                notes[f"{result['status']} in {side.upper()}: {short_cause(result['reason'])}"] = True
            notes[f"{side.upper()} did not finish"] = not result["finished"]
            notes[f"{side.upper()}'s GPU was {result['disturbance']}"] = result["disturbance"]
    if not (old and new):
        # An entrant that is new and wrong must not slip through a gate.
        verdict = ONLY_A if old else FAILED_B if is_sweep and not either["cost"] else ONLY_B
    elif not (old["cost"] and new["cost"]):
        verdict = FAILED_B if old["cost"] else FAILED_A
        notes["failed in B too"] = not old["cost"] and not new["cost"] and not new["entrant"]
    else:
        verdict = verdict_on(new, old, "cost")
        row |= {"change": new["cost"] / old["cost"] - 1, "noise": noise_between(old, new)}
        notes["the code differs"] = old["code"] != new["code"]
        notes["the items differ"] = old["items"] != new["items"]
        notes["only one side was timed for latency"] = old["latency"] != new["latency"]
        notes["only one side could be captured"] = bool(old["uncaptured"]) != bool(new["uncaptured"])
    return row | {"verdict": verdict, "note": "; ".join(note for note, applies in notes.items() if applies) or None}
