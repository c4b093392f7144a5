"""Render a report as one HTML page that needs no network and no other file."""

import math
from dataclasses import dataclass

import jinja2

from paceline.core.serial import Json
from paceline.core.values import Interval
from paceline.report.sections import Chart, ChartStyle, Intervals, Medium, Report, Section, Series
from paceline.report.words import ratio

# The scale of speedups spans at least this range, so that a small gain looks small.
_SCALE_LOW, _SCALE_HIGH = 0.8, 1.5
_SCALE_MARGIN = 0.1  # at each end, in natural logarithms
_MAX_BOUND_FACTOR = 10  # a bound further than this from its estimate runs off the scale instead of stretching it
_SMALLEST_SPEEDUP = 1e-9  # a bound of zero has no logarithm


def render(report: Report) -> str:
    sections = report.sections_for(Medium.HTML)
    charts = [section for section in sections if isinstance(section, Chart)]
    template = _environment().get_template("render/page.html")
    page = template.render(report=report, sections=sections, charts=[_chart_data(chart) for chart in charts]).lstrip()
    return page.encode(errors="replace").decode()  # a file name need not be valid UTF-8


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("paceline.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {"kind_of": _kind_of, "scale_for": _LogScale.covering, "ratio": ratio}
    return environment


def _kind_of(section: Section) -> str:
    return type(section).__name__


@dataclass(frozen=True)
class _LogScale:
    """Places speedups on one logarithmic axis."""

    log_low: float
    log_high: float

    @classmethod
    def covering(cls, section: Intervals) -> "_LogScale":
        speedups: list[Interval] = [speedup for _, speedup in section.speedups]
        lows = [max(speedup.value / _MAX_BOUND_FACTOR, speedup.low) for speedup in speedups]
        highs = [min(speedup.value * _MAX_BOUND_FACTOR, speedup.high) for speedup in speedups]
        low = max(_SMALLEST_SPEEDUP, min([_SCALE_LOW, *lows]))
        return cls(math.log(low) - _SCALE_MARGIN, math.log(max([_SCALE_HIGH, *highs])) + _SCALE_MARGIN)

    def percent(self, speedup: float) -> float:
        """Return its distance from the left end, as a percentage of the width."""
        position = (math.log(max(_SMALLEST_SPEEDUP, speedup)) - self.log_low) / (self.log_high - self.log_low)
        return round(100 * min(max(position, 0), 1), 2)


def _chart_data(chart: Chart) -> Json:
    """Describe a chart in the form that assets/charts.js reads."""
    return {
        "title": chart.title,
        "unit": chart.unit,
        "axis": chart.x_label,
        "group": chart.group,
        "series": [_series_data(series) for series in chart.series],
        "stacked": chart.style == ChartStyle.STACKED,
        "dots": chart.style == ChartStyle.DOTS,
        "band": chart.band,
        "log": chart.log_y,
        "onset": chart.onset,
        "height": chart.height_px,
    }


def _series_data(series: Series) -> Json:
    data: Json = {"name": series.name, "x": list(series.x), "y": list(series.y), "colour": series.colour}
    if series.low is not None and series.high is not None:
        data |= {"low": list(series.low), "high": list(series.high)}
    return data
