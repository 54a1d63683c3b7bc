"""PyTorch, called as its users call it."""

from typing import Any

import torch

from coopbench.benchmarking.entrants import Assignment, Entrant, Memory, UnsuitedError


def version() -> dict[str, str]:
    return {"torch": str(torch.__version__)}


def tensor(memory: Memory, ordinal: int) -> Any:
    raw = torch.as_tensor(memory, device=torch.device("cuda", ordinal))
    return raw.view(getattr(torch, memory.item.name)).view(memory.shape)


def entrants(assignment: Assignment) -> list[Entrant]:
    work = assignment.work
    ordinal = assignment.target.ordinal
    if isinstance(work.torch, str):
        raise UnsuitedError(work.torch)
    # PyTorch has faster kernels for one row if that is a 1-D tensor.
    run = assignment.bind(work.torch, x=tensor(assignment.x, ordinal).squeeze(0))

    def deliver(results: Any) -> None:
        for memory, result in zip(assignment.outputs, results, strict=True):
            tensor(memory, ordinal).copy_(result.reshape(memory.shape))

    return [Entrant("PyTorch", run, deliver, keeps_ties=work.torch_keeps_ties)]
