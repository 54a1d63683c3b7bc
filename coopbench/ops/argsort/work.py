"""How other libraries sort rows and give the indices."""

from coopbench.ops.core.work import TritonStep, Work
from coopbench.ops.sort.work import WORK as SORT
from coopbench.ops.sort.work import keys_and_indices

WORK = Work(
    cub=SORT.cub,
    torch=lambda x: x.sort(stable=True),
    cupy=lambda x: keys_and_indices(x, x.argsort()),
    triton=TritonStep(None, padding="highest"),
)
