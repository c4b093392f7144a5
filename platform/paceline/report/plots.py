"""Pictures of a result."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from paceline.report.outcome import Outcome
from paceline.study.arm import Arm

if TYPE_CHECKING:
    from matplotlib.axes import Axes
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


def plot(outcome: Outcome, path: Path) -> None:
    figure = _figure(path.parents[2] / "cache")
    axes = figure.subplots()
    arms = [arm for arm in outcome.arms if arm.runs]
    swept = len({arm.settings.get("batch_size") for arm in arms}) > 2 and all(arm.rate for arm in arms)
    draw = _retrainings if outcome.command == "retrain" else _batch_sizes if swept else _step_times
    axes.set_title(f"{outcome.workload}: {draw(axes, arms)}", loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path)


def _style(index: int, label: str) -> Mapping[str, Any]:
    dashes = ("-", "--", ":")[index // len(_COLOURS) % 3]
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": dashes, "label": label.replace("$", r"\$")}


def _logarithmic(axes: Axes) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.3, high * 1.3)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _retrainings(axes: Axes, arms: list[Arm]) -> str:
    for index, arm in enumerate(arms):
        style = _style(index, f"{arm.name}: {arm.shape}")
        curves = np.array(arm.whole_curves)
        numbers = np.arange(1, curves.shape[1] + 1)
        axes.plot(numbers, np.median(curves, axis=0), linewidth=1.8, **style)
        axes.fill_between(numbers, curves.min(axis=0), curves.max(axis=0), color=style["color"], alpha=0.12, lw=0)
    axes.set_xlabel("retraining (bands span the repeats)")
    axes.set_ylabel("samples per second" if all(arm.rate for arm in arms) else "steps per second")
    axes.set_ylim(bottom=0)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.yaxis.set_major_formatter("{x:,.0f}")
    return "rate against retraining"


def _step_times(axes: Axes, arms: list[Arm]) -> str:
    for index, arm in enumerate(arms):
        steps, times = arm.step_curve
        axes.plot(steps[1:], times[1:], linewidth=1.3, **_style(index, f"{arm.name}: {arm.shape}"))
    axes.set_xlabel("step")
    axes.set_ylabel("ms a step, in the typical run")
    _logarithmic(axes)
    return "step time"


def _batch_sizes(axes: Axes, arms: list[Arm]) -> str:
    groups: dict[str, list[tuple[float, float]]] = {}
    for arm in arms:
        name = ", ".join(part for part in arm.name.split(", ") if not part.startswith("batch_size="))
        groups.setdefault(name or "as it is", []).append((arm.batch_size or 0, arm.rate or 0))
    for index, (name, points) in enumerate(groups.items()):
        axes.plot(*zip(*sorted(points), strict=True), marker="o", linewidth=1.8, **_style(index, name))
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("batch size")
    axes.set_ylabel("samples per second")
    _logarithmic(axes)
    return "rate against batch size"
