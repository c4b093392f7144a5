"""Charts of a recording and of arms. Their series are thinned so that any run fits and no spike is lost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt
import pandas as pd

from paceline.analysis.verdict import Verdict
from paceline.probe.stream import PHASES
from paceline.report.sections import Chart, ChartStyle, Heading, Medium, Section, Series
from paceline.report.words import phase_name
from paceline.storage.arrays import Floats
from paceline.storage.recording.recording import Recording
from paceline.study.arm import Arm

# The most points of a series, which keep the page of a million steps under a few megabytes.
_MAX_STEP_POINTS = 40_000
_MAX_PHASE_POINTS = 4000
_MAX_HARDWARE_POINTS = 2000
_FEWEST_POINTS = 2  # for a line
_LOG_SCALE_SPIKE = 20  # times the median: on a linear scale, such a step flattens all others
_MAX_ARMS_ON_PAGE = 12  # more lines cannot be told apart
_FEWEST_SWEPT_SIZES = 3  # for a curve against the batch size
_BYTES_PER_MB = 2**20


@dataclass(frozen=True)
class _HardwareChart:
    title: str
    unit: str
    names: Mapping[str, str]  # of its series, by their column
    divisor: int = 1  # turns a column into that unit


_CPU_SERIES = {
    "cpu_cores": "used",
    "run_queue_cores": "waiting for a core",
    "steal_cores": "stolen by the host",
    "throttled_cores": "throttled",
}
_DISK_SERIES = {"disk_read_bytes_per_s": "read", "disk_write_bytes_per_s": "written"}
_HOST_CHARTS = (
    _HardwareChart("CPU", "cores", _CPU_SERIES),
    _HardwareChart("Memory", "MB", {"rss_bytes": "resident", "swap_bytes": "in swap"}, _BYTES_PER_MB),
    _HardwareChart("Disk", "MB/s", _DISK_SERIES, _BYTES_PER_MB),
    _HardwareChart("CPU clock", "MHz", {"cpu_mhz": "fastest core"}),
)


def points(values: npt.ArrayLike) -> list[float | None]:
    """Round values to four digits, which is all that a chart shows. What is not finite becomes None."""
    return [float(f"{value:.4g}") if np.isfinite(value) else None for value in np.asarray(values, float).tolist()]


def of_recording(recording: Recording, verdict: Verdict, title: str) -> list[Section]:
    """Chart a recording's steps and hardware under a heading. The charts share one axis: the step."""
    charts = [*_step_charts(recording.steps), *_hardware_charts(recording.hardware, verdict.steps)]
    if not charts:
        return []
    heading = Heading(title, "drag to zoom, double-click to go back", media=Medium.HTML)
    return [heading, *(replace(chart, onset=verdict.onset_step) for chart in charts)]


def of_one_run(recording: Recording, verdict: Verdict) -> list[Section]:
    """Chart the recording that stands for a study of several arms."""
    return of_recording(recording, verdict, f"One run: {recording.info.arm}")


def _against_step(title: str, unit: str, series: Sequence[Series], height_px: int) -> Chart:
    return Chart(title, series, unit=unit, x_label="step", group="recording", height_px=height_px)


def _bucket_starts(count: int, max_points: int) -> npt.NDArray[np.int_]:
    return np.linspace(0, count, min(count, max_points), endpoint=False).astype(int)


def _bucket_means(values: Floats, starts: npt.NDArray[np.int_]) -> list[float | None]:
    return points(np.add.reduceat(values, starts) / np.diff(starts, append=len(values)))


def _step_charts(steps: pd.DataFrame) -> list[Chart]:
    # The first step holds the script's start-up, and steps that Paceline altered are not the script's.
    steps = steps[~steps["altered"] & (steps.index > 0)]
    if len(steps) < _FEWEST_POINTS:
        return []
    return [_step_time_chart(steps), _phase_chart(steps)]


def _step_time_chart(steps: pd.DataFrame) -> Chart:
    step_ms = 1000 * steps["seconds"].to_numpy()
    starts = _bucket_starts(len(steps), _MAX_STEP_POINTS)
    series = Series("step time", steps.index[starts].tolist(), _bucket_means(step_ms, starts))
    if len(starts) < len(steps):
        low, high = np.minimum.reduceat(step_ms, starts), np.maximum.reduceat(step_ms, starts)
        series = replace(series, low=points(low), high=points(high))
    has_tall_spike = bool(step_ms.max() > _LOG_SCALE_SPIKE * np.median(step_ms))
    return replace(_against_step("Step time", "ms", [series], height_px=220), band=True, log_y=has_tall_spike)


def _phase_chart(steps: pd.DataFrame) -> Chart:
    starts = _bucket_starts(len(steps), _MAX_PHASE_POINTS)
    series = []
    for colour, phase in enumerate(PHASES):
        if steps[phase].sum() > 0:
            phase_ms = _bucket_means(1000 * steps[phase].to_numpy(), starts)
            series.append(Series(phase_name(phase), steps.index[starts].tolist(), phase_ms, colour=colour))
    return replace(_against_step("Phases", "ms a step", series, height_px=170), style=ChartStyle.STACKED)


def _hardware_charts(samples: pd.DataFrame, step_count: int) -> list[Chart]:
    samples = samples[(samples["step"] > 0) & (samples["step"] < step_count)]
    if len(samples) < _FEWEST_POINTS:
        return []
    buckets = np.arange(len(samples)) * min(len(samples), _MAX_HARDWARE_POINTS) // len(samples)
    samples = samples.groupby(buckets).mean()
    steps = samples["step"].round().tolist()
    charts = []
    for wanted in (*_HOST_CHARTS, *_gpu_charts(list(samples.columns))):
        negligible = wanted.divisor if wanted.divisor > 1 else 0  # of bytes, up to a megabyte
        series = [
            Series(name, steps, points(samples[column] / wanted.divisor))
            for column, name in wanted.names.items()
            if column in samples and samples[column].max() > negligible
        ]
        if series:
            charts.append(_against_step(wanted.title, wanted.unit, series, height_px=120))
    return charts


def _gpu_charts(columns: Sequence[str]) -> list[_HardwareChart]:
    return [
        _HardwareChart("GPU use", "%", _gpu_series(columns, "utilization_percent")),
        _HardwareChart("GPU memory", "MB", _gpu_series(columns, "memory_bytes"), _BYTES_PER_MB),
        _HardwareChart("GPU clock", "MHz", _gpu_series(columns, "clock_mhz")),
    ]


def _gpu_series(columns: Sequence[str], metric: str) -> dict[str, str]:
    """Name the columns of one metric, such as gpu_0_clock_mhz, after their GPU."""
    names = {}
    for column in columns:
        if column.startswith("gpu_"):
            _, index, own_metric = column.split("_", 2)
            if own_metric == metric:
                names[column] = f"GPU {index}"
    return names


def of_arms(arms: Sequence[Arm]) -> list[Chart]:
    """Chart the arms together. One of the charts is marked to be saved as a PNG file."""
    measured = [arm for arm in arms if arm.runs]
    if any(arm.curves for arm in measured):
        return [_rate_by_retraining(measured)]
    if not any(arm.step_curve for arm in measured):
        return []
    step_times = _step_time_by_arm(measured)
    on_page = replace(step_times, series=step_times.series[:_MAX_ARMS_ON_PAGE])
    batch_sizes = {arm.settings.get("batch_size") for arm in measured}
    if len(batch_sizes) >= _FEWEST_SWEPT_SIZES and all(arm.rate for arm in measured):
        return [on_page, _rate_by_batch_size(measured)]
    return [on_page, replace(step_times, media=Medium.IMAGE)]


def _legend(arm: Arm) -> str:
    return f"{arm.name}: {arm.shape}"


def _rate_by_retraining(arms: Sequence[Arm]) -> Chart:
    series = []
    for arm in arms:
        if arm.curves:
            curves = np.array(arm.whole_curves)
            retrainings = list(range(1, curves.shape[1] + 1))
            low, high = points(curves.min(axis=0)), points(curves.max(axis=0))
            series.append(Series(_legend(arm), retrainings, points(np.median(curves, axis=0)), low, high))
    return Chart(
        "Rate against retraining (bands span the repeats)",
        series,
        unit="samples/s" if all(arm.rate for arm in arms) else "steps/s",
        x_label="retraining",
        group="arms",
        band=True,
        height_px=260,
        media=Medium.HTML | Medium.IMAGE,
    )


def _step_time_by_arm(arms: Sequence[Arm]) -> Chart:
    series = []
    for arm in arms:
        if arm.step_curve:
            steps, step_ms = arm.step_curve
            series.append(Series(_legend(arm), steps[1:], points(step_ms[1:])))  # the first holds the start-up
    return Chart("Step time by arm", series, unit="ms", x_label="step", group="arms", log_y=True, height_px=240)


def _rate_by_batch_size(arms: Sequence[Arm]) -> Chart:
    sweeps: dict[str, list[tuple[float, float]]] = {}
    for arm in arms:
        other_settings = ", ".join(part for part in arm.name.split(", ") if not part.startswith("batch_size="))
        sweeps.setdefault(other_settings or "as it is", []).append((arm.batch_size or 0, arm.rate or 0))
    series = []
    for name, sweep in sweeps.items():
        batch_sizes, rates = zip(*sorted(sweep), strict=True)
        series.append(Series(name, batch_sizes, rates))
    return Chart(
        "Rate against batch size",
        series,
        unit="samples/s",
        x_label="batch size",
        group="arms",
        log_x=True,
        log_y=True,
        media=Medium.IMAGE,
    )
