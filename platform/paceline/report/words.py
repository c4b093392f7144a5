"""Intervals and lists, as people read them."""

import math
import re
from collections.abc import Sequence

from paceline.core.units import number
from paceline.core.values import Interval

_ABSURD = 100


def is_absurd(interval: Interval) -> bool:
    """Two or three runs that disagree give bounds that mean nothing."""
    return interval.high > _ABSURD * interval.low


def span(interval: Interval, unit: str = "x") -> str:
    if not is_absurd(interval):
        return f"{number(interval.low)}-{number(interval.high)}{unit}"
    if interval.low > 1:
        return f"over {number(interval.low)}{unit}"
    return f"under {number(interval.high)}{unit}" if interval.high < 1 else "undecided"


def ratio(interval: Interval) -> str:
    if math.isnan(interval.low):
        return f"{number(interval.value)}x (one run of each)"
    bounds = span(interval, "")
    return f"{number(interval.value)}x ({'' if bounds == 'undecided' else '95%: '}{bounds})"


def phase_name(phase: str) -> str:
    return {"data": "data wait"}.get(phase, phase)


def listed(items: Sequence[str], joint: str = "and") -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {joint} {items[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def printable(text: str) -> str:
    """Source lines and file names can hold escape codes; they must not reach a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3].rstrip() + "..."
