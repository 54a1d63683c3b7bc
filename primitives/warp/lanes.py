"""The width of a logical warp."""

from typing import Any

from coopbench.primitives.policy.knobs import parse_choice


def parse_lanes(threads_per_warp: Any) -> int:
    # With any other width, CUB allows only one logical warp in each physical one.
    return int(parse_choice("threads_per_warp", threads_per_warp, (1, 2, 4, 8, 16, 32)))
