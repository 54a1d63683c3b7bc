"""Draws the README's chart from the shipped benchmark records: chart.py FILE"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import coopbench as cb

ROWS = {
    "Top 32 of 2,048": ("ops.topk", 2048),
    "Sort with indices, rows of 512": ("ops.argsort", 512),
    "Sort with indices, rows of 8,192": ("ops.argsort", 8192),
    "Sort with indices, rows of 2,048": ("ops.argsort", 2048),
    "Scan, rows of 2,048": ("ops.scan", 2048),
    "Softmax, rows of 32,768": ("ops.softmax", 32768),
    "Softmax, rows of 4,096": ("ops.softmax", 4096),
    "Scan, whole array": ("ops.scan", 1 << 26),
    "Sort with indices, whole array": ("ops.argsort", 1 << 26),
    "Sum, rows of 2,048": ("ops.reduce", 2048),
    "Softmax, rows of 1,024": ("ops.softmax", 1024),
    "Sum, whole array": ("ops.reduce", 1 << 26),
}
CARDS = {"NVIDIA H100 80GB HBM3": ("H100", "#8fb8de"), "NVIDIA H200": ("H200", "#1565a8")}


def main(path: str) -> None:
    trials = cb.load_results("shipped").query("dtype == 'float32' and code == 'ops'")
    times = trials.pivot_table("time_ms", ["gpu", "workload", "size"], "entrant", observed=True)
    speed_ups = times["PyTorch"] / times["coopbench"]
    plt.rcParams |= {"svg.hashsalt": "coopbench", "svg.fonttype": "none", "font.size": 9}
    figure, axes = plt.subplots(figsize=(7.5, 4.6), layout="constrained")
    for shift, (gpu, (label, colour)) in zip((-0.2, 0.2), CARDS.items(), strict=True):
        # What has not been measured on a card gets no bar.
        values = [speed_ups.get((gpu, *problem), np.nan) for problem in ROWS.values()]
        bars = axes.barh(np.arange(len(ROWS)) + shift, values, 0.4, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f×", padding=3, fontsize=8)
    axes.axvline(1, color="0.25", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(ROWS)), ROWS)
    axes.set(xlabel="Speed-up of cb.ops over PyTorch, 2^26 float32 items", ylim=(len(ROWS) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


if __name__ == "__main__":
    main(sys.argv[1])
