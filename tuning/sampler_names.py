"""The names that `--sampler` takes.

The classes are given as text, so that settings can be checked without importing Optuna, which is slow.
"""

DEFAULT_SAMPLER = "guided"
#: For each name, a module of `search/samplers/` and a class in it.
SAMPLERS = {
    DEFAULT_SAMPLER: "guided.GuidedSampler",
    "tpe": "tpe.TpeSampler",
    "random": "plain.RandomSampler",
    "exhaustive": "plain.ExhaustiveSampler",
}


def check_sampler(name: str) -> None:
    if name not in SAMPLERS:
        raise ValueError(f"{name!r} is not a sampler. Use one of {', '.join(SAMPLERS)}.")
