"""Indices need no gradient."""

from coopbench.ops.core.torch_rules import TorchRules


class Rules(TorchRules):
    has_results_by_segment = True
