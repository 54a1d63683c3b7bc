"""Holds `cb.ops` to its targets at shapes that programs bring. Needs a GPU, PyTorch, nvcc and CUB 3.6.

The targets are for an H100.
"""

from collections.abc import Iterator, Mapping

from contests import OURS, Algorithm, Times, main, newer_cub
from tensor_calls import Call

ITEMS = 1 << 26
WIDEST_BATCHED_ROW = 1 << 21
#: For each count of rows, width and k: the best time in µs of FlashInfer 0.7.8, DeepSelect, CUB 3.5 and 3.6 and
#: PyTorch on an H100, sorted and unsorted. The first two take many minutes to build, and are not timed here.
QUOTED_TOPKS = {
    (1, 128_256, 50): (24, 13),
    (256, 128_256, 50): (67, 67),
    (1, 131_072, 2048): (59, 17),
    (64, 32_768, 2048): (38, 22),
    (64, 131_072, 2048): (61, 61),
    (1024, 65_536, 2048): (354, 354),
    (256, 32_768, 256): (36, 36),
    (1024, 10_000, 100): (90, 79),
    (4096, 256, 8): (59, 59),
    (32_768, 2048, 32): (1378, 1378),
    (1, 1 << 24, 1000): (355, 79),
    (1, 1 << 24, 100_000): (390, 144),
}
QUOTED_WHOLE_SORT = 1413
PATTERNS = (
    "periodic",
    "rising",
    "falling",
    "equal",
    "narrow",
    "sine",
    "square wave",
    "one large in four",
    "mostly NaN",
)


class BesideCub(Call):
    @property
    def algorithms(self) -> list[Algorithm]:
        """DeviceTopK takes one row, and does not sort."""
        rows, width = self.shape
        if self.operation != "topk":
            return [newer_cub("DeviceRadixSort") if self.operation == "sort" else newer_cub("DeviceScan", "REPEATABLE")]
        found = [newer_cub("DeviceTopK")] if rows == 1 and not self.is_sorted else []
        if width <= WIDEST_BATCHED_ROW:
            order = "sorted" if self.is_sorted else "unsorted"
            found.append(newer_cub("DeviceBatchedTopK", f"WIDTH={width}", f"K={self.k}", f"ORDER={order}"))
        return found


TOPKS = [
    BesideCub("topk", "float32", (rows, width), k, order) for rows, width, k in QUOTED_TOPKS for order in (True, False)
]
PATTERNED = [Call(*call) for call in TOPKS[::2]]
PATTERNED += [Call("topk", "float32", (2048, 16_384), 50), Call("topk", "bfloat16", (64, 128_256), 50)]
#: Calls whose k is the last that some kernel takes.
K_LIMITS = [Call("topk", "float32", (1024, 65_536), k) for k in (64, 2048, 4096)]
K_LIMITS += [Call("topk", "float32", (8192, 2048), 64), Call("topk", "float32", (8, 65_536), 2048)]
#: With the most µs that each may take.
ROW_SORTS = {
    Call("sort", "float32", (ITEMS // 512, 512)): 330,
    Call("sort", "float32", (ITEMS // 2048, 2048)): 400,
    Call("argsort", "bfloat16", (ITEMS // 512, 512)): 350,
    Call("argsort", "float32", (ITEMS // 2048, 2048)): 700,
}
ONE_ROW_SORTS = [Call("argsort", "float32", (1, width)) for width in (32_768, 65_536, 128_256, 131_072)]
ONE_ROW_SORTS.append(Call("argsort", "int64", (1, 32_768), pattern="bytes"))
SOFTMAXES = [
    Call("softmax", dtype, shape) for dtype in ("float32", "bfloat16") for shape in ((8192, 50_257), (4096, 128_256))
]
WHOLE_SORT = BesideCub("sort", "float32", (1, ITEMS))
WHOLE_SCAN = BesideCub("scan", "float32", (1, ITEMS))
# Equal calls share one entry among the times, so the one that has the most peers comes last.
BENCHMARKS = {
    "topk_patterns": [call._replace(pattern=pattern) for call in PATTERNED for pattern in ("random", *PATTERNS)],
    "topk_limits": [call._replace(k=call.k + more) for call in K_LIMITS for more in (0, 1)],
    "real_topk": TOPKS,
    "real_shapes": [*ROW_SORTS, WHOLE_SORT, *ONE_ROW_SORTS, *SOFTMAXES, WHOLE_SCAN],
}


def targets(times: Mapping[Call, Times]) -> Iterator[tuple[str, bool]]:
    for call in TOPKS:
        quoted = QUOTED_TOPKS[*call.shape, call.k][0 if call.is_sorted else 1]
        speed_up = min(times[call].speed_up("PyTorch", "CUB"), quoted / times[call][OURS])
        yield f"{call}: 0.95 of the best peer's speed", speed_up >= 0.95
    for call in BENCHMARKS["topk_patterns"]:
        on_random = times[call._replace(pattern="random")][OURS]
        yield f"{call}: 3 times its time on random data", times[call][OURS] <= 3 * on_random
    for call in K_LIMITS:
        ratio = times[call._replace(k=call.k + 1)][OURS] / times[call][OURS]
        yield f"{call}: within twice its time for one more", 0.5 < ratio < 2
    for call, most in (ROW_SORTS | {WHOLE_SORT: QUOTED_WHOLE_SORT}).items():
        yield f"{call}: {most} µs", times[call][OURS] <= most
    for call in SOFTMAXES:
        yield f"{call}: 0.85 of memcpy", times[call].ceiling_share >= 0.85
    against = [(call, "PyTorch", 1.2) for call in ONE_ROW_SORTS] + [(WHOLE_SORT, "CUB", 1), (WHOLE_SCAN, "CUB", 1.15)]
    for call, peer, least in against:
        yield f"{call}: {least} times {peer}'s speed", times[call].speed_up(peer) >= least


if __name__ == "__main__":
    main(BENCHMARKS, targets)
