"""What every command returns."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from paceline.errors import UsageError
from paceline.outcome import Outcome
from paceline.report import document, terminal
from paceline.tracking.study import Study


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
        return pd.json_normalize(self._document["arms"], sep="_")

    @property
    def timeline(self) -> pd.DataFrame:
        """One row for each step of each run."""
        return self._joined("step_table")

    @property
    def hardware(self) -> pd.DataFrame:
        """One row for each hardware sample of each run."""
        return self._joined("hardware")

    def _joined(self, table: str) -> pd.DataFrame:
        tables = [getattr(one, table).assign(run=one.folder.name, arm=one.arm) for one in self._study.recordings()]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(self._document))  # type: ignore[no-any-return]

    def save_json(self, path: str | os.PathLike[str]) -> None:
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(json.dumps(self._document, indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise UsageError(
                f"Cannot write {os.fspath(path)}: {error.strerror}. The result is in {self.folder}/result.json."
            ) from None
