"""Computes pure nodes and item functions in NumPy, for the simulator."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import formulas, nodes
from .nodes import ItemFunction, Node


def evaluate(node: Node, known: dict[Node, Any]) -> Any:
    """`known` has the values of all that is not computed, and gains the rest."""
    if node not in known:
        if isinstance(node, nodes.Constant):
            return np.asarray(node.value)
        assert isinstance(node, nodes.Apply)
        if node.function == "within":
            return evaluate(node.operands[0], known)
        operands = [evaluate(each, known) for each in node.operands]
        known[node] = _call_on_each(node, operands) if node.function == "call" else formulas.in_numpy(node, operands)
    return known[node]


def _call_on_each(node: nodes.Apply, operands: Sequence[Any]) -> Any:
    arrays = np.broadcast_arrays(*operands)
    results = np.zeros(arrays[0].shape, node.dtype)
    for index in np.ndindex(results.shape):
        results[index] = call(node.detail, *(each[index] for each in arrays))
    return results


def call(function: ItemFunction, *arguments: Any) -> Any:
    variables = {parameter: np.asarray(value) for parameter, value in zip(function.parameters, arguments, strict=True)}
    for statement in nodes.all_statements(function.body):
        if isinstance(statement, nodes.Assign):
            variables[statement.variable] = np.zeros((), statement.variable.dtype)
    _run(function.body, variables)
    return evaluate(function.result, variables)[()]


def _run(block: Sequence[nodes.Statement], variables: dict[Node, Any]) -> str | None:
    """Gives the keyword of a jump that ends the block."""

    def value(node: Node) -> Any:
        return evaluate(node, dict(variables))

    for statement in block:
        match statement:
            case nodes.Assign():
                variables[statement.variable] = value(statement.value)
            case nodes.Check() if not value(statement.condition):
                raise ValueError(statement.message)
            case nodes.Jump():
                return statement.keyword
            case nodes.If():
                if jump := _run(statement.body if value(statement.condition) else statement.orelse, variables):
                    return jump
            case nodes.Loop(index=index):
                turns = range(*map(value, (index.start, index.stop, index.step))) if index else itertools.count()
                for turn in turns:
                    if index:
                        variables[index] = np.asarray(turn)
                    if _run(statement.body, variables) == "break":
                        break
    return None
