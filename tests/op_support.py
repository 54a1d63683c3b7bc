"""Data and policies for the tests of `cb.ops`."""

import dataclasses

import numpy as np
import patterns
from numba import cuda
from numba.cuda import config
from op_functions import function_on

from coopbench.ops import registry
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import find_target
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.space.policy_choice import choose_policy

AFFINE = np.dtype([("a", np.int32), ("b", np.int32)])
MID, LONG, SORTED = (100, 700, 150) if config.ENABLE_CUDASIM else (5000, 70_001, 70_001)


def fresh(name, choose=None):
    """An operation's function that has planned nothing yet, and takes its policies from `choose`."""
    return function_on(None, name, choose)


def with_knobs(**knobs):
    """A `choose` for `fresh` that changes these knobs, in each policy that has them."""

    def choose(*problem):
        policy = choose_policy(*problem)
        return dataclasses.replace(policy, knobs=policy.knobs | {n: knobs[n] for n in knobs.keys() & policy.knobs})

    return choose


def numbers(dtype, *shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def keys(dtype, *shape):
    """With many ties, and for floats both zeros, infinities, and NaNs of both signs."""
    x = np.random.default_rng(0).integers(-40, 40, shape).astype(dtype)
    if x.dtype.kind in "fV":
        for value, special in enumerate([-0.0, np.inf, -np.inf, np.nan, -np.nan], 1):
            x[x == value] = special
    return x


def in_order(x, descending):
    return np.array([patterns.in_order(row, descending) for row in x])


def viewed(x, axes):
    """An array equal to `x`, which lies in memory with its axes in that order, on the GPU if there is one."""
    stored = np.ascontiguousarray(x.transpose(axes))
    view = stored.transpose(np.argsort(axes))
    if config.ENABLE_CUDASIM:
        return view
    memory = cuda.to_device(stored)
    return type(memory)(view.shape, view.strides, x.dtype, gpu_data=memory.gpu_data)


def to_host(array):
    return array if isinstance(array, np.ndarray | np.generic) else array.copy_to_host()


def run_workload(name, dtype, items):
    """Launch a workload's kernel as the tuner would, and give each output beside its reference."""
    workload, item = registry.workloads()[name], parse_dtype(dtype)
    size = workload.sizes[0]
    policy = choose_policy(workload, item, size, find_target())
    case = Case(workload, item, size, items)
    arguments = case.arguments | {key: cuda.to_device(array.copy()) for key, array in case.arrays.items()}
    shared_bytes = workload.shared_bytes({}) if workload.shared_bytes else 0
    kernel = workload.kernel(item, size, policy)
    kernel[case.grid(policy.knobs), policy.knobs["threads_per_block"], 0, shared_bytes](*arguments.values())
    expected = {key: output.values for key, output in case.expected(policy.knobs).items()}
    return [(arguments[key].copy_to_host()[: len(values)], values) for key, values in expected.items()]


def then(first, second):
    """Composes two maps `x -> a * x + b`. It does not commute."""
    return second.a * first.a, second.a * first.b + second.b


def affine_maps(*shape):
    maps = np.zeros(shape, AFFINE)
    maps["a"] = numbers("int32", *shape) | 1
    maps["b"] = np.arange(maps.size).reshape(shape)
    return maps


def running_maps(maps, axis=0):
    """The scan by `then`, in steps that double."""
    running = np.moveaxis(maps, axis, 0).copy().view(np.recarray)
    for step in 1 << np.arange(len(running).bit_length()):
        running.a[step:], running.b[step:] = then(running[:-step], running[step:])
    return np.ascontiguousarray(np.moveaxis(running, 0, axis)).view(AFFINE)


def softmax_of(x, axis=0):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(np.float64) - x.astype(np.float64).max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)
