"""How other libraries select the best items of rows."""

from typing import Any

from coopbench.ops.core.work import TritonStep, Work
from coopbench.ops.sort.work import keys_and_indices


def _in_cupy(x: Any, k: int, wide: Any) -> list[Any]:
    """CuPy's argpartition sorts the whole row too."""
    reversed_keys = -x if wide.kind == "f" else ~x
    return keys_and_indices(x, reversed_keys.argsort()[..., :k])


WORK = Work(
    torch=lambda x, k: x.topk(k),
    torch_keeps_ties=False,
    cupy=_in_cupy,
    triton=TritonStep(None, padding="lowest"),
)
