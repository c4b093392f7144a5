"""Where MLflow and Optuna keep a home's runs, and the environment in which MLflow stays offline."""

import os
import re
import shlex
from pathlib import Path
from urllib.parse import quote

from paceline.core.errors import UsageError
from paceline.core.redaction import MARK, redact
from paceline.storage.study import Study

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
    if path is not None:
        return sqlite_uri(path)
    uri = os.environ["MLFLOW_TRACKING_URI"]
    return absolute(uri, os.getcwd()) if ":" in uri or uri == "databricks" else os.path.abspath(uri)


def absolute(uri: str, folder: str) -> str:
    """A relative SQLite address means the user's working folder, and servers are started in another."""
    relative = re.fullmatch(r"sqlite(?:\+\w+)?:///(?![/:]|file:)(.+)", uri)
    return f"{sqlite_uri(Path(folder))}/{relative[1]}" if relative else uri


def way_out(home: Path, problem: str) -> str:
    """What to do about a store that MLflow cannot open; nothing if that is not the problem."""
    path = own_store(home)
    rebuild = f"move {path} aside: `paceline report` sends each study again" if path else ""
    if re.search("out-of-date database schema|locate revision", problem):
        upgrade = f"`mlflow db upgrade {shlex.quote(tracking_uri(home))}`"
        text = f" Another version of MLflow made the store. If an older one, back it up and run {upgrade}"
        return text + f"; or {rebuild}" * bool(rebuild) + "."
    return f" To start a new store, {rebuild}." if path and re.search("not a database|malformed", problem) else ""


def optuna_url(study: Study, given: str | None) -> str:
    stored = study.options.storage
    if given is None and stored is not None and MARK in stored:
        raise UsageError(f"{study.name} keeps its trials in {stored}, whose password is not stored. Give --storage.")
    if given is not None and redact(given) != stored:
        raise UsageError(f"{study.name} keeps its trials in {stored or 'its home'}, not in {redact(given)}.")
    return given or stored or sqlite_uri(study.home / "optuna.db")
