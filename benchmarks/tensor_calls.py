"""A call of `cb.ops` on a tensor, with its data and its peers."""

import functools
import math
from typing import Any, NamedTuple

import torch
from contests import OURS, Algorithm, Contest, Cub

import coopbench as cb


def patterned(pattern: str, shape: tuple[int, ...], dtype: Any) -> Any:
    """The patterns run along the last axis. Random integers cover their whole range."""
    if pattern == "random" and not dtype.is_floating_point:
        return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, device="cuda", dtype=dtype)
    noise = torch.randn(shape, device="cuda")
    columns = torch.arange(shape[-1], device="cuda").expand(shape)
    makers = {
        "random": lambda: noise,
        "periodic": lambda: columns % 128,
        "rising": lambda: columns,
        "falling": lambda: -columns,
        "equal": lambda: torch.ones_like(noise),
        "narrow": lambda: 1 + noise * 1e-6,
        "sine": lambda: torch.sin(columns / 300) + noise / 100,
        "square wave": lambda: columns % 256 < 64,
        "one large in four": lambda: noise + 100 * (columns % 4 == 0),
        "mostly NaN": lambda: noise.where(torch.rand_like(noise) < 0.1, torch.nan),
        "bytes": lambda: torch.randint(0, 256, shape, device="cuda"),
    }
    return makers[pattern]().to(dtype).contiguous()


class Call(NamedTuple):
    """The tensor is made with `shape`, and then permuted. `argsort` is a sort with indices."""

    operation: str
    dtype: str
    shape: tuple[int, ...]
    k: int = 0
    is_sorted: bool = True
    pattern: str = "random"
    axis: Any = -1
    permutation: tuple[int, ...] | None = None

    @property
    def algorithms(self) -> list[Algorithm]:
        return []

    def contest(self) -> Contest:
        entrants = {OURS: self._ours, "PyTorch": self._pytorch}
        entrants |= {cub.name: functools.partial(self._cub, cub) for cub in map(Cub, self.algorithms)}
        return Contest(entrants, [self._data()], self._of_topk if self.operation == "topk" else None)

    def _data(self) -> Any:
        x = patterned(self.pattern, self.shape, getattr(torch, self.dtype))
        x = x.permute(self.permutation) if self.permutation else x
        if self.operation == "scan" and self.dtype == "bfloat16":
            # PyTorch rounds each partial sum. Those of differences between small integers are all exact.
            x.copy_(torch.randint_like(x, 4).diff(dim=self.axis, prepend=torch.zeros_like(x.narrow(self.axis, 0, 1))))
        return x

    def _ours(self, x: Any) -> Any:
        match self.operation:
            case "topk":
                return cb.ops.topk(x, self.k, sorted=self.is_sorted, axis=self.axis)
            case "kth":
                return cb.ops.kth(x, x.shape[self.axis] // 2, axis=self.axis)
            case "sort" | "argsort":
                return cb.ops.sort(x, axis=self.axis, return_indices=self.operation == "argsort")
            case "softmax":
                return cb.ops.softmax(x, axis=self.axis)
        return getattr(cb.ops, self.operation)(x, axis=self.axis, dtype=x.dtype)

    def _pytorch(self, x: Any) -> Any:
        # It has faster kernels for one row if that is a 1-D tensor.
        x = x.squeeze(0) if self.axis == -1 else x
        match self.operation:
            case "topk":
                return x.topk(self.k, self.axis, sorted=self.is_sorted)
            case "kth":
                return x.kthvalue(x.shape[self.axis] // 2 + 1, self.axis)
            case "sort" | "argsort":
                keys_and_indices = x.sort(dim=self.axis, stable=True)
                return keys_and_indices if self.operation == "argsort" else keys_and_indices.values
            case "softmax":
                return x.softmax(self.axis)
        return (x.cumsum if self.operation == "scan" else x.sum)(self.axis, dtype=x.dtype)

    def _cub(self, cub: Cub, x: Any) -> Any:
        rows = math.prod(self.shape[:-1])
        out = x.new_empty(rows, self.k or self.shape[-1])
        indices = x.new_empty(rows, self.k, dtype=torch.int64)
        cub(x, rows, self.k, out=out, indices=indices)
        return (out, indices) if self.k else out

    def _of_topk(self, result: Any, x: Any) -> tuple[Any, Any]:
        """The keys, and a 1 for each index that is new and leads to its key. Peers may pick among equal keys."""
        keys, indices = (each if each.ndim == x.ndim else each[None] for each in result)
        leads = (taken := x.gather(self.axis, indices)).eq(keys) | (taken.isnan() & keys.isnan())
        in_order = indices.sort(self.axis).values
        is_new = in_order.diff(dim=self.axis, prepend=in_order.narrow(self.axis, 0, 1) - 1) > 0
        return keys if self.is_sorted else keys.sort(self.axis).values, (leads & is_new).long()
