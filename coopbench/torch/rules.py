"""Finds each operation's rules for PyTorch."""

import functools
import importlib
import importlib.util

from coopbench.ops.core.operation import Operation
from coopbench.ops.core.torch_rules import TorchRules


@functools.cache
def rules_of(operation: Operation) -> TorchRules:
    folder, _, _ = operation.parse.__module__.rpartition(".")
    module = f"{folder}.torch_rules"
    rules: TorchRules = importlib.import_module(module).RULES if importlib.util.find_spec(module) else TorchRules()
    return rules
