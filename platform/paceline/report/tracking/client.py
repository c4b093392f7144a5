"""Open MLflow's store for a home, and find the experiment that a study belongs to."""

import os
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from paceline.report.tracking import stores

_DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
_MAX_NAME_CHARACTERS = 200  # well within MLflow's limit, so that a suffix still fits


def open_client(home: Path) -> MlflowClient:
    path = stores.own_store(home)
    if path is not None and not path.exists():
        _create_store(home, path)
    return MlflowClient(stores.tracking_uri(home))


def find_or_create_experiment(client: MlflowClient, home: Path, title: str) -> str:
    """Return the id of the experiment with this title."""
    name = title[:_MAX_NAME_CHARACTERS]
    # A database has no place for artifacts, and MLflow would put them under the working folder.
    is_database = stores.tracking_uri(home).startswith(_DATABASE_SCHEMES)
    while True:
        experiment = client.get_experiment_by_name(name)
        if experiment is not None and experiment.lifecycle_stage == "active":
            return str(experiment.experiment_id)
        if experiment is not None:
            name += " (new)"  # MLflow keeps the name of a deleted experiment
            continue
        try:
            return client.create_experiment(
                name,
                artifact_location=(home / "artifacts").as_uri() if is_database else None,
                tags={"mlflow.experimentKind": "custom_model_development"},
            )
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another study has just made it
                raise


def _create_store(home: Path, path: Path) -> None:
    """Build the SQLite file under another name, and move it into place. MLflow creates its tables with no lock."""
    draft = path.with_name(f".mlflow-{os.getpid()}.db")
    _disable_fsync(draft)
    # The artifacts' folder goes as a URI: MLflow puts it into SQL unquoted, where an apostrophe would break it.
    SqlAlchemyStore(stores.sqlite_uri(draft), (home / "artifacts").as_uri())
    with FileLock(home / ".mlflow.lock"):
        if not path.exists():
            draft.rename(path)
    for leftover in home.glob(".mlflow-*.db"):  # those of writers that were killed, too
        writer_pid = int(leftover.stem.partition("-")[2])
        if leftover == draft or not psutil.pid_exists(writer_pid):
            leftover.unlink(missing_ok=True)


def _disable_fsync(path: Path) -> None:
    """MLflow's migrations commit hundreds of times, and a half-built store is thrown away anyway."""

    def on_connect(connection: Any, _record: Any) -> None:
        if hasattr(connection, "execute") and path.name in str(connection.execute("PRAGMA database_list").fetchall()):
            connection.execute("PRAGMA synchronous=OFF")

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "connect", on_connect)
