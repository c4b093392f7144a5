"""Mirror a study into MLflow. It can be repeated at any time, and sends nothing twice."""

import contextlib
import math
import os
import re
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import pyarrow
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from pyarrow.parquet import ParquetWriter, write_table

from paceline.analysis.verdict import judge
from paceline.core import files, serial
from paceline.core.serial import Json
from paceline.report import notes, terminal
from paceline.report.tracking import series, stores
from paceline.report.tracking.live import Follower
from paceline.report.tracking.series import Point
from paceline.storage.recording.info import Start, Status
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study

_STATUS = {Status.FINISHED: "FINISHED", Status.FAILED: "FAILED"}
# A database has no place for artifacts, and MLflow would put them under the working folder.
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_DESCRIPTION = "mlflow.note.content"
_ARTIFACTS = "paceline.artifacts"


def open_client(home: Path) -> MlflowClient:
    path = stores.own_store(home)
    if path is not None and not path.exists():
        # MLflow creates its tables with no lock. Built aside, a store is seen whole or not at all.
        aside = path.with_name(f".mlflow-{os.getpid()}.db")
        _without_fsync(aside)
        # As a URI: MLflow puts this path into SQL unquoted, where an apostrophe would break it.
        SqlAlchemyStore(stores.sqlite_uri(aside), (home / "artifacts").as_uri())
        with FileLock(home / ".mlflow.lock"):
            if not path.exists():
                aside.rename(path)
        for left in home.glob(".mlflow-*.db"):  # those of writers that were killed, too
            if left == aside or not psutil.pid_exists(int(left.stem.partition("-")[2])):
                left.unlink(missing_ok=True)
    return MlflowClient(stores.tracking_uri(home))


def _without_fsync(path: Path) -> None:
    """The migrations commit hundreds of times, and a half-built store is thrown away anyway."""

    def relax(connection: Any, _record: Any) -> None:
        if hasattr(connection, "execute") and path.name in str(connection.execute("PRAGMA database_list").fetchall()):
            connection.execute("PRAGMA synchronous=OFF")

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "connect", relax)


class View:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._client = open_client(study.home)
        self._experiment = self._find_experiment()
        self._ids: dict[str, str] = {}
        self._sent: set[str] = set()
        self._followers: dict[str, Follower] = {}
        self._notices = 0
        self._artifact_error: Exception | None = None
        token = None
        while True:
            query = f"tags.`paceline.study` = '{re.sub('[^0-9a-f]', '', study.plan.id)}'"
            page = self._client.search_runs([self._experiment], query, ViewType.ALL, page_token=token)
            for run in page:
                name = run.data.tags.get("paceline.run", "")
                self._ids[name] = run.info.run_id
                whole = name and run.info.status != "RUNNING" and run.data.tags.get(_ARTIFACTS) != "missing"
                if run.info.lifecycle_stage != "active" or whole:
                    self._sent.add(name)
            if not (token := page.token):
                break

    def _find_experiment(self) -> str:
        name = self._study.plan.title[:200]
        while True:
            found = self._client.get_experiment_by_name(name)
            if found is not None and found.lifecycle_stage == "active":
                return str(found.experiment_id)
            if found is not None:
                name += " (new)"  # MLflow keeps the name of a deleted experiment
                continue
            local = stores.tracking_uri(self._study.home).startswith(_DATABASES)
            try:
                return self._client.create_experiment(
                    name,
                    artifact_location=(self._study.home / "artifacts").as_uri() if local else None,
                    tags={"mlflow.experimentKind": "custom_model_development"},
                )
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise

    def sync(self) -> None:
        plan, result = self._study.plan, self._study.ending()
        if "" not in self._ids:
            workload = serial.encode(plan.workloads[0])
            self._create("", self._study.name, plan.created, {"mlflow.source.git.commit": workload.pop("git_commit")})
            options = {key: value for key, value in plan.options.items() if key != "settings"}
            self._log("", params=workload | options | plan.options["settings"])
        for folder in self._study.run_folders():
            if folder.name not in self._sent:
                self._sync_run(folder, over=result is not None)
        self._send_notices()
        if result is not None and "" not in self._sent:
            self._conclude(files.read_json(self._study.folder / "result.json", Json))
            if self._artifact_error is not None:
                raise OSError(f"it has the metrics, but refused the artifacts: {self._artifact_error}")

    def _send_notices(self) -> None:
        notices = self._study.notices()
        if len(notices) > self._notices and "" not in self._sent:
            parts = {f"notice.{key}": value for key, value in serial.fields_of(notices[-1]).items() if key != "text"}
            for name in self._ids:
                self._log(name, tags={"notice": "\n".join(one.text for one in notices), **parts})
            self._notices = len(notices)

    def _upload(self, name: str, paths: list[Path]) -> None:
        """Artifacts often go to another service than the metrics, and its failure must not hold those up."""
        try:
            for path in paths if self._artifact_error is None else ():  # each try can take a minute
                self._client.log_artifact(self._ids[name], str(path))
        except Exception as error:  # every kind of storage has its own
            self._artifact_error = error

    def _sync_run(self, folder: Path, *, over: bool) -> None:
        name, info = folder.name, self._study.info(folder)
        if info is None:
            return
        if name not in self._ids:
            title = self._study.name if self._study.plan.command == "run" else f"{info.arm} {name}"
            tags = {"mlflow.parentRunId": self._ids[""], "paceline.run": name, "arm": info.arm}
            self._create(name, title + (" training" if info.start == Start.PYTHON else ""), info.started, tags)
            if info.status == Status.RUNNING:
                self._log(name, params=info.settings)
        if info.status == Status.RUNNING and not over:
            self._log(name, points=self._followers.setdefault(name, Follower(folder, info)).new_points())
        else:
            self._send_recording(Recording(folder))
            self._sent.add(name)

    def _send_recording(self, recording: Recording) -> None:
        name, info = recording.folder.name, recording.info
        verdict, process = judge(recording), recording.process
        ended = int(1000 * (info.started + info.seconds))
        hardware = recording.hardware
        points = self._send_tables(recording)
        points += series.hardware_points(hardware, (info.started + hardware["time"] - info.clock).to_numpy())
        summary = {"mean_rate": verdict.rate, "median_step_ms": verdict.step_ms, "slowdown": verdict.slowdown}
        points += [Point(key, value, ended, 0) for key, value in summary.items() if value is not None]
        description = terminal.describe_shape(info.workload, verdict)
        if info.reason:
            description += f"\nIt {info.reason}.\n{notes.last_output(recording)}"
        self._log(
            name,
            points=points,
            params={
                **info.settings,
                **{f"in_effect.{key}": value for key, value in recording.effect.items()},
                "seed": info.seed,
            },
            tags={
                _ARTIFACTS: "sent" if self._artifact_error is None else "missing",
                "shape": verdict.shape,
                "onset_step": verdict.onset_step,
                "start": info.start,
                **{key: info.stored_labels.get(key) for key in ("role", "trial", "node")},
                "imposed": info.imposed,
                "host": info.machine.host,
                "cpu": info.machine.cpu,
                "gpu": ", ".join(str(gpu["name"]) for gpu in process.gpus) or None,
                **{f"version.{key}": value for key, value in (process.versions or {}).items()},
                _DESCRIPTION: _as_text(description),
            },
        )
        self._client.set_terminated(self._ids[name], _STATUS.get(info.status, "KILLED"), ended)

    def _send_tables(self, recording: Recording) -> list[Point]:
        """Every step as an artifact. Returns those of their points that become metrics."""
        points: list[Point] = []
        with tempfile.TemporaryDirectory() as scratch:
            with contextlib.ExitStack() as stack:
                file = None
                for steps in recording.step_tables():
                    table = _as_table(steps)
                    file = file or stack.enter_context(ParquetWriter(Path(scratch, "steps.parquet"), table.schema))
                    file.write_table(table)
                    last = steps.empty or steps["step"].iloc[-1] + 1 == recording.step_count
                    points += series.step_points(steps, final=last, of=recording.step_count)
            write_table(_as_table(recording.hardware), Path(scratch, "hardware.parquet"))
            self._upload(recording.folder.name, list(Path(scratch).iterdir()))
        return points

    def _conclude(self, result: Json) -> None:
        at = int(1000 * self._study.plan.created)
        gain = result.get("speedup") or next((one["speedup"] for one in result.get("findings", [])), None) or {}
        figures = {"slowdown": result.get("slowdown"), **{f"speedup/{part}": value for part, value in gain.items()}}
        for row in result.get("account", []):
            figures[f"account/{row['kind']}"] = figures.get(f"account/{row['kind']}", 0) + row["share"]
        before = self._client.get_run(self._ids[""]).data
        # Of points at one step MLflow shows the latest; of simultaneous ones, the largest. What no longer holds is NaN.
        stale = {key: None for key in before.metrics if key.startswith(("slowdown", "speedup/", "account/"))}
        points = [
            Point(key, math.nan if value is None else value, int(1000 * time.time()), 0)
            for key, value in (stale | figures).items()
            if value != before.metrics.get(key) and not (value is None and math.isnan(before.metrics[key]))
        ]
        tags = {"shape": result.get("shape"), "onset_step": result.get("onset_step")}
        tags["verdict"] = result["text"].partition("\n")[0]
        for finding in result.get("findings", [])[:1]:
            tags |= {"cause": finding["cause"], "cause.status": finding["status"]}
        tags |= {f"best.{name}": value for name, value in result.get("best", {}).items()}
        for arm in result.get("arms", []):
            key = re.sub(r"[^\w -]+", "", arm["name"])[:200]
            tags[f"shape.{key}"] = arm["shape"]
            curve = enumerate(arm["rate_by_retraining"] or [], 1)
            points += [Point(f"retraining_rate/{key}", rate, at + n, n) for n, rate in curve if rate is not None]
        for key in before.tags.keys() - {key for key, value in tags.items() if value is not None}:
            if key.startswith(("best.", "cause", "onset_step")):
                self._client.delete_tag(self._ids[""], key)
        self._log("", points=points, tags={**tags, _DESCRIPTION: _as_text(result["text"])})
        made = self._study.folder.iterdir()
        self._upload(
            "", [one for one in made if one.suffix in (".png", ".html", ".toml", ".patch") or one.name == "result.json"]
        )
        self._client.set_terminated(self._ids[""], _STATUS.get(result["status"], "KILLED"))

    def _create(self, name: str, title: str, started: float, tags: Mapping[str, object]) -> None:
        tags = {
            **tags,
            "paceline.study": self._study.plan.id,
            "mlflow.source.name": self._study.plan.title,
        }
        known = {key: value for key, value in tags.items() if value is not None}
        self._ids[name] = self._client.create_run(self._experiment, int(1000 * started), known, title).info.run_id

    def _log(
        self,
        name: str,
        *,
        points: list[Point] | None = None,
        params: Mapping[str, object] | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        self._client.log_batch(
            self._ids[name],
            metrics=[Metric(*point) for point in points or []],
            params=[Param(key, str(value)[:5000]) for key, value in (params or {}).items() if value is not None],
            tags=[RunTag(key, str(value)[:7900]) for key, value in (tags or {}).items() if value is not None],
            synchronous=True,
        )


def _as_table(frame: pd.DataFrame) -> pyarrow.Table:
    """Without pandas' own metadata, which takes longer to make than a short run's table."""
    return pyarrow.table({name: pyarrow.array(column.to_numpy(), from_pandas=True) for name, column in frame.items()})


def _as_text(text: str) -> str:
    """Descriptions are Markdown. Indented, the user's source and stderr stay text."""
    return "\n".join("    " + line for line in text.splitlines())
