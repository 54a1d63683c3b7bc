"""cub::BlockScan."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs

from .. import calls
from ..calls import Argument, Call, CallError
from ..dtypes import parse_dtype
from ..knobs import ITEMS, Knob, enum, thread_count
from ..operators import Operator, parse_operator
from ..primitive import Primitive
from ..wrapper import Options, Threads, Wrapper, wrap
from .transfer import Load, Store

SCAN_ALGORITHMS = enum("BLOCK_SCAN_", "raking", "raking_memoize", "warp_scans")

ALGORITHM = Knob(
    "scan_algorithm",
    "algorithm",
    SCAN_ALGORITHMS,
    default="raking",
    searched=tuple(SCAN_ALGORITHMS),
    doc="`raking` has one warp scan the threads' totals, and `raking_memoize` keeps them in its registers. "
    "`warp_scans` has every warp scan, and is `raking` unless there is a multiple of 32 threads.",
)


def raking_bytes(threads: int, item_bytes: int, *, raking: bool) -> int:
    """A bound on the scratch of a block scan or reduction."""
    warps = -(-threads // 32)
    if threads % 32:
        # A warp that is not full exchanges through shared memory.
        return (threads + 64 + 48 * warps) * item_bytes + 128
    return (threads + 36 if raking else warps + 4) * item_bytes + 128


def is_duplicate_scan(algorithm: str, threads: int) -> bool:
    return (algorithm == "warp_scans" and threads % 32 != 0) or (algorithm == "raking_memoize" and threads <= 32)


@dataclass(frozen=True)
class Scan(Primitive):
    op: Operator
    exclusive: bool = False
    initial: bytes | None = None

    workload = "scan"
    knobs = (ALGORITHM,)

    @property
    def name(self) -> str:
        return f"block.{'exclusive' if self.exclusive else 'inclusive'}_{'sum' if self.op.name == '+' else 'scan'}"

    def pipeline(self) -> tuple[Primitive, ...]:
        return Load(self.dtype), self, Store(self.dtype)

    def problem(self) -> Problem:
        return super().problem()._replace(operator=self.op.kind)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return raking_bytes(thread_count(knobs), self.dtype.size, raking=knobs[ALGORITHM.name] != "warp_scans")

    def is_duplicate(self, knobs: Knobs) -> bool:
        return is_duplicate_scan(knobs[ALGORITHM.name], thread_count(knobs))

    def call(self, knobs: Knobs, items: Argument, out: Argument | None = None, valid: Argument | None = None) -> Call:
        source = calls.items_or_scalar("items", items, self.dtype, knobs[ITEMS.name], self.op.works_as)
        if items.is_array != (out is not None):
            raise CallError("call it as aggregate = scan(items, out) on arrays, or as prefix = scan(value).")
        parameters = [source, *calls.counts(valid=valid)]
        if out:
            parameters.append(calls.items("out", out, self.dtype, source.length, writes=True, seen_as=self.op.works_as))
        aliases = f"""
            using T = {source.cpp};
            using Collective = cub::BlockScan<T, X, {ALGORITHM.cpp(knobs)}, Y, Z>;
        """
        initial = self.op.identity if self.initial is None else constant("T", self.initial)
        method = f"ExclusiveScan(mine, mine, {initial}" if self.exclusive else "InclusiveScan(mine, mine"
        body = f"""
            T mine[{source.length}], aggregate;
            coopbench::copy(items, mine);
            {f"coopbench::pad(mine, tid, B, valid[0], {self.op.identity});" if valid else ""}
            Collective(temp).{method}, {self.op.cpp}, aggregate);
            {"coopbench::copy(mine, out); result = aggregate;" if out else "result = mine[0];"}
        """
        return Call(tuple(parameters), aliases, body, self.dtype)


def constant(cpp_type: str, data: bytes) -> str:
    """A C++ expression with exactly these bytes."""
    return f"coopbench::from_bytes<{cpp_type}, {', '.join(map(str, data))}>()"


def inclusive_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    **options: Unpack[Options],
) -> Wrapper:
    """Running results of ``op``: ``aggregate = scan(items, out, valid=n)`` or ``prefix = scan(value)``.

    ``out`` may be ``items``.
    """
    item_type = parse_dtype(dtype)
    primitive = Scan(item_type, parse_operator(op, item_type))
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)


def exclusive_scan(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    op: Any = "+",
    initial: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Like `inclusive_scan`, but each result leaves out its own item, and the first is ``initial``.

    ``initial`` defaults to the operator's identity. The aggregate leaves it out.
    """
    item_type = parse_dtype(dtype)
    start = None if initial is None else item_type.encode("initial", initial)
    primitive = Scan(item_type, parse_operator(op, item_type), exclusive=True, initial=start)
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)


def inclusive_sum(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """`inclusive_scan` with ``op="+"``."""
    return inclusive_scan(dtype, threads_per_block, items_per_thread, algorithm, op="+", **options)


def exclusive_sum(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """`exclusive_scan` with ``op="+"``."""
    return exclusive_scan(dtype, threads_per_block, items_per_thread, algorithm, op="+", **options)
