"""What a time of the selection is for, and how other libraries select."""

from typing import Any

from coopbench.ops.core.work import TritonStep, Work, describe_rows
from coopbench.ops.sort.work import keys_and_indices


def _in_cupy(x: Any, k: int, wide: Any) -> list[Any]:
    """CuPy's argpartition sorts the whole row too."""
    reversed_keys = -x if wide.kind == "f" else ~x
    return keys_and_indices(x, reversed_keys.argsort()[..., :k])


WORK = Work(
    describe=lambda x, keys: describe_rows(x, f"k = {keys.shape[1]:,}"),
    torch=lambda x, k: x.topk(k),
    torch_keeps_ties=False,
    cupy=_in_cupy,
    triton=TritonStep(None, padding="lowest"),
)
