"""Reads what CUB's own tuning headers chose for an architecture, by having the compiler evaluate their policies."""

import functools
import itertools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from coopbench.primitives.block.histogram import Histogram
from coopbench.primitives.block.look_back import DELAY, DELAY_NS, L2_LATENCY
from coopbench.primitives.block.merge_sort import MergeSort
from coopbench.primitives.block.radix_rank import ALGORITHM as RANK_ALGORITHM
from coopbench.primitives.block.radix_rank import PARTS, RadixRank
from coopbench.primitives.block.radix_sort import INNER_SCAN, RADIX_BITS, RadixSort
from coopbench.primitives.block.reduce import ALGORITHM as REDUCE_ALGORITHM
from coopbench.primitives.block.reduce import Reduce
from coopbench.primitives.block.scan import ALGORITHM as SCAN_ALGORITHM
from coopbench.primitives.block.scan import Scan
from coopbench.primitives.block.segmented_scan import SegmentedScan
from coopbench.primitives.block.select import Select
from coopbench.primitives.block.sort import Sort
from coopbench.primitives.block.transfer import LOAD_ALGORITHM, LOAD_MODIFIER, STORE_ALGORITHM, Load
from coopbench.primitives.build import toolchain
from coopbench.primitives.build.compiler import BuildError, evaluate_constants
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch
from coopbench.primitives.policy.knobs import ITEMS, THREADS, Knob, enum
from coopbench.results.policy import Knobs
from coopbench.tuning.space.builder import SpaceBuilder

_PRELUDE = Path(__file__).with_suffix(".cuh")
# CUB tunes for an item's width, and has separate entries for these two floats.
_INTEGER_TYPES = {size: f"cuda::std::int{8 * size}_t" for size in (1, 2, 4, 8)}
_FLOAT_TYPES = {"float32": "float", "float64": "double"}

# Each knob's C++ expression, in which {P} stands for a policy of cub_policies.cuh.
_SHAPE = {THREADS: "{P}::BLOCK_THREADS", ITEMS: "{P}::ITEMS_PER_THREAD"}
_LOAD = {LOAD_ALGORITHM: "{P}::LOAD_ALGORITHM", LOAD_MODIFIER: "{P}::LOAD_MODIFIER"}
_STORE = {STORE_ALGORITHM: "{P}::STORE_ALGORITHM"}
_SCAN = {
    SCAN_ALGORITHM: "{P}::SCAN_ALGORITHM",
    DELAY: "policies::Delay<{P}>",
    DELAY_NS: "policies::DelayArguments<policies::Delay<{P}>>::delay_ns",
    L2_LATENCY: "policies::DelayArguments<policies::Delay<{P}>>::latency_ns",
}
_RANK = {RADIX_BITS: "{P}::RADIX_BITS", INNER_SCAN: "{P}::SCAN_ALGORITHM"}
_EXPRESSIONS: Mapping[str, Mapping[Knob, str]] = {
    "adjacent_difference": _SHAPE | _LOAD | _STORE,
    "histogram": _SHAPE | _LOAD | {ITEMS: "{P}::PIXELS_PER_THREAD"},
    "merge_sort": _SHAPE | _LOAD | _STORE,
    "onesweep": _SHAPE | _RANK | {RANK_ALGORITHM: "{P}::RANK_ALGORITHM", PARTS: "{P}::RANK_NUM_PARTS"},
    "reduce": _SHAPE | {LOAD_MODIFIER: "{P}::LOAD_MODIFIER", REDUCE_ALGORITHM: "{P}::BLOCK_ALGORITHM"},
    "run_length_encode": _SHAPE | _LOAD | _SCAN,
    "scan": _SHAPE | _LOAD | _STORE | _SCAN,
    "scan_by_key": _SHAPE | _LOAD | _STORE | _SCAN,
    "select": _SHAPE | _LOAD | _SCAN,
    "single_tile_radix_sort": _SHAPE | _LOAD | _RANK,
}

# A kernel is matched by the first of these that it builds. CUB's nearest to a plain copy is its adjacent difference.
_ALGORITHM_OF_PRIMITIVE: Mapping[type, str] = {
    RadixRank: "onesweep",
    RadixSort: "single_tile_radix_sort",
    MergeSort: "merge_sort",
    Sort: "merge_sort",
    Select: "select",
    SegmentedScan: "scan_by_key",
    Histogram: "histogram",
    Reduce: "reduce",
    Scan: "scan",
    Load: "adjacent_difference",
}


def cubs_choice(space_builder: SpaceBuilder, arch: Arch) -> Knobs:
    """The knobs of the CUB algorithm that is most like a kernel. Empty if there is none, as for a top-k."""
    primitives = [use.primitive for branch in space_builder.branches for use in branch.uses]
    matches = (
        algorithm
        for kind, algorithm in _ALGORITHM_OF_PRIMITIVE.items()
        if any(isinstance(primitive, kind) for primitive in primitives)
    )
    algorithm = space_builder.workload.cub_tuning or next(matches, None)
    policy = cub_policy(algorithm, space_builder.dtype, arch) if algorithm else {}
    return {name: value for name, value in policy.items() if name in space_builder.defaults}


def cub_policy(algorithm: str, dtype: ItemType, arch: Arch) -> Knobs:
    """One algorithm's policy. A value that the tuner never tries, such as the `ldg` load, is left out."""
    cpp_type = _FLOAT_TYPES.get(dtype.name) or _INTEGER_TYPES.get(dtype.size)
    return _all_policies(arch).get((algorithm, cpp_type), {})


@functools.cache
def _all_policies(arch: Arch) -> Mapping[tuple[str, str | None], Knobs]:
    """Parsing the headers takes seconds, so one source asks for everything."""
    cpp_types = [*_INTEGER_TYPES.values(), *_FLOAT_TYPES.values()]
    questions = [
        (algorithm, cpp_type, knob)
        for algorithm, cpp_type in itertools.product(_EXPRESSIONS, cpp_types)
        for knob in _EXPRESSIONS[algorithm]
    ]
    try:
        answers = evaluate_constants(_PRELUDE.read_text(), [_as_integer(*question) for question in questions], arch)
    except BuildError as error:
        version = toolchain.dotted(toolchain.cub_version())
        warnings.warn(f"cannot read CUB {version}'s tuning for {arch}: {error}. Going on without it.", stacklevel=2)
        return {}
    policies: dict[tuple[str, str | None], dict[str, Any]] = {}
    for (algorithm, cpp_type, knob), answer in zip(questions, answers, strict=True):
        if answer >= 0:
            value = answer if isinstance(knob.default, int) else knob.searched[answer]
            policies.setdefault((algorithm, cpp_type), {})[knob.name] = value
    return policies


def _as_integer(algorithm: str, cpp_type: str, knob: Knob) -> str:
    """C++ for a number's own value, or for a name's index among the knob's searched values. -1 stands for none."""
    expression = _EXPRESSIONS[algorithm][knob].format(P=f"policies::{algorithm}<{cpp_type}>")
    if isinstance(knob.default, int):
        return expression
    # The rank's knob is spelled as a class, where a policy has a member of an enum.
    spelling_of = enum("RADIX_RANK_", *knob.searched) if knob is RANK_ALGORITHM else knob.values
    spellings = [spelling_of[value] for value in knob.searched]
    if knob is DELAY:
        tests = [f"policies::is_delay<{spelling}, {expression}>" for spelling in spellings]
    else:
        tests = [f"{expression} == {spelling}" for spelling in spellings]
    return "".join(f"({test}) ? {index} : " for index, test in enumerate(tests)) + "-1"
