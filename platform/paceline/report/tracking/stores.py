"""Where MLflow and Optuna keep a home's runs, and the environment in which MLflow stays offline."""

import os
import re
import shlex
from pathlib import Path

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
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return None
    return home / "mlflow.db"


def sqlite_uri(path: Path) -> str:
    # Only what a URL would misread is escaped: MLflow makes folders from the text as it stands.
    return "sqlite:///" + path.as_posix().replace("%", "%25").replace("?", "%3F")


def tracking_uri(home: Path) -> str:
    path = own_store(home)
    if path is not None:
        return sqlite_uri(path)
    uri = os.environ["MLFLOW_TRACKING_URI"]
    is_plain_path = ":" not in uri and uri != "databricks"
    return os.path.abspath(uri) if is_plain_path else absolute(uri, os.getcwd())


def absolute(uri: str, folder: str) -> str:
    """Resolve a relative SQLite address against the user's working folder, since servers are started in another."""
    relative = re.fullmatch(r"sqlite(?:\+\w+)?:///(?![/:]|file:)(.+)", uri)
    return f"{sqlite_uri(Path(folder))}/{relative[1]}" if relative else uri


def advice_for(home: Path, problem: str) -> str:
    """Advise on a store that MLflow cannot open, in text to append to the error. Other problems get none."""
    path = own_store(home)
    rebuild = f"move {path} aside: `paceline report` sends each study again"
    if re.search("out-of-date database schema|locate revision", problem):
        upgrade = f"`mlflow db upgrade {shlex.quote(tracking_uri(home))}`"
        advice = f" Another version of MLflow made the store. If an older one, back it up and run {upgrade}"
        return f"{advice}." if path is None else f"{advice}; or {rebuild}."
    if path is not None and re.search("not a database|malformed", problem):
        return f" To start a new store, {rebuild}."
    return ""


def optuna_url(study: Study, given: str | None) -> str:
    """Find where a study keeps its Optuna trials. `given` is `--storage`, which supplies the password."""
    stored = study.options.storage
    if given is None and stored is not None and MARK in stored:
        raise UsageError(f"{study.name} keeps its trials in {stored}, whose password is not stored. Give --storage.")
    if given is not None and redact(given) != stored:
        raise UsageError(f"{study.name} keeps its trials in {stored or 'its home'}, not in {redact(given)}.")
    return given or stored or sqlite_uri(study.home / "optuna.db")
