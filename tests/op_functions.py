"""Operations that have planned nothing yet."""

from dataclasses import replace

from coopbench.ops import registry


def function_on(runtime, name, choose=None):
    """An operation's function on a runtime, or for None on the process's own. It takes its policies from `choose`."""
    return registry.new_caller(replace(registry.operations()[name], choose_policy=choose), runtime).function
