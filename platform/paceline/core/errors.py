"""The errors that users see. Each message names the cause and the way out."""


class PacelineError(Exception):
    """A study could not be completed."""

    exit_code = 1


class UsageError(PacelineError):
    """The request is wrong. Nothing was run."""

    exit_code = 2


class WorkloadError(PacelineError):
    """The user's workload failed, or showed no training steps."""


def check_count(name: str, value: object, least: int, most: int = 10**12) -> None:
    """Refuse an option that is given, and is not a whole number in this range. A bool is not one."""
    if value is None:
        return
    if type(value) is not int or not least <= value <= most:
        raise UsageError(f"{name} must be a whole number from {least} to {most:,}, not {value!r:.40}.")
