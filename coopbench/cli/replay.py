"""`coopbench replay`."""

import json
import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from coopbench.tuning.search.samplers import DEFAULT_SAMPLER, SAMPLERS, check_sampler


def replay(
    file: Annotated[Path, typer.Argument(help="CSV or .csv.gz: a column for each parameter, time_ms and status.")],
    trials: Annotated[int, typer.Option(min=1, help="Points that each search may try.")] = 200,
    seeds: Annotated[int, typer.Option(min=1, help="Searches, with the seeds 0, 1 and so on.")] = 10,
    sampler: Annotated[str, typer.Option(help=f"One of {', '.join(SAMPLERS)}.")] = DEFAULT_SAMPLER,
    jobs: Annotated[int, typer.Option(min=1, help="Trials under way at once, as with that many builders.")] = 1,
    warm_start: Annotated[Path | None, typer.Option(help="The same space, as recorded on another GPU.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Run the search against a recorded space, to see how near it gets to the optimum. No GPU is needed."""
    from coopbench.tuning.search import replay as replaying
    from coopbench.tuning.space.recorded import read_space

    check_sampler(sampler)
    recorded = read_space(file)
    advice = replaying.warm_start_advice(read_space(warm_start), recorded, trials) if warm_start else None
    runs = [
        replaying.replay(recorded, trials=trials, seed=seed, sampler=sampler, jobs=jobs, advice=advice)
        for seed in range(seeds)
    ]
    optimum = float(recorded.times_ms.min())
    if as_json:
        print(json.dumps({"optimum_ms": optimum, "runs": [asdict(run) for run in runs]}))
        return
    gaps = [(run.best_ms or float("inf")) / optimum - 1 for run in runs]
    print(f"{len(recorded.space):,} points; the optimum takes {optimum:g} ms.")
    print(
        f"{sampler}, {runs[0].evaluated} trials, {seeds} seeds: the median ends {statistics.median(gaps):.1%} behind."
    )
    for margin in (0.02, 0.05):
        print(f"Within {margin:.0%} of the optimum: {sum(gap <= margin for gap in gaps)} of {seeds}")
