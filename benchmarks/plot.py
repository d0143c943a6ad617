"""Draws latency against percentile, for `replay.py --plot`."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

TICKS = {0.1: "10%", 0.5: "50%", 0.9: "90%", 0.99: "99%", 0.999: "99.9%"}


def plot_latencies(panels: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    """`panels[title][engine]` holds times in microseconds."""
    figure = Figure(figsize=(3.1 * len(panels), 3.2), layout="constrained")
    for axes, (title, engines) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name, times in engines.items():
            if times.size > 10:
                top = min(0.999, 1 - 1 / times.size)  # no further than the sample reaches
                shares = 1 / (1 + np.geomspace(9, 1 / top - 1, 80))
                width = 2.5 if name.startswith("handrail") else 1.3
                axes.plot(shares, np.quantile(times, shares), label=name, linewidth=width)
        axes.set(title=title, xscale="logit", yscale="log", xlabel="percentile", xlim=(0.1, 0.999))
        axes.set_xticks(list(TICKS), list(TICKS.values()))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("microseconds (lower is better)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "handrail"}):
        figure.savefig(path, dpi=150, metadata={"Date": None})
