"""The steps in which a thread computes, folds and checks its own items."""

import math

import numpy as np

from coopbench.primitives.build.codegen import assert_statement
from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile import operators
from coopbench.primitives.tile.graph import formulas, nodes
from coopbench.primitives.tile.graph.nodes import Node

from .cpp import literal
from .layouts import ONE_ITEM
from .source import as_carrier
from .steps import OwnValue, Simulated, Step
from .writer import Window, Writer


def compute_scalar(writer: Writer, node: Node) -> str:
    """The text of a call that gives it."""
    step = Step(writer, None)
    body = f"result = {as_carrier(step.expressions.name(node), node.dtype)};"
    return step.call("compute", body, lambda call: call.value(node), node.dtype)


def compute_tile(writer: Writer, node: Node, out: str) -> str:
    """Into a local array, which it may also read."""
    step = Step(writer, writer.window(node.length), node)
    item = step.expressions.name(node)
    body = step.for_each(f"{step.output(out, node.dtype)}[i] = {item};")
    if step.expressions.may_fail:
        body = f"{formulas.cpp_type(node.dtype)} found[slots.COUNT]{{}};\n{step.for_each(f'found[i] = {item};')}\n"
        body += "coopbench::copy(found, out);"
    writer.source.add(step.call("compute", body, lambda call: call.fill("out", np.array(call.items(node)))))
    return out


def compute_own(writer: Writer, node: Node, out: OwnValue) -> None:
    """In every thread, from scalars and its own values."""
    step = Step(writer, Window(ONE_ITEM, "0", str(writer.team.threads), sure=1, fits=True))
    body = step.for_each(f"{step.output(out.array, node.dtype)}[i] = {step.expressions.name(node)};")
    writer.source.add(step.call("compute", body, lambda call: call.fill("out", np.array(call.items(node)))))


def identity_of(op: str, dtype: DType) -> nodes.Constant:
    return nodes.Constant(operators.identity(op, dtype), dtype=dtype)


def combined(op: str, dtype: DType, first: str, second: str) -> str:
    """A named operator in C++. A sum of floats is rounded in any order anyway, so it may be fused with a product."""
    if op == "+" and dtype.kind == "f":
        return f"{first} + {second}"
    operand = Node(dtype=dtype)
    return formulas.in_cpp(nodes.Apply(operators.UFUNCS[op].__name__, (operand, operand), dtype=dtype), (first, second))


def fold(writer: Writer, tile: Node, op: str, out: str, *, width: int | None = None, goes_on: bool = False) -> None:
    """Fold each `width` of a thread's slots, or all of them, into one item of `out`, which it `goes_on` from or not."""
    window = writer.window(tile.length)
    step, dtype, width = Step(writer, window), tile.dtype, width or window.layout.all_slots
    is_product = isinstance(tile, nodes.Apply) and tile.function == "multiply" and tile not in writer.layouts.kept
    if op == "+" and dtype.kind == "f" and is_product and isinstance(tile, nodes.Apply):
        item = " * ".join(map(step.expressions.name, tile.operands))
    else:
        item = step.expressions.name(tile)
    count, identity = window.layout.all_slots // width, identity_of(op, dtype)
    total = f"{step.output(out, dtype, count)}[i / {width}]"
    start = "" if goes_on else f"#pragma unroll\nfor (int i = 0; i < {count}; ++i) out[i] = {literal(identity)};\n"
    # Slots that are all valid or all spare are folded first, and then kept or dropped together, with no branch.
    kind, together = formulas.cpp_type(dtype), window.granule if window.head else math.gcd(window.granule, width)
    each = f"""
        if (i % {together} == 0) part = {total};
        part = {combined(op, dtype, "part", item)};
        if (i % {together} == {together - 1} || i == slots.COUNT - 1) {{
            {total} = tile::where<{kind}>(slots.has(i), part, {total});
        }}
    """
    body = f"{start}{kind} part;\n{step.for_each(each)}"

    def in_numpy(call: Simulated) -> None:
        ufunc, totals = operators.UFUNCS[op], call.arguments["out"]
        slots = np.full(call.is_valid.shape, identity.value)
        slots[call.is_valid] = call.items(tile)
        found = ufunc.reduce(slots.reshape(len(slots), count, width), axis=2, dtype=dtype)
        totals[:] = ufunc(totals, found) if goes_on else found

    writer.source.add(step.call("fold", body, in_numpy))


def check(writer: Writer, condition: Node, message: str) -> None:
    step = Step(writer, writer.window(condition.length) if condition.length else None)
    each = step.for_each(f"holds &= {step.expressions.name(condition)};", only_valid=True)

    def in_numpy(call: Simulated) -> None:
        if not np.all(call.items(condition) if condition.length else call.value(condition)):
            raise ValueError(message)

    writer.source.add(step.call("check", f"bool holds = true;\n{each}\n{assert_statement('holds', message)}", in_numpy))


def check_at_most(writer: Writer, length: Node, limit: str, message: str) -> None:
    """Once for each length and limit."""
    if (key := (length, limit)) not in writer.names:
        writer.names[key] = message
        check(writer, nodes.Apply("less_equal", (length, nodes.Given(limit, dtype=nodes.INT64))), message)
