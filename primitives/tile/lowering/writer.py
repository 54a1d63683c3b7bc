"""The state of a kernel that is being written: where each value is, and which of a tile's items are at hand."""

import contextlib
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.primitives import block, warp
from coopbench.primitives.block.reduce import BUTTERFLY
from coopbench.primitives.build.calls import CppCall
from coopbench.primitives.items.dtypes import BOOL
from coopbench.primitives.items.structs import DType
from coopbench.primitives.policy.cluster import cluster_alias
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import INT64, Line, Node
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.knobs import CLUSTER, REDUCE_ALGORITHM, STAGED, Team
from coopbench.primitives.wrappers.primitive import ELASTIC
from coopbench.primitives.wrappers.probe import ProbePolicy
from coopbench.primitives.wrappers.wrapper import Wrapper
from coopbench.results.policy import Policy

from .barriers import Access, Barriers
from .buffers import Buffers
from .columns import column_primitive
from .layouts import ONE_ITEM, Layout, Layouts
from .source import Source, is_plain
from .step_wrapper import InterleavedStep, StepPrimitive, StepWrapper

_WRAPPERS_DEFAULTS = {"scan_algorithm": "warp_scans"}
# What Python computes from int64s and bools just as NumPy does.
_IN_PYTHON = {
    **{name: f"{{}} {sign} {{}}" for name, sign in (("add", "+"), ("subtract", "-"), ("multiply", "*"))},
    **{name: f"{{}} {sign} {{}}" for name, sign in (("less", "<"), ("less_equal", "<="), ("equal", "=="))},
    **{name: f"{{}} {sign} {{}}" for name, sign in (("greater", ">"), ("greater_equal", ">="), ("not_equal", "!="))},
    "floor_divide": "{} // {}",
    "remainder": "{} % {}",
    "negative": "-{}",
    "minimum": "min({}, {})",
    "maximum": "max({}, {})",
    "where": "{1} if {0} else {2}",
}
_OF_BOOLS = {"logical_and": "{} and {}", "logical_or": "{} or {}", "logical_not": "not {}"}
_LONGEST_EXPRESSION = 48


class Window(NamedTuple):
    """The part of a tile that a block has at hand.

    Attributes:
        first: The place in the tile where it starts.
        valid: How many items the tile has from there on. It may be negative.
        granule: A count of slots that are all valid or all spare.
        sure: How many of each thread's first slots are valid.
        fits: Whether `valid` is sure to lie from 0 to the count of the block's slots.
        head: If the runs are skewed, how many items come before the first.
    """

    layout: Layout
    first: str
    valid: str
    granule: int = 1
    sure: int = 0
    fits: bool = False
    head: str | None = None

    @property
    def is_full(self) -> bool:
        return self.sure == self.layout.slots


class Slab(NamedTuple):
    """The last two parameters of a program whose arrays are in shared memory.

    Attributes:
        items: A local array with the thread's consecutive items of the first array, which stands for any load of that.
        storage: The scratch of its sort, which lies over the arrays of all the block's programs.
    """

    items: str
    storage: str


class Writer:
    """
    Attributes:
        names: The variable or the local array of each node that is at hand.
        unpacked: The local arrays that a wrapper has filled item by item. In others, narrow items share registers.
        homes: The buffers that hold long tiles which cannot be computed again.
        needs_all_warps: Whether the kernel must be launched with them, however short its tiles are.
        pass_start: Within a pass over long tiles, the variable that says where its window starts.
    """

    #: Writes the code that computes a node, and gives its name. The kernel's lowering sets it.
    compute: Callable[[Node], str]
    #: Writes statements that a step of the lowering has made up.
    write_statements: Callable[[Sequence[nodes.Statement]], None]

    def __init__(self, program: Program, team: Team, policy: Policy) -> None:
        self.program = program
        self.team = team
        self.knobs = dict(policy.knobs)
        self.probe = ProbePolicy({}, arch=policy.arch)
        self.layouts = Layouts(program, team, self.knobs)
        self.ranges = self.layouts.ranges
        self.source = Source(program.names.copy())
        self.barriers = Barriers(program.overlaps, self.ranges)
        self.buffers = Buffers(self.source, program, team, self.ranges)
        self.names: ChainMap[object, str] = ChainMap()
        self.unpacked: set[str] = set()
        self.homes: dict[Node, Line] = {}
        self.needs_all_warps = not team.is_elastic
        self.pass_start: str | None = None
        self.slab: Slab | None = None
        self._barrier: str | None = None

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.names = self.names.new_child()
        with self.source.block(header):
            yield
        self.names = self.names.parents

    @contextlib.contextmanager
    def loop(self, header: str, keeps_threads: Callable[[Line], bool] = lambda line: True) -> Iterator[None]:
        """`keeps_threads` is as for `Barriers.end_loop`."""
        barriers, start = self.barriers, len(self.source.lines)
        barriers.start_loop()
        with self.block(header):
            yield
            needs_one_before, needs_one_each_turn = barriers.end_loop(keeps_threads)
            if needs_one_each_turn:
                self.barrier(at=start + 1)
        if needs_one_before:
            self.barrier(at=start)

    def value(self, node: Node) -> str:
        """A scalar as a Python expression, or the local array that has a thread's items of a tile."""
        if node not in self.names:
            if node.length is None and (text := self._in_python(node)):
                if len(text) <= _LONGEST_EXPRESSION and not _is_long_division(node):
                    return text
                self.names[node] = self.source.assign("number" if node.dtype == INT64 else "holds", text)
            else:
                self.names[node] = self.compute(node)
        return self.names[node]

    def operand(self, node: Node) -> str:
        """`value`, in parentheses if it needs any."""
        text = self.value(node)
        is_whole = " " not in text or (
            text.startswith(("min(", "max(")) and isinstance(node, nodes.Apply) and node.function[3:] == "imum"
        )
        return text if is_whole and not text.startswith("-") else f"({text})"

    def _in_python(self, node: Node) -> str | None:
        match node:
            case nodes.Given():
                return node.text
            case nodes.ProgramId():
                return f"program_{node.axis}"
            case nodes.ChunkLength():
                return str(self.layouts.chunk)
            case nodes.Constant() if node.dtype in (INT64, nodes.BOOL):
                return str(node.value.item())
            case nodes.Constant() if is_plain(node.dtype):
                number = str(node.value.item()).replace("inf", "np.inf").replace("nan", "np.nan")
                return f"np.{node.dtype.name}({number})"
            case nodes.Apply(function="within"):
                return self.operand(node.operands[0])
            case nodes.Apply(function="cast") if node.dtype == INT64 and node.operands[0].dtype.kind in "iu":
                return f"np.int64({self.value(node.operands[0])})"
            case nodes.Apply(function="floor_divide", operands=(dividend, nodes.Constant(value=divisor))) if (
                node.dtype == INT64 and divisor > 0 and int(divisor).bit_count() == 1
            ):
                return f"{self.operand(dividend)} >> {int(divisor).bit_length() - 1}"
            case nodes.Apply(operands=(dividend, divisor)) if _is_long_division(node) and self._is_unsigned(node):
                # Python's rules for negative numbers would take several more instructions.
                sign = "//" if node.function == "floor_divide" else "%"
                return f"np.int64(np.uint64({self.value(dividend)}) {sign} np.uint64({self.value(divisor)}))"
            case nodes.Apply():
                kinds = {each.dtype for each in node.operands[node.function == "where" :]}
                forms = _IN_PYTHON if kinds == {INT64} else _OF_BOOLS if kinds == {nodes.BOOL} else {}
                # Only a divisor that is sure not to be zero is left to Python.
                is_safe = (
                    node.function not in ("floor_divide", "remainder")
                    or not forms
                    or self.ranges.of(node.operands[1]).low > 0
                )
                if node.function in forms and is_safe:
                    return forms[node.function].format(*map(self.operand, node.operands))
        return None

    def _is_unsigned(self, division: nodes.Apply) -> bool:
        dividend, divisor = map(self.ranges.of, division.operands)
        return division.dtype == INT64 and bool((dividend.low >= 0) & (divisor.low > 0))

    def new_tile(self, wanted_name: str, dtype: DType, length: Node) -> str:
        return self.source.local_array(wanted_name, dtype, self.layouts.of(length).all_slots)

    def window(self, length: Node | None) -> Window:
        """With no length, it has one item, which is the leading thread's."""
        if length is None:
            return Window(ONE_ITEM, "0", "1 - block_rank" if self.team.blocks > 1 else "1")
        layout = self.layouts.of(length)
        starts = [self.pass_start] if layout.is_long and self.pass_start else []
        if self.team.blocks > 1 and self.team.is_elastic:
            starts.append(f"block_rank * block_threads * {layout.slots}")
        elif self.team.blocks > 1:
            starts.append(f"block_rank * {self.team.threads * layout.slots}")
        count = " - ".join([self.operand(length), *starts]) if starts else self.value(length)
        first = " + ".join(starts) or "0"
        fits = not starts and not layout.is_cut and bool(self.ranges.of(length).low >= 0)
        if layout.anchor:
            return Window(layout, first, count, layout.run, 0, fits, self._head(layout.anchor, layout.run))
        granule = math.gcd(layout.run, self.ranges.divisor(length))
        return Window(layout, first, count, granule, self.layouts.sure_slots(length), fits)

    def _head(self, anchor: Line, run: int) -> str:
        """The variable that counts the line's items up to the first that is aligned for a run."""
        if (key := (anchor, run)) not in self.names:
            name, shift = anchor.memory.name, anchor.memory.dtype.itemsize.bit_length() - 1
            picks = [(axis, pick) for axis, pick in enumerate(anchor.picks) if pick]
            offsets = [f"{self.operand(pick)} * ({name}.strides[{axis}] >> {shift})" for axis, pick in picks]
            if self.ranges.divisor(anchor.start) < run:
                offsets.append(self.operand(anchor.start))
            self.names[key] = self.source.assign("head", f"-({' + '.join(offsets)}) & {run - 1}")
        return self.names[key]

    def array(self, line: Line) -> str:
        """All of the axis that a line runs along."""
        if line.memory.view is None:
            self.buffers.declare(line.memory)
        picks = [self.value(pick) if pick else ":" for pick in line.picks]
        while picks and picks[-1] == ":":
            picks.pop()
        return f"{line.memory.name}[{', '.join(picks)}]" if picks else line.memory.name

    def sliced(self, line: Line, first: str = "0") -> str:
        """A line whose step is 1, from some item on."""
        start, whole = self.value(line.start), f"{line.memory.name}.shape[{line.picks.index(None)}]"
        if (start, first, self.value(line.length)) == ("0", "0", whole):
            return self.array(line)
        stop = self.value(line.length) if start == "0" else f"{self.operand(line.start)} + {self.operand(line.length)}"
        skipped = " + ".join(each for each in (self.operand(line.start), first) if each != "0")
        return f"{self.array(line)}[{skipped}:{stop}]"

    def access(self, access: Access) -> None:
        """Note an access that the next line makes, after a barrier if it needs one."""
        if self.barriers.is_needed_before(access):
            self.barrier()
        self.barriers.pending.append(access)
        self.barriers.made.append(access)

    def barrier(self, *, at: int | None = None) -> None:
        """`at` is the number of a line to put it before."""
        if self._barrier is None:
            blocks = self.team.blocks
            body = "Cluster::sync();" if blocks > 1 else "sync();"
            call = CppCall((), cluster_alias(blocks), body, storage="cub::NullType", blocks_per_cluster=blocks)
            self._barrier = self.step("barrier", call, lambda _: None)
        self.source.add(f"{self._barrier}()", at=at)
        if at is None:
            self.barriers.pending = []

    def step(self, wanted_name: str, call: CppCall, in_numpy: Callable[..., Any]) -> str:
        team = self.team
        kind = InterleavedStep if team.is_interleaved else StepPrimitive
        primitive = kind(BOOL, call, in_numpy, lanes=team.threads if team.is_warp or team.is_interleaved else None)
        return self.source.refer_to(wanted_name, StepWrapper(primitive, self._shape(1), bounds_given=True))

    def _shape(self, slots: int) -> Policy:
        """For a wrapper that has no knobs of its own."""
        bound = self.knobs[MIN_BLOCKS.name]
        return Policy({THREADS.name: self.team.block_threads, ITEMS.name: slots, MIN_BLOCKS.name: bound})

    def policy(self, slots: int) -> Policy:
        """For wrappers whose threads have so many items each."""
        # The wrappers' own loads and stores have no staged algorithm.
        known = {name: value for name, value in self.knobs.items() if value not in STAGED}
        return replace(self.probe, knobs=_WRAPPERS_DEFAULTS | known | {ITEMS.name: slots}, _is_tile_given=True)

    def wrapper(self, factory: str, dtype: DType, slots: int, *, lanes: int | None = None, **options: Any) -> str:
        """Of the team's own scope, or for logical warps of so many `lanes`. A knob that is not chosen is looked up."""
        if self.team.is_interleaved:
            primitive = column_primitive(factory, dtype, options["op"], self.team.threads)
            return self.source.refer_to(f"column_{factory}", Wrapper(primitive, self._shape(slots), bounds_given=True))
        lanes = lanes or (self.team.threads if self.team.is_warp else None)
        if lanes:
            options["threads_per_warp"] = lanes
        if factory == "reduce":
            options |= self._reduction_options(lanes, is_named=isinstance(options["op"], str))
        elif factory.endswith("_scan") and lanes and 1 < lanes < WARP:
            options["converged"] = self.layouts.are_warps_converged
        options[MIN_BLOCKS.keyword] = self.knobs[MIN_BLOCKS.name]
        make = getattr(warp if lanes else block, factory)
        policy = self.policy(slots)
        if self.team.is_elastic and not lanes:
            policy = replace(policy, knobs={**policy.knobs, ELASTIC: True})
        made = make(dtype, self.team.block_threads, slots, policy=policy, **options)
        if not (lanes or self.probe.uses[-1].primitive.suits_elastic_block(made.policy.knobs)):
            self.needs_all_warps = True
        for knob in self.probe.uses[-1].free:
            self.knobs.setdefault(knob.name, made.policy.knobs[knob.name])
        return self.source.refer_to(f"{'warp' if lanes else 'block'}_{factory}", made)

    def _reduction_options(self, lanes: int | None, *, is_named: bool) -> dict[str, Any]:
        if lanes:
            return {"algorithm": BUTTERFLY, "converged": self.layouts.are_warps_converged}
        algorithm = self.knobs[REDUCE_ALGORITHM.name]
        is_possible = self.team.threads % 32 == 0 and (is_named or algorithm != "raking_commutative_only")
        cluster = {CLUSTER.keyword: self.team.blocks} if self.team.blocks > 1 else {}
        return {"algorithm": algorithm if is_possible else "warp_reductions", **cluster}

    def note_collective(self) -> None:
        """A block's collective ends with a barrier."""
        if not self.team.is_warp and self.team.blocks == 1:
            self.barriers.pending = []


def _is_long_division(node: Node) -> bool:
    """The compiler makes branches of one, and so does not see that two are the same."""
    is_division = isinstance(node, nodes.Apply) and node.function in ("floor_divide", "remainder")
    return is_division and not isinstance(node.inputs[-1], nodes.Constant)
