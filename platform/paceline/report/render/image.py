"""Draw a `Chart` as a PNG file, with matplotlib. The page draws the same value with assets/charts.js."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from paceline.report.sections import Chart, ChartStyle, Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Distinct for colour-blind readers too. Once they run out, the dashes change.
_COLOURS = ("#0072B2", "#56B4E9", "#D55E00", "#E69F00", "#009E73", "#CC79A7", "#000000")
_DASHES = ("-", "--", ":")
_LOG_MARGIN = 1.3  # above and below the data, so that a flat line still has ticks around it


def save(chart: Chart, path: Path, *, subject: str, font_cache: Path) -> None:
    """Write the chart to `path`, with `subject` (such as the script's name) before its title."""
    figure = _new_figure(font_cache)
    axes = figure.subplots()
    base = np.zeros(1)
    for index, series in enumerate(chart.series):
        if chart.style == ChartStyle.STACKED:
            top = base + np.nan_to_num(_floats(series.y))
            axes.fill_between(series.x, base, top, color=_colour(series, index), label=_label(series), lw=0)
            base = top
        else:
            _draw_series(axes, chart, series, index)
    if chart.onset is not None:
        axes.axvline(chart.onset, color="grey", linewidth=1)
    axes.set_title(f"{subject}: {chart.title}", loc="left", parse_math=False)
    axes.set_xlabel(chart.x_label, parse_math=False)
    axes.set_ylabel(chart.unit, parse_math=False)
    _set_scales(axes, chart)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path)


def _new_figure(font_cache: Path) -> Figure:
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    # Matplotlib would otherwise put its font cache in the user's home folder.
    redirect_cache = "matplotlib" not in sys.modules and "MPLCONFIGDIR" not in os.environ
    if redirect_cache:
        os.environ["MPLCONFIGDIR"] = str(font_cache)
    try:
        from matplotlib.figure import Figure
    finally:
        if redirect_cache:
            del os.environ["MPLCONFIGDIR"]
    return Figure(figsize=(9, 5), dpi=120, layout="constrained")


def _floats(values: Sequence[float | None]) -> npt.NDArray[np.float64]:
    return np.array(values, dtype=float)  # None becomes NaN, which leaves a gap


def _colour(series: Series, index: int) -> str:
    if series.colour is not None:
        index = series.colour
    return _COLOURS[index % len(_COLOURS)]


def _label(series: Series) -> str:
    return series.name.replace("$", r"\$")  # a pair of them would be read as a formula


def _draw_series(axes: Axes, chart: Chart, series: Series, index: int) -> None:
    colour = _colour(series, index)
    dashes = _DASHES[index // len(_COLOURS) % len(_DASHES)]
    marker = "o" if chart.log_x else ""  # a sweep has only a few points
    if chart.style == ChartStyle.DOTS:
        dashes, marker = "none", "o"
    y = _floats(series.y)
    axes.plot(series.x, y, color=colour, linestyle=dashes, marker=marker, linewidth=1.6, label=_label(series))
    if chart.band and series.low is not None and series.high is not None:
        axes.fill_between(series.x, _floats(series.low), _floats(series.high), color=colour, alpha=0.12, lw=0)


def _set_scales(axes: Axes, chart: Chart) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    if chart.log_x:
        axes.set_xscale("log", base=2)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    if chart.log_y:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.set_ylim(low / _LOG_MARGIN, high * _LOG_MARGIN)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:,.10g}")
