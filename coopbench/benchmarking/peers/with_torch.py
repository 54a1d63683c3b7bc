"""PyTorch, called as its users call it."""

from collections.abc import Callable
from typing import Any

import torch

from coopbench.benchmarking.work import Entrant, Memory, UnsuitedError, Work


def version() -> dict[str, str]:
    return {"torch": str(torch.__version__)}


def tensor(memory: Memory, ordinal: int) -> Any:
    raw = torch.as_tensor(memory, device=torch.device("cuda", ordinal))
    return raw.view(getattr(torch, memory.item.name)).view(memory.shape)


def entrants(work: Work) -> list[Entrant]:
    if work.operation == "sort":
        raise UnsuitedError("torch.sort always makes indices, so it runs in ops.argsort")
    # It has faster kernels for one row if that is a 1-D tensor.
    x = tensor(work.x, work.target.ordinal).squeeze(0)
    calls: dict[str, Callable[[], Any]] = {
        "copy": lambda: [x.clone()],
        "reduce": lambda: [x.sum(-1, dtype=x.dtype)],
        "scan": lambda: [x.cumsum(-1, dtype=x.dtype)],
        "argsort": lambda: x.sort(stable=True),
        "topk": lambda: x.topk(work.k),
        "softmax": lambda: [x.softmax(-1)],
    }

    if work.operation not in calls:
        raise UnsuitedError(f"we know no call of it for {work.operation}")

    def deliver(results: Any) -> None:
        for memory, result in zip(work.outputs, results, strict=True):
            tensor(memory, work.target.ordinal).copy_(result.reshape(memory.shape))

    return [Entrant("PyTorch", calls[work.operation], deliver, keeps_ties=work.operation != "topk")]
