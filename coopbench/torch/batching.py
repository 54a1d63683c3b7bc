"""The rule for vmap: one call for the whole batch where the operation has an axis or offsets, and otherwise a loop."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops.core.operation import Operation
from coopbench.ops.core.torch_indexing import segment_bounds
from coopbench.ops.core.torch_rules import Arguments, rules_of, torch_dtype
from coopbench.primitives.runtime.calls import Call

from .arguments import specialized, tensor_names, tensor_on, with_tensors
from .shapes import describe_results

#: Makes a call, under whatever transforms lie outside this vmap.
Apply = Callable[[Operation, Arguments], Sequence[Tensor]]


def map_over_batch(
    apply: Apply, call: Call, tensors: Sequence[Tensor], batch_axes: Sequence[int | None], size: int
) -> list[Tensor]:
    """The results, with the batch as their first axis. `batch_axes` has None for a tensor that the samples share."""
    operation, arguments = with_tensors(call, tensors)
    arguments = specialized(operation, arguments)
    device = arguments["x"].device
    batched = {
        name: arguments[name].movedim(axis, 0)
        for name, axis in zip(tensor_names(call), batch_axes, strict=True)
        if axis is not None
    }
    # The call was described within the vmap, so its views have the shapes of one sample.
    one_sample = {name: call[name] for name in batched}
    expected = describe_results(operation, arguments | one_sample)
    if size == 0:
        return [torch.empty(0, *shape, dtype=torch_dtype(item), device=device) for item, shape in expected]

    rules = rules_of(operation)
    stackable = "x", "offsets", *rules.item_arrays, *rules.row_arrays
    if "axis" not in arguments or any(name not in stackable for name in batched):
        samples = [{name: tensor[index] for name, tensor in batched.items()} for index in range(size)]
        results_by_sample = [apply(operation, arguments | sample) for sample in samples]
        return [torch.stack(results) for results in zip(*results_by_sample, strict=True)]

    for name in stackable:
        if name not in batched and arguments.get(name) is not None:
            shared = tensor_on(device, arguments[name])
            batched[name] = shared.expand(size, *shared.shape)
    apply_once = _apply_to_joined_segments if "offsets" in batched else _apply_along_shifted_axis
    results = apply_once(apply, operation, arguments, batched)
    return [result.reshape(size, *shape) for result, (_, shape) in zip(results, expected, strict=True)]


def _apply_along_shifted_axis(
    apply: Apply, operation: Operation, arguments: dict[str, Any], batched: dict[str, Tensor]
) -> Sequence[Tensor]:
    x = batched["x"]
    axis = arguments["axis"]
    if axis is None or x.ndim == 1:
        # Each sample becomes one row.
        shape = x.shape[0], math.prod(x.shape[1:])
        item_arrays = "x", *rules_of(operation).item_arrays
        rows = {name: each.reshape(shape) for name, each in batched.items() if name in item_arrays}
        return apply(operation, arguments | batched | rows | {"axis": 1})
    shifted = tuple(map(_shifted, axis)) if isinstance(axis, tuple | list) else _shifted(axis)
    return apply(operation, arguments | batched | {"axis": shifted})


def _shifted(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def _apply_to_joined_segments(
    apply: Apply, operation: Operation, arguments: dict[str, Any], batched: dict[str, Tensor]
) -> Sequence[Tensor]:
    """The samples are laid end to end. Each one's items outside its offsets become two segments of their own."""
    size, length = batched["x"].shape
    bounds = segment_bounds(batched["offsets"], length)
    bounds = bounds + length * torch.arange(size, device=bounds.device)[:, None]
    joined = {name: each.flatten() for name, each in batched.items()}
    joined["offsets"] = torch.cat([bounds[:, :-1].flatten(), bounds[-1, -1:]])
    results = apply(operation, arguments | joined)
    if not rules_of(operation).has_results_by_segment:
        return results
    segments_per_sample = bounds.shape[1] - 1
    return [result.unflatten(0, (size, segments_per_sample))[:, 1:-1] for result in results]
