"""Arms and their speedups, as sections and as JSON."""

from collections.abc import Sequence

import numpy as np

from paceline.core import serial
from paceline.core.serial import Json
from paceline.core.units import ms, number
from paceline.core.values import Interval
from paceline.report.sections import Column, Heading, Intervals, Medium, Section, Table
from paceline.report.words import phase_shares, ratio
from paceline.study.arm import Arm

_TITLES = ("arm", "runs", "rate", "against the first", "", "shape", "time")
_LEAST_PHASE_SHARE = 0.05  # smaller phases would make the table too wide


def rate_of(arm: Arm) -> str:
    if arm.rate:
        return f"{number(arm.rate)} samples/s"
    if arm.step_ms:
        return f"{ms(arm.step_ms)} a step"
    return "-"


def shape_of(arm: Arm) -> str:
    if arm.shape is None:
        return "-"
    if arm.shape.changes and arm.slowdown:
        return f"{arm.shape} {number(arm.slowdown)}x"
    return arm.shape


def speedup_sections(speedups: Sequence[tuple[str, Interval]]) -> list[Section]:
    """Draw named speedups on the page."""
    if not speedups:
        return []
    heading = Heading("Speed against the baseline", "with 95% intervals; the line is no change", media=Medium.HTML)
    return [heading, Intervals(speedups)]


def sections(arms: Sequence[Arm], media: Medium) -> list[Section]:
    """Return the arms' speedups for the page, and their table for `media`."""
    if not arms:
        return []
    speedups = [(arm.name, arm.speedup) for arm in arms if arm.speedup and arm.speedup.low > 0]
    rows = [_cells(arm) for arm in arms]
    filled = [index for index in range(len(_TITLES)) if any(row[index] for row in rows)]
    columns = [Column(_TITLES[index]) for index in filled]
    table = Table(columns, [[row[index] for index in filled] for row in rows], media=media)
    return [*speedup_sections(speedups), Heading("Arms", media=Medium.HTML), table]


def _cells(arm: Arm) -> list[str]:
    runs = f"{arm.runs} (+{arm.failed} failed)" if arm.failed else str(arm.runs)
    against_first = ratio(arm.speedup) if arm.speedup else ""
    phases = phase_shares(arm.phases or {}, _LEAST_PHASE_SHARE)
    return [arm.name, runs, rate_of(arm), against_first, arm.answer or "", shape_of(arm), phases]


def fields(arm: Arm) -> Json:
    own = serial.fields_of(arm)
    del own["curves"], own["step_curve"]
    own["rate_by_retraining"] = None
    if arm.whole_curves and arm.rate:
        own["rate_by_retraining"] = np.median(arm.whole_curves, axis=0).tolist()
    return own
