"""As for argmax."""

from coopbench.ops.argmax.torch_rules import Rules

__all__ = ["Rules"]
