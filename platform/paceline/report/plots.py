"""Pictures of a result."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from paceline.outcome import Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Distinct for colour-blind readers too.
_COLOURS = ("#0072B2", "#56B4E9", "#D55E00", "#E69F00", "#009E73", "#CC79A7", "#000000")


def _figure(cache: Path) -> Figure:
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    # Matplotlib would otherwise put its font cache in the user's home folder.
    ours = "matplotlib" not in sys.modules and "MPLCONFIGDIR" not in os.environ
    if ours:
        os.environ["MPLCONFIGDIR"] = str(cache)
    try:
        from matplotlib.figure import Figure
    finally:
        if ours:
            del os.environ["MPLCONFIGDIR"]
    return Figure(figsize=(9, 5), dpi=120, layout="constrained")


def plot_retrainings(outcome: Outcome, path: Path) -> None:
    figure = _figure(path.parents[2] / "cache")
    axes = figure.subplots()
    for index, arm in enumerate(outcome.arms):
        colour = _COLOURS[index % len(_COLOURS)]
        curves = np.array([curve for curve in arm.curves if len(curve) == len(arm.curves[0])])
        numbers = np.arange(1, curves.shape[1] + 1)
        label = f"{arm.name}: {arm.shape}".replace("$", r"\$")
        axes.plot(numbers, np.median(curves, axis=0), color=colour, linewidth=1.8, label=label)
        axes.fill_between(numbers, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.12, linewidth=0)
    axes.set_title(f"{outcome.workload}: rate against retraining", loc="left", parse_math=False)
    axes.set_xlabel("retraining (bands span the repeats)")
    axes.set_ylabel("samples per second" if all(arm.rate for arm in outcome.arms) else "steps per second")
    axes.set_ylim(bottom=0)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path)
