"""Format numbers and their units for people to read."""

# Below each of these a number gets one more decimal, so that it keeps two or three significant digits.
_ONE_DECIMAL_BELOW = 10
_TWO_DECIMALS_BELOW = 2
# A time is shown in the next larger unit once it comes to two of them.
_SECONDS_FROM_MS = 2000
_MINUTES_FROM_SECONDS = 120
_HOURS_FROM_SECONDS = 7200
_MB = 2**20
_GB = 2**30


def number(value: float) -> str:
    if abs(value) >= _ONE_DECIMAL_BELOW:
        return f"{value:,.0f}"
    if abs(value) >= _TWO_DECIMALS_BELOW:
        return f"{value:.1f}"
    return f"{value:.2f}"


def ms(value: float) -> str:
    """Format a time that is given in milliseconds."""
    if value >= _SECONDS_FROM_MS:
        return f"{number(value / 1000)} s"
    return f"{number(value)} ms"


def duration(seconds: float) -> str:
    if seconds < _MINUTES_FROM_SECONDS:
        return f"{seconds:.0f} s"
    if seconds < _HOURS_FROM_SECONDS:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    """Format a number of bytes."""
    if count >= _GB:
        return f"{count / _GB:.1f} GB"
    return f"{count / _MB:,.0f} MB"
