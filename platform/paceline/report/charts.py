"""The numbers behind the page's charts, thinned so that any run fits and no spike is lost."""

from typing import Any

import numpy as np
import pandas as pd

from paceline.analysis.arrays import Floats
from paceline.core.serial import Json
from paceline.probe.stream import PHASES
from paceline.report.outcome import Outcome
from paceline.report.words import phase_name

_STEP_POINTS, _PHASE_POINTS, _HARDWARE_POINTS = 40_000, 4000, 2000
# A chart's title and unit, what divides the column to give that unit, and its series by column.
_HARDWARE = (
    (
        "CPU",
        "cores",
        1,
        {
            "cpu_cores": "used",
            "run_queue_cores": "waiting for a core",
            "steal_cores": "stolen by the host",
            "throttled_cores": "throttled",
        },
    ),
    ("Memory", "MB", 2**20, {"rss_bytes": "resident", "swap_bytes": "in swap"}),
    ("Disk", "MB/s", 2**20, {"disk_read_bytes_per_s": "read", "disk_write_bytes_per_s": "written"}),
    ("CPU clock", "MHz", 1, {"cpu_mhz": "fastest core"}),
)
_GPU = (
    ("utilization_percent", "use", "%", 1),
    ("memory_bytes", "memory", "MB", 2**20),
    ("clock_mhz", "clock", "MHz", 1),
)


def _numbers(values: Any) -> list[float | None]:
    return [float(f"{value:.4g}") if np.isfinite(value) else None for value in np.asarray(values, float).tolist()]


def _starts(count: int, most: int) -> Any:
    return np.linspace(0, count, min(count, most), endpoint=False).astype(int)


def _means(values: Floats, starts: Any) -> list[float | None]:
    return _numbers(np.add.reduceat(values, starts) / np.diff(starts, append=len(values)))


def _step_charts(steps: pd.DataFrame) -> list[Json]:
    # The first step holds the script's start-up, and steps that Paceline altered are not the script's.
    steps = steps[~steps["altered"] & (steps.index > 0)]
    if len(steps) < 2:
        return []
    times, starts = 1000 * steps["seconds"].to_numpy(), _starts(len(steps), _STEP_POINTS)
    series = {"name": "step time", "x": steps.index[starts].tolist(), "y": _means(times, starts)}
    if len(starts) < len(steps):
        series |= {
            "high": _numbers(np.maximum.reduceat(times, starts)),
            "low": _numbers(np.minimum.reduceat(times, starts)),
        }
    starts = _starts(len(steps), _PHASE_POINTS)
    phases = [
        {
            "name": phase_name(phase),
            "colour": colour,
            "x": steps.index[starts].tolist(),
            "y": _means(1000 * steps[phase].to_numpy(), starts),
        }
        for colour, phase in enumerate(PHASES)
        if steps[phase].sum() > 0
    ]
    wide = times.max() > 20 * np.median(times)
    return [
        {"title": "Step time", "unit": "ms", "series": [series], "band": True, "log": bool(wide), "height": 220},
        {"title": "Phases", "unit": "ms a step", "series": phases, "stacked": True, "height": 170},
    ]


def _hardware_charts(table: pd.DataFrame, steps: int) -> list[Json]:
    table = table[(table["step"] > 0) & (table["step"] < steps)]
    if len(table) < 2:
        return []
    table = table.groupby(np.arange(len(table)) * min(len(table), _HARDWARE_POINTS) // len(table)).mean()
    gpus = [
        (
            f"GPU {title}",
            unit,
            scale,
            {
                name: f"GPU {name.split('_')[1]}"
                for name in table
                if name.startswith("gpu_") and name.split("_", 2)[2] == ending
            },
        )
        for ending, title, unit, scale in _GPU
    ]
    charts = []
    for title, unit, scale, columns in (*_HARDWARE, *gpus):
        series = [
            {"name": name, "x": table["step"].round().tolist(), "y": _numbers(table[column] / scale)}
            for column, name in columns.items()
            if column in table and table[column].max() > (scale if scale > 1 else 0)
        ]
        charts += [{"title": title, "unit": unit, "series": series, "height": 120}] if series else []
    return charts


def of_recording(outcome: Outcome) -> list[Json]:
    """They share one axis: the step."""
    steps = outcome.recording.steps
    charts = _step_charts(steps) + _hardware_charts(outcome.recording.hardware, outcome.verdict.steps)
    onset = outcome.verdict.onset_step
    return [chart | {"axis": "step", "group": "recording", "onset": onset} for chart in charts]


def of_arms(outcome: Outcome) -> list[Json]:
    rates = []
    for arm in outcome.arms:
        if whole := arm.whole_curves:
            rates.append(
                {"name": arm.name, "x": list(range(1, len(whole[0]) + 1)), "y": _numbers(np.median(whole, axis=0))}
            )
    if rates:
        unit = "samples/s" if all(arm.rate for arm in outcome.arms) else "steps/s"
        return [{"title": "Rate", "unit": unit, "axis": "retraining", "series": rates, "group": "arms", "height": 260}]
    times = [
        {"name": a.name, "x": a.step_curve[0][1:], "y": _numbers(a.step_curve[1][1:])}
        for a in outcome.arms[:12]
        if a.step_curve
    ]
    chart = {"title": "Step time by arm", "unit": "ms", "axis": "step", "group": "arms", "log": True, "height": 240}
    return [chart | {"series": times}] if times else []


def of_trials(outcome: Outcome) -> list[Json]:
    trials = [trial for trial in (outcome.tuning.trials if outcome.tuning else ()) if trial.speedup]
    series = [
        {
            "name": state,
            "colour": colour,
            "x": [one.number for one in some],
            "y": _numbers([one.speedup for one in some]),
        }
        for state, colour in (("complete", 0), ("infeasible", 1), ("pruned", 5))
        if (some := [trial for trial in trials if trial.state == state])
    ]
    chart = {"title": "Each trial against the script as it is", "unit": "x", "axis": "trial", "group": "trials"}
    return [chart | {"series": series, "dots": True, "height": 180}] if len(trials) > 1 else []
