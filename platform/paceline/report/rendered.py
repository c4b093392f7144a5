"""A report with a method for each form that it can take."""

import os
from dataclasses import dataclass

from paceline.core.serial import Json
from paceline.report import plain
from paceline.report.render import markdown, terminal
from paceline.report.sections import Report


@dataclass(frozen=True)
class RenderedReport:
    """A report in every form. A command that has no study returns this. `str()` gives the terminal's text."""

    report: Report

    def __str__(self) -> str:
        return terminal.render(self.report)

    def to_markdown(self) -> str:
        return markdown.render(self.report)

    def to_html(self) -> str:
        from paceline.report.render import html  # Jinja is slow to import, and most reports need no page

        return html.render(self.report)

    def to_dict(self) -> Json:
        return plain.rounded({"schema": plain.SCHEMA, **self.report.fields})

    def save_json(self, path: str | os.PathLike[str]) -> None:
        plain.save(self.to_dict(), path, "Give --json another file.")
