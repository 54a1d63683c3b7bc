"""A group-by: the total of the values of each distinct key. It takes arrays of any library that `cb.ops` does."""

from typing import Any

import numpy as np

import coopbench as cb


def sum_by_key(keys: Any, values: Any) -> tuple[Any, Any]:
    """The distinct keys in rising order, and their totals."""
    sorted_keys, sorted_values = cb.ops.sort(keys, values=values)
    distinct, offsets = cb.ops.runs(sorted_keys)
    return distinct, cb.ops.reduce(sorted_values, "+", offsets=offsets)


def main() -> None:
    rng = np.random.default_rng(0)
    customers = rng.zipf(1.5, 500).astype(np.int32)
    amounts = rng.random(500, np.float32)
    distinct, totals = sum_by_key(customers, amounts)

    expected, groups = np.unique(customers, return_inverse=True)
    np.testing.assert_array_equal(distinct, expected)
    np.testing.assert_allclose(totals, np.bincount(groups, amounts), rtol=1e-5)
    print("Matches NumPy")


if __name__ == "__main__":
    main()
