"""Where MLflow keeps a home's runs, and the environment in which it stays offline."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def own_store(home: Path) -> Path | None:
    """The SQLite file under the home, unless the user has pointed MLflow elsewhere."""
    return None if os.environ.get("MLFLOW_TRACKING_URI") else home / "mlflow.db"


def sqlite_uri(path: Path) -> str:
    # Only what a URL would misread is escaped: MLflow makes folders from the text as it stands.
    return "sqlite:///" + "".join(quote(letter) if letter in "?%" else letter for letter in path.as_posix())


def tracking_uri(home: Path) -> str:
    path = own_store(home)
    return os.environ["MLFLOW_TRACKING_URI"] if path is None else sqlite_uri(path)
