"""Makes torch.compile trace a function again if an input that a launch writes overlaps other inputs in a new way.

A compiled graph holds only for the overlaps of the call that was traced, and PyTorch itself checks no more than whether
two inputs are one object. It has no public way to add a guard, so this uses Dynamo's own.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .aliases import extent, share_storage

# For each graph that Dynamo is tracing, the fake tensors that its launches write, and those that they read.
_launched: weakref.WeakKeyDictionary[Any, tuple[list[Tensor], list[Tensor]]] = weakref.WeakKeyDictionary()


def guard_overlaps(written: Sequence[Tensor], read: Sequence[Tensor]) -> None:
    """For the fake tensors of a launch. It does nothing unless Dynamo is tracing."""
    if (trace := torch._guards.TracingContext.try_get()) is None:
        return
    from torch._dynamo import guards, source, symbolic_convert

    if (translator := getattr(symbolic_convert.tls, "current_tx", None)) is None:
        return
    if trace not in _launched:
        _launched[trace] = [], []
        # Dynamo calls this when it has traced the whole graph, and so knows all the inputs.
        add_guard = functools.partial(_add_guard, translator.output.tracked_fakes, *_launched[trace])
        guards.install_guard(source.GlobalStateSource().make_guard(add_guard))
    for known, added in zip(_launched[trace], (written, read), strict=True):
        known.extend(added)


def _add_guard(tracked: list[Any], written: list[Tensor], read: list[Tensor], builder: Any, guard: Any) -> None:
    from torch._dynamo.guards import _get_closure_vars

    scope = _get_closure_vars()
    inputs: dict[str, Tensor] = {}
    targets = set()
    for each in tracked:
        if not isinstance(each.fake, Tensor):
            continue
        # The Python that gets the input from the function's frame. Older releases have a method for it.
        name = each.source.name() if callable(each.source.name) else each.source.name
        real = eval(name, builder.scope, dict(scope))
        # Dynamo also tracks the base of each view, which is no input.
        if name in inputs or name.endswith("._base") or not _has_memory(real):
            continue
        if any(share_storage(each.fake, tensor) for tensor in written):
            targets.add(len(inputs))
        elif isinstance(real, torch.nn.Parameter) and not any(share_storage(each.fake, tensor) for tensor in read):
            continue  # A model's other weights are many, and would slow each call down.
        inputs[name] = real
    if not targets or len(inputs) < 2:
        return
    _refuse_hidden_overlaps(inputs, targets)
    traced = _shared_places(targets, list(inputs.values()))
    builder.add_python_lambda_leaf_guard_to_root(
        [f"overlaps_are_as_traced([{', '.join(inputs)}])"],
        ["the inputs overlap one that a tile kernel writes, and did not in the same way when they were traced"],
        closure_vars={**scope, "overlaps_are_as_traced": lambda tensors: _shared_places(targets, tensors) == traced},
    )


def _has_memory(value: Any) -> bool:
    is_plain = type(value) in (Tensor, torch.nn.Parameter) and not torch._C._functorch.is_functorch_wrapped_tensor(
        value
    )
    return is_plain and value.layout == torch.strided and not (value.is_meta or value.is_nested)


def _refuse_hidden_overlaps(inputs: dict[str, Tensor], targets: set[int]) -> None:
    for number, (name, tensor) in enumerate(inputs.items()):
        for other_name, other in inputs.items() if number in targets else ():
            if not share_storage(tensor, other) and _overlapping([tensor, other]):
                raise ValueError(
                    f"a tile kernel writes {name}, which overlaps {other_name} but has another storage, so PyTorch "
                    "cannot trace how. Pass views of one tensor, or a copy."
                )


def _shared_places(targets: set[int], tensors: Sequence[Tensor]) -> list[tuple[int, int, int]]:
    """What a graph takes for granted: which inputs lie where in the storages that have overlaps.

    Each has its number, that of the first input in its storage, and its offset. If no such storage is written, as is
    usual, the inputs may lie anywhere.
    """
    if not (overlapping := _overlapping(tensors)):
        return []
    storages = [tensor.untyped_storage()._cdata for tensor in tensors]
    shared = {storages[number] for number in overlapping}
    if shared.isdisjoint(storages[number] for number in targets):
        return []
    return [
        (number, storages.index(storage), int(tensors[number].storage_offset()))
        for number, storage in enumerate(storages)
        if storage in shared
    ]


def _overlapping(tensors: Sequence[Tensor]) -> set[int]:
    """The numbers of those whose range of addresses meets another's."""
    found: set[int] = set()
    furthest, reach = 0, 0
    for (low, high), number in sorted((extent(each), number) for number, each in enumerate(tensors) if each.numel()):
        if low < reach:
            found |= {furthest, number}
        if high > reach:
            furthest, reach = number, high
    return found
