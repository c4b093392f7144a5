"""Intervals, counts and lists, as people read them."""

import math
import re
from collections.abc import Mapping, Sequence

from paceline.core.units import number
from paceline.core.values import Interval

VISIBLE_SHARE = 0.005  # a smaller share would be shown as 0%
MAX_STATEMENT_WIDTH = 200  # characters: generated code can have endless lines
_ABSURD_BOUNDS_RATIO = 100  # two or three runs that disagree give bounds that mean nothing
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def is_absurd(interval: Interval) -> bool:
    """Whether the bounds are too far apart to be worth showing."""
    return interval.high > _ABSURD_BOUNDS_RATIO * interval.low


def span(interval: Interval, unit: str = "x") -> str:
    """Word an interval's bounds, such as "1.2-1.5x"."""
    if not is_absurd(interval):
        return f"{number(interval.low)}-{number(interval.high)}{unit}"
    if interval.low > 1:
        return f"over {number(interval.low)}{unit}"
    if interval.high < 1:
        return f"under {number(interval.high)}{unit}"
    return "undecided"


def ratio(interval: Interval, comparison: str = "") -> str:
    """Word a speedup, such as "1.3x (95%: 1.2-1.5)". `comparison`, such as "faster", follows the estimate."""
    estimate = f"{number(interval.value)}x {comparison}".rstrip()
    if math.isnan(interval.low):
        return f"{estimate} (one run of each)"
    bounds = span(interval, "")
    if bounds == "undecided":
        return f"{estimate} (undecided)"
    return f"{estimate} (95%: {bounds})"


def phase_name(phase: str) -> str:
    return "data wait" if phase == "data" else phase


def phase_shares(phases: Mapping[str, float | None], least_share: float = VISIBLE_SHARE) -> str:
    """Word the phases that take at least that share, such as "forward 40%, backward 60%"."""
    shown = {phase: share for phase, share in phases.items() if share and share >= least_share}
    return ", ".join(f"{phase_name(phase)} {share:.0%}" for phase, share in shown.items())


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}"


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural}"


def printable(text: str) -> str:
    """Blank out control characters. Source lines and file names can hold escape codes, which a terminal obeys."""
    return _CONTROL_CHARACTER.sub(" ", text)


def cut(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return text[: width - 3].rstrip() + "..."
