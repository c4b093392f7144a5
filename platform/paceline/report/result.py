"""What the Python function of every study returns."""

import copy
import html
import os
from pathlib import Path
from typing import Any

import pandas as pd

from paceline.core.serial import Json
from paceline.report import plain
from paceline.report.rendered import RenderedReport
from paceline.report.sections import Report
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study

_ARM_INTERVALS = ("speedup", "trend_percent_per_100", "slow_runs", "slow_steps")
_INTERVAL_PARTS = ("value", "low", "high")


def _frame(rows: list[Json], **nested: tuple[str, ...]) -> pd.DataFrame:
    """Flatten JSON rows. A nested field gets the same columns whether or not it was measured."""
    flat_rows = []
    for row in rows:
        flat = {key: value for key, value in row.items() if key not in nested}
        for key, parts in nested.items():
            inner = row.get(key) or {}
            flat |= {f"{key}_{part}": inner.get(part) for part in parts}
        flat_rows.append(flat)
    return pd.DataFrame(flat_rows)


class Result:
    """The conclusions of a study, and its measurements as pandas frames.

    Every field of the JSON result is an attribute too (`result.shape`, `result.slowdown`).
    """

    def __init__(self, study: Study, report: Report) -> None:
        self._study = study  # core/workload/unpickling.py reads it by this name
        self._rendered = RenderedReport(report)
        self._document = self._rendered.to_dict()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._document:
            raise AttributeError(f"This result has no field {name!r}.")
        return self._document[name]

    def __str__(self) -> str:
        return str(self._rendered)

    def __repr__(self) -> str:
        first_line = str(self).partition("\n")[0]
        return f"<Result {self._study.name}: {first_line}>"

    @property
    def folder(self) -> Path:
        """Where the study's recordings are."""
        return self._study.folder

    @property
    def arms(self) -> pd.DataFrame:
        """One row for each arm. Intervals are columns such as `speedup_value` and `speedup_low`."""
        return _frame(self._document["arms"], **dict.fromkeys(_ARM_INTERVALS, _INTERVAL_PARTS))

    @property
    def findings(self) -> pd.DataFrame:
        """Most time lost first. Nested fields are columns such as `where_line` and `speedup_low`."""
        return _frame(self._document["findings"], where=("file", "line", "text"), speedup=_INTERVAL_PARTS)

    @property
    def trial_results(self) -> pd.DataFrame:
        """One row for each trial of a `tune`."""
        return pd.DataFrame(self._document.get("trial_results", []))

    @property
    def timeline(self) -> pd.DataFrame:
        """One row for each step of each run."""
        return self._of_all_runs("step_table")

    @property
    def hardware(self) -> pd.DataFrame:
        """One row for each hardware sample of each run."""
        return self._of_all_runs("hardware")

    def _of_all_runs(self, table_name: str) -> pd.DataFrame:
        tables = []
        for recording in map(Recording, self._study.usable_folders()):
            tables.append(getattr(recording, table_name).assign(run=recording.folder.name, arm=recording.info.arm))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def to_html(self) -> str:
        """The report: one page that needs no other file."""
        return self._rendered.to_html()

    def to_markdown(self) -> str:
        """A short version, to paste into a forum or a bug report."""
        return self._rendered.to_markdown()

    def _repr_html_(self) -> str:
        # In a frame, so that its styles and the notebook's leave each other alone.
        text = html.escape(self.to_html())
        return f'<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:0" srcdoc="{text}"></iframe>'

    def to_dict(self) -> Json:
        return copy.deepcopy(self._document)

    def save_json(self, path: str | os.PathLike[str]) -> None:
        plain.save(self._document, path, f"The result is in {self.folder}/result.json.")
