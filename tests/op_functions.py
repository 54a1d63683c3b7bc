"""Operations that have planned nothing yet."""

from dataclasses import replace

from coopbench.ops import registry
from coopbench.tuning.space.policy_choice import choose_policy


def function_on(runtime, name, choose=choose_policy):
    """An operation's function on a runtime, or for None on the process's own. It takes its policies from `choose`."""
    return registry.new_caller(replace(registry.operations()[name], choose_policy=choose), runtime).function
