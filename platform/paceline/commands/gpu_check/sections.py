"""What `gpu-check` found, for the terminal and for a bug tracker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from paceline import __version__
from paceline.core.serial import Json
from paceline.core.values import StrEnum
from paceline.report.sections import Appendix, Column, Headline, Report, Section, Table


class Mark(StrEnum):
    """How a check came out."""

    OK = "ok"
    FAILED = "FAILED"
    MEASURED = "measured"  # a figure with no target
    NO_FAULT = "no fault"  # on this card, the repaired training gains too little
    NOT_RUN = "not run"


@dataclass(frozen=True)
class GpuCheck:
    """The result of one check."""

    name: str
    mark: Mark
    measured: str
    details: str = ""  # the Markdown report of a diagnosis that went wrong

    @classmethod
    def judged(cls, name: str, passed: object, measured: object) -> "GpuCheck":
        return cls(name, Mark.OK if passed else Mark.FAILED, str(measured))

    def __str__(self) -> str:
        return f"{self.mark:10}{self.name}: {self.measured}"


def build_report(checks: Sequence[GpuCheck], environment: Json) -> Report:
    """Build the report. `environment` is that field of any training's result: the machine and the versions."""
    marks = Counter(check.mark for check in checks)
    counts = ", ".join(f"{count} {mark}" for mark, count in marks.items())
    rows = [[str(check.mark), check.name, " ".join(check.measured.split())] for check in checks]
    sections: list[Section] = [
        Headline(f"paceline gpu-check: {counts}", [_describe(environment)]),
        Table([Column(), Column("check"), Column("measured")], rows),
    ]
    sections += [Appendix(check.name, check.details) for check in checks if check.details]
    return Report("gpu-check", sections)


def _describe(environment: Json) -> str:
    gpus = [f"{gpu['name']} (driver {gpu['driver']})" for gpu in environment.get("gpus") or ()]
    versions = [f"{name} {version}" for name, version in (environment.get("versions") or {}).items()]
    parts = [*gpus, environment.get("cpu"), environment.get("system"), *versions, f"Paceline {__version__}"]
    return ", ".join(filter(None, parts))
