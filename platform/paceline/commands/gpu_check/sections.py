"""What `gpu-check` found, for the terminal and for a bug tracker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from paceline import __version__
from paceline.core.values import StrEnum
from paceline.report import markdown
from paceline.report.result import Result


class Mark(StrEnum):
    OK = "ok"
    FAILED = "FAILED"
    MEASURED = "measured"  # a figure with no target
    NO_FAULT = "no fault"  # on this card its twin gains too little
    NOT_RUN = "not run"


@dataclass(frozen=True)
class GpuCheck:
    name: str
    mark: Mark
    measured: str
    details: str = ""  # Markdown


def line_of(check: GpuCheck) -> str:
    return f"{check.mark:10}{check.name}: {check.measured}"


def _environment(result: Result | None) -> str:
    known = result.environment if result else {}
    gpus = [f"{one['name']} (driver {one['driver']})" for one in known.get("gpus") or ()]
    versions = [f"{name} {version}" for name, version in (known.get("versions") or {}).items()]
    return ", ".join(filter(None, [*gpus, known.get("cpu"), known.get("system"), *versions, f"Paceline {__version__}"]))


def report_of(checks: Sequence[GpuCheck], result: Result | None) -> str:
    """`result` is any training's, for the machine and the versions."""
    counts = ", ".join(f"{count} {mark}" for mark, count in Counter(one.mark for one in checks).items())
    rows = [[str(one.mark), one.name, " ".join(one.measured.split())] for one in checks]
    lines = [f"**paceline gpu-check: {counts}**", "", markdown.text(_environment(result)), ""]
    lines += markdown.table([["", "check", "measured"], *rows])
    for one in (one for one in checks if one.details):
        lines += ["", f"<details><summary>{one.name}</summary>", "", one.details, "</details>"]
    return "\n".join([*lines, ""])
