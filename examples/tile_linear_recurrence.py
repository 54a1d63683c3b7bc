"""The recurrence h[t] = a[t] * h[t - 1] + b[t] of state-space models such as Mamba, as a tile kernel.

Each step is an affine map, and maps compose, so a row of any length is one scan.
Run it with --tune to tune it for your GPU first.
"""

import sys

import numpy as np

from coopbench import tile


def then(first, second):
    return second[0] * first[0], second[0] * first[1] + second[1]


@tile.jit
def linear_recurrence(a, b, h):
    row = tile.program_id()
    _, states = tile.scan((tile.load(a[row]), tile.load(b[row])), then, initial=(1, 0))
    tile.store(h[row], states)


def main() -> None:
    is_tuning = "--tune" in sys.argv
    rng = np.random.default_rng(0)
    shape = (4096, 8192) if is_tuning else (2, 2500)
    a, b = 1 - rng.random(shape, np.float32) / 10, rng.standard_normal(shape, np.float32)
    h = np.empty_like(a)
    launch = linear_recurrence[len(a)]
    if is_tuning:
        launch.tune_on(a, b, h, effort="quick")
    launch(a, b, h)

    expected = b.astype(np.float64)
    for t in range(1, shape[1]):
        expected[:, t] += a[:, t] * expected[:, t - 1]
    np.testing.assert_allclose(h, expected, atol=1e-4)
    print(f"Matches NumPy, with {launch.policy(a, b, h).source} knobs")


if __name__ == "__main__":
    main()
