"""A table's winners as a C++ header, for those who use CUB directly."""

import re
from collections.abc import Iterable

from coopbench.primitives.wrappers.policies import all_knobs
from coopbench.results.entries import Entry

from .kernels import CUB_WORKLOADS, find_collective

_PREAMBLE = """// Tuned CUB policies, exported by coopbench. A min_blocks_per_sm of 0 leaves that launch bound unset.
#pragma once

#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/thread/thread_load.cuh>
#include <cub/thread/thread_store.cuh>
"""


def cpp_header(entries: Iterable[Entry]) -> str:
    """A namespace for each GPU, and a struct for each block workload's winner. Labels are reduced to identifiers."""
    spaces: dict[str, dict[str, str]] = {}
    for entry in entries:
        problem = entry.problem
        if not entry.winner or problem.code is not None or problem.workload not in CUB_WORKLOADS:
            continue
        operator = problem.operator if problem.operator != "sum" else None
        parts = problem.workload, problem.dtype, problem.value_dtype, operator, problem.size and f"tile_{problem.size}"
        name = _identifier("_".join(str(part) for part in parts if part))
        gpu = _identifier(entry.gpu or f"{entry.target}_estimated")
        spaces.setdefault(gpu if gpu.startswith(("nvidia_", "sm_")) else f"gpu_{gpu}", {})[name] = _struct(name, entry)
    if not spaces:
        raise ValueError(
            f"the table has no winner of {', '.join(CUB_WORKLOADS)}, which are all that a header can hold."
        )
    blocks = (
        f"namespace coopbench::policies::{gpu} {{\n\n" + "\n".join(structs.values()) + "\n}\n"
        for gpu, structs in spaces.items()
    )
    return "\n".join([_PREAMBLE, *blocks])


def _struct(name: str, entry: Entry) -> str:
    knobs = all_knobs(find_collective(entry.problem.workload, "int32"))
    values = {}
    for knob in knobs:
        try:
            values[knob.name] = knob.parse(entry.knobs.get(knob.name, knob.default))
        except ValueError as error:
            where = f"{name} on {entry.target}"
            raise ValueError(f'a header cannot hold the "knobs.{knob.name}" of {where}: {error}') from None
    members = "".join(f"  static constexpr auto {knob.name} = {knob.cpp(values)};\n" for knob in knobs)
    basis = (
        f"{entry.time_ms:g} ms for {entry.items:,.0f} items" if entry.source == "measured" else "Estimated, not timed"
    )
    return f"// {basis}.\nstruct {name} {{\n{members}}};\n"


def _identifier(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
