"""A study is mirrored into MLflow, also after a failure or a change of its result."""

import contextlib
import sqlite3

import numpy as np
import pytest
from mlflow.exceptions import MlflowException

from paceline.core import files
from paceline.report.tracking import stores
from paceline.report.tracking.view import View
from paceline.storage.study import Study
from support import made_study, mlflow_runs, synthetic_recording


@pytest.fixture
def study(tmp_path):
    study = made_study(tmp_path, "tune", {"settings": {}})
    for name in ("0001", "0002"):
        synthetic_recording(study.folder / "runs" / name, {"forward": np.full(20, 0.001)})
    conclude(study, 3.0)
    return study


def conclude(study, speedup):
    files.write_json(study.folder / "result.json", {"text": "", "status": "finished", "speedup": {"value": speedup}})


def sync_with_artifacts_refused(study):
    (study.home / "artifacts").write_text("in the way")
    with pytest.raises(OSError, match="refused the artifacts"):
        View(study).sync()
    (study.home / "artifacts").unlink()


def test_refused_artifacts_hold_no_metric_up(study):
    sync_with_artifacts_refused(study)
    _, runs = mlflow_runs(study.home)
    assert sum("rate" in run.data.metrics for run in runs) == 2


def test_refused_artifacts_are_sent_by_the_next_sync(study):
    sync_with_artifacts_refused(study)
    View(study).sync()
    client, runs = mlflow_runs(study.home)
    assert len(runs) == 3
    assert all(client.list_artifacts(run.info.run_id) for run in runs)


def shown_speedups(study):
    _, runs = mlflow_runs(study.home)
    return [run.data.metrics["speedup/value"] for run in runs if "speedup/value" in run.data.metrics]


def test_the_latest_speedup_is_shown_though_it_is_smaller(study):
    View(study).sync()
    conclude(study, 2.0)
    View(study).sync()
    assert shown_speedups(study) == [2.0]


def test_a_store_of_another_mlflow_version_gets_its_way_out(study, tmp_path_factory):
    View(study).sync()
    moved = tmp_path_factory.mktemp("moved") / "home"  # MLflow checks a store once in a process
    study.home.rename(moved)
    with contextlib.closing(sqlite3.connect(moved / "mlflow.db")) as database, database:
        database.execute("update alembic_version set version_num = '451aebb31d03'")
    with pytest.raises(MlflowException) as caught:
        View(Study.find(moved))
    assert f"mlflow db upgrade sqlite:///{moved}/mlflow.db" in stores.advice_for(moved, str(caught.value)[:300])


def test_a_relative_address_means_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///runs/mine.db")
    assert stores.tracking_uri(tmp_path / "home") == f"sqlite:///{tmp_path}/runs/mine.db"
