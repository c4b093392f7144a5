"""What every command returns."""

import html
import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from paceline.core.serial import Json
from paceline.report import document, markdown, page, plain, terminal
from paceline.report.outcome import Outcome
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study

_ARM_INTERVALS = ("speedup", "trend_percent_per_100", "slow_runs", "slow_steps")
_RATIO = ("value", "low", "high")


def _frame(rows: list[Json], **nested: tuple[str, ...]) -> pd.DataFrame:
    """Nested fields get the same columns whether or not they were measured."""
    flat = [
        {key: value for key, value in row.items() if key not in nested}
        | {f"{key}_{part}": (row.get(key) or {}).get(part) for key, parts in nested.items() for part in parts}
        for row in rows
    ]
    return pd.DataFrame(flat)


class Result:
    """The conclusions of a study, and its measurements as pandas frames.

    Every field of the JSON result is an attribute too (`result.shape`, `result.slowdown`).
    """

    def __init__(self, study: Study, outcome: Outcome) -> None:
        self._study, self._outcome = study, outcome
        self._document = document.build(outcome, study.name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._document:
            raise AttributeError(f"This result has no field {name!r}.")
        return self._document[name]

    def __str__(self) -> str:
        return terminal.render(self._outcome)

    def __repr__(self) -> str:
        return f"<Result {self._study.name}: {terminal.render(self._outcome).partition(chr(10))[0]}>"

    @property
    def folder(self) -> Path:
        """Where the study's recordings are."""
        return self._study.folder

    @property
    def arms(self) -> pd.DataFrame:
        return _frame(self._document["arms"], **dict.fromkeys(_ARM_INTERVALS, _RATIO))

    @property
    def findings(self) -> pd.DataFrame:
        """Most time lost first. Nested fields are columns such as `where_line` and `speedup_low`."""
        return _frame(self._document["findings"], where=("file", "line", "text"), speedup=_RATIO)

    @property
    def trial_results(self) -> pd.DataFrame:
        """One row for each trial of a `tune`."""
        return pd.DataFrame(self._document.get("trial_results", []))

    @property
    def timeline(self) -> pd.DataFrame:
        """One row for each step of each run."""
        return self._joined("step_table")

    @property
    def hardware(self) -> pd.DataFrame:
        """One row for each hardware sample of each run."""
        return self._joined("hardware")

    def _joined(self, table: str) -> pd.DataFrame:
        recordings = map(Recording, self._study.usable_folders())
        tables = [getattr(one, table).assign(run=one.folder.name, arm=one.info.arm) for one in recordings]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def to_html(self) -> str:
        """The report: one page that needs no other file."""
        return page.render(self._outcome, self._study.name)

    def to_markdown(self) -> str:
        """A short version, to paste into a forum or a bug report."""
        return markdown.render(self._outcome)

    def _repr_html_(self) -> str:
        # In a frame, so that its styles and the notebook's leave each other alone.
        text = html.escape(self.to_html())
        return f'<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:0" srcdoc="{text}"></iframe>'

    def to_dict(self) -> Json:
        return json.loads(json.dumps(self._document))  # type: ignore[no-any-return]

    def save_json(self, path: str | os.PathLike[str]) -> None:
        plain.save(self._document, path, f"The result is in {self.folder}/result.json.")
