"""Cross-entropy as an autograd function over two tile kernels. It runs eagerly and under torch.compile, on a GPU."""

from typing import Any

import numpy as np
import torch

from coopbench import tile

LOWEST = float(np.finfo(np.float32).min)  # Unlike -inf, it gives no NaN for a chunk of masked logits.


@tile.jit
def forward_rows(logits, target, loss, log_sums):
    row = tile.program_id()
    assert target[row] >= 0, "a target is negative."
    top, total = LOWEST, 0.0
    for part in tile.chunks(logits.shape[1]):
        t = tile.load(logits[row, part])
        higher = max(top, t.max())
        top, total = higher, total * np.exp(top - higher) + np.exp(t - higher).sum()
    log_sums[row] = log_sum = top + np.log(total)
    loss[row] = log_sum - logits[row, target[row]]


@tile.jit
def backward_rows(logits, target, log_sums, grad_loss, grad_logits):
    row = tile.program_id()
    for part in tile.chunks(logits.shape[1]):
        shares = np.exp(tile.load(logits[row, part]) - log_sums[row])
        is_target = part.start + tile.arange(len(shares)) == target[row]
        tile.store(grad_logits[row, part], (shares - is_target) * grad_loss[row])


class CrossEntropy(torch.autograd.Function):
    """The float32 loss of each row."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        loss = logits.new_empty(len(logits), dtype=torch.float32)
        log_sums = torch.empty_like(loss)
        forward_rows[len(logits)](logits, target, loss, log_sums)
        ctx.save_for_backward(logits, target, log_sums)
        return loss

    @staticmethod
    def backward(ctx: Any, grad_loss: torch.Tensor) -> tuple[torch.Tensor, None]:
        logits, target, log_sums = ctx.saved_tensors
        grad_logits = torch.empty_like(logits)
        backward_rows[len(logits)](logits, target, log_sums, grad_loss, grad_logits)
        return grad_logits, None


def mean_loss(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return CrossEntropy.apply(logits, target).mean()


def main() -> None:
    logits = torch.randn(64, 50_257, device="cuda", requires_grad=True)
    target = torch.randint(50_257, (64,), device="cuda")
    expected = torch.nn.functional.cross_entropy(logits, target)
    (expected_grad,) = torch.autograd.grad(expected, logits)
    for function in (mean_loss, torch.compile(mean_loss, fullgraph=True)):
        loss = function(logits, target)
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(torch.autograd.grad(loss, logits)[0], expected_grad, rtol=1e-4, atol=1e-10)
    print("Matches PyTorch")


if __name__ == "__main__":
    main()
