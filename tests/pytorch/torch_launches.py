"""Runs tile kernels on CPU tensors, with `interpret` in place of the launch."""

import functools
from types import SimpleNamespace

import torch

from coopbench.primitives.runtime.arguments import leaves, map_leaves
from coopbench.primitives.runtime.arrays.torch_state import is_tracked
from coopbench.torch.launches.writes import written_tensors


def interpret_launches(patch, kernel):
    """`patch` is like `setattr`. Gives a list that gains the tensors of each launch."""
    launches = []

    def read(arguments, stream):
        assert not torch.compiler.is_dynamo_compiling()
        return [], [], 0

    def launch(grid, arguments, words, stream):
        if any(map(is_tracked, leaves(arguments))):
            raise ValueError("the tensor requires a gradient, or has no data.")
        tensors = [value for value in leaves(arguments) if isinstance(value, torch.Tensor)]
        launches.append(tensors)
        kernel[grid].interpret(*(map_leaves(on_host, argument) for argument in arguments))
        written = [tensors[number] for number in written_tensors(kernel, grid, arguments)]
        torch.autograd.graph.increment_version(written)

    def prepare(grid, *_):
        return SimpleNamespace(program=kernel._planner_now(), launch=functools.partial(launch, grid)), grid

    patch(kernel._caller, "_read", read)
    patch(kernel, "_prepare", prepare)
    kernel._launch_for.cache_clear()
    return launches


def on_host(value):
    return value.detach().numpy() if isinstance(value, torch.Tensor) else value
