"""How other libraries take the softmax of rows."""

from typing import Any

from coopbench.ops.core.work import TritonStep, Work


def _in_cupy(x: Any, axis: int | None, wide: Any) -> list[Any]:
    from cupyx.scipy import special

    return [special.softmax(x.astype(wide, copy=False), axis).astype(x.dtype, copy=False)]


def _in_triton(tile: "Any") -> "Any":
    powers = (tile - tile.max(1, keep_dims=True)).exp()
    return powers / powers.sum(1, keep_dims=True)


WORK = Work(torch=lambda x: [x.softmax(-1)], cupy=_in_cupy, triton=TritonStep(_in_triton, padding="lowest"))
