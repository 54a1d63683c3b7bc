"""The routing of a mixture of experts: each token goes to its best k experts, and each expert gets a list of them.

On arrays that are on the GPU no step waits for it, so the whole routing can be captured in a CUDA graph.
"""

from typing import Any

import numpy as np

import coopbench as cb


def route(logits: Any, k: int) -> tuple[Any, Any, Any]:
    """From the router's logits, with a row for each token and a column for each expert, to `weights, order, offsets`.

    Choice `c` is that of token `c // k`, and has the weight `weights[c // k, c % k]`. Those that chose expert `e` are
    `order[offsets[e] : offsets[e + 1]]`.
    """
    best, experts = cb.ops.topk(logits, k)
    weights = cb.ops.softmax(best)
    order = cb.ops.argsort(experts.reshape(-1))
    # One bin more than there are experts gives the last expert's end.
    counts = cb.ops.bincount(experts, logits.shape[1] + 1)
    return weights, order, cb.ops.scan(counts, exclusive=True)


def main() -> None:
    logits = np.random.default_rng(0).standard_normal((40, 16), np.float32)
    weights, order, offsets = route(logits, k=2)

    experts = np.argsort(-logits, kind="stable")[:, :2]
    odds = np.exp(np.take_along_axis(logits, experts, axis=1))
    np.testing.assert_allclose(weights, odds / odds.sum(axis=1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(order, np.argsort(experts, axis=None, kind="stable"))
    np.testing.assert_array_equal(offsets, np.searchsorted(np.sort(experts, axis=None), np.arange(17)))
    print("Matches NumPy")


if __name__ == "__main__":
    main()
