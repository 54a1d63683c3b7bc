"""How long an operation stalls a loop whose rows grow, from an empty cache. Name `softmax`, `sort` or `topk`.

Prints the seconds of each stall, as JSON.
"""

import json
import subprocess
import sys
import tempfile
import time

import torch
from common import in_home

import coopbench as cb

OPERATIONS = "softmax", "sort", "topk"
ROWS, WIDEST, K = 8, 200_000, 50
STALL_SECONDS = 0.1
_CALLS_BETWEEN_CHECKS = 20


def _ours(operation, x):
    return cb.ops.topk(x, min(K, x.shape[1])) if operation == "topk" else getattr(cb.ops, operation)(x)


def _check(operation, x, found):
    if operation == "softmax":
        torch.testing.assert_close(found, x.softmax(1), rtol=1e-4, atol=0)
    elif operation == "sort":
        assert found.equal(x.sort().values)
    else:
        keys, indices = found
        assert keys.equal(x.topk(keys.shape[1]).values) and keys.equal(x.gather(1, indices))


def stalls(operation):
    """Takes every width up to 2,000, and from there on steps of a two-thousandth."""
    items, found, width, calls = torch.randn(ROWS * WIDEST, device="cuda"), [], 1, 0
    while width <= WIDEST:
        x = items[: ROWS * width].view(ROWS, width)
        start = time.perf_counter()
        result = _ours(operation, x)
        if has_stalled := (seconds := time.perf_counter() - start) > STALL_SECONDS:
            found.append(seconds)
        if has_stalled or calls % _CALLS_BETWEEN_CHECKS == 0:
            _check(operation, x, result)
        width, calls = width + 1 + width // 2000, calls + 1
    return found


def stalls_from_cold(operation):
    """In a new process, with no cache of ours or of the driver's."""
    with tempfile.TemporaryDirectory() as home:
        environment = in_home(home) | {"CUDA_CACHE_PATH": f"{home}/driver"}
        return json.loads(subprocess.check_output([sys.executable, __file__, operation], env=environment))


if __name__ == "__main__":
    print(json.dumps(stalls(sys.argv[1])))
