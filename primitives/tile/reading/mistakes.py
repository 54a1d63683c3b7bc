"""The errors for what the tile language lacks, with what to write instead. Many are habits from Triton or PyTorch."""

import ast
from types import ModuleType
from typing import Any

import numpy as np

from .values import UnsupportedError, describe

_SLICE = "Slice the array, as in x[start:stop], since a tile may have any length."
_FOR_FUNCTIONS = {
    "any": "Use t.any().",
    "all": "Use t.all().",
    "sorted": "Use np.sort(t).",
    "enumerate": "Loop over range(len(t)).",
    "zip": "Loop over range(len(t)).",
    "isinstance": "Test `is None`, .dtype or .ndim, or pass a bool.",
    "append": "Keep a running result, or store each value in an array.",
    "bincount": "Use tile.bincount(t, bins), or for weights, tile.atomic_add(out, weights, at=t).",
    "histogram": "Turn the items into bin numbers, and use tile.bincount.",
    "average": "Use t.mean(), or (t * weights).sum() / weights.sum().",
    "nanmin": "Use np.fmin.reduce(t).",
    "nanmax": "Use np.fmax.reduce(t).",
    "nanmean": "Use np.nansum(t) / (t == t).sum().",
    "partition": "Use tile.topk or np.sort.",
    "argpartition": "Use tile.topk or np.argsort.",
    "unique": "Sort the tile, and keep its first item and t[1:][t[1:] != t[:-1]].",
    "take_along_axis": "Use t[tile.arange(len(t))[:, None], indices].",
    "linspace": "Scale tile.arange(n).",
}
_FOR_NAMES = {
    "to": "Use t.astype(dtype).",
    "float": "Use t.astype(np.float32).",
    "half": "Use t.astype(np.float16).",
    "numel": "Use t.size.",
    "dim": "Use t.ndim.",
    "stride": "Index the array, as in x[row], which follows its strides.",
    "strides": "Index the array, as in x[row], which follows its strides.",
    "clamp": "Use np.clip(t, low, high).",
    "fill": "Use t[:] = value.",
    "unsqueeze": "Use t[:, None].",
    "T": "Load a column as x[:, column].",
    "cdiv": "Use (a + b - 1) // b.",
    "rsqrt": "Use 1 / np.sqrt(t).",
    "sigmoid": "Use 1 / (1 + np.exp(-t)).",
    "softmax": "Use e / e.sum(), where e = np.exp(t - t.max()).",
    "erf": "Use np.vectorize(math.erf)(t).",
    "rand": "Hash a seed and each item's index, or pass random numbers as an array.",
    "associative_scan": "Use tile.scan.",
    "static_range": "Use range.",
}
_FOR_KEYWORDS = {
    "mask": _SLICE,
    "other": _SLICE,
    "dim": "Use axis=.",
    "keepdim": "Use keepdims=.",
    "keep_dims": "Use keepdims=.",
    "where": "Use np.where first.",
    "out": "Assign the result.",
    "descending": "Use tile.sort(t, descending=True).",
}
_FOR_SYNTAX: dict[type[ast.AST], str] = {
    ast.Try: "Test for the case instead.",
    ast.Match: "Use if and elif.",
    ast.Global: "Pass an array, and write to that.",
    ast.Nonlocal: "Return the value.",
    ast.Import: "Import it above the kernel.",
    ast.ImportFrom: "Import it above the kernel.",
    ast.For: "Use a flag in place of the loop's else.",
    ast.While: "Use a flag in place of the loop's else.",
    ast.Raise: 'Give it a message, as in raise ValueError("...").',
    ast.JoinedStr: "Pass each value apart, as in print('row', row).",
    ast.ListComp: "Compute with whole tiles, and select with t[mask].",
    ast.Dict: "Use a tuple.",
    ast.Set: "Use a tuple.",
}


def of_syntax(node: ast.stmt | ast.expr) -> Exception:
    what = "this statement" if isinstance(node, ast.stmt) else f"`{ast.unparse(node)}`"
    remedy = _FOR_SYNTAX.get(type(node), "Move it out of the kernel.")
    return UnsupportedError(f"{what} is not supported in a tile kernel. {remedy}")


def of_function(callee: Any, name: str, package: str) -> Exception:
    if hasattr(callee, "threads_per_block") or package == "coopbench":
        remedy = "Use the functions of tile, or call a wrapper within tile.per_thread."
    elif is_random(callee):
        remedy = _FOR_NAMES["rand"]
    elif package in ("numpy", "builtins") and name in _FOR_FUNCTIONS:
        remedy = _FOR_FUNCTIONS[name]
    else:
        remedy = "" if package == "numpy" else _in_numpy(name)
    remedy = remedy or "Build it from the operators, NumPy's ufuncs and the functions of tile."
    return UnsupportedError(f"{name} is not supported in a tile kernel. {remedy}")


def is_random(callee: Any) -> bool:
    owner = getattr(callee, "__self__", callee)
    return any("random" in (getattr(each, "__module__", None) or "") for each in (callee, type(owner)))


def of_keyword(function: str, keyword: str) -> Exception:
    remedy = _FOR_KEYWORDS.get(keyword, "Leave it out, and write out what it would do.")
    return TypeError(f"{function} takes no {keyword}= in a tile kernel. {remedy}")


def of_attribute(value: Any, name: str) -> Exception:
    if isinstance(value, ModuleType):
        remedy = _FOR_NAMES.get(name, "") if value is np else _in_numpy(name)
        return AttributeError(f"{value.__name__} has no {name}. {remedy}".rstrip())
    if isinstance(value, tuple):
        return AttributeError(f"a list or a tuple has no .{name} in a tile kernel. {_FOR_FUNCTIONS['append']}")
    fields = getattr(getattr(value, "dtype", None), "names", None) or ()
    remedy = f'Use t["{name}"].' if name in fields else _in_numpy(name)
    return AttributeError(f"{describe(value)} has no .{name} in a tile kernel. {remedy}".rstrip())


def _in_numpy(name: str) -> str:
    if name in _FOR_NAMES:
        return _FOR_NAMES[name]
    if name in ("load", "store", "program_id", "num_programs", "topk", "atomic_add"):
        return f"Use tile.{name}."
    return f"Use np.{name}." if name in vars(np) else ""
