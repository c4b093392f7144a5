"""`status`: the studies in a home that are running, and the latest that have ended."""

import time
from dataclasses import replace
from pathlib import Path

from paceline.commands.load import load
from paceline.commands.status.sections import StudySummary, build_report
from paceline.core import files
from paceline.core.errors import PacelineError
from paceline.core.serial import Json
from paceline.report import hints
from paceline.report.rendered import RenderedReport
from paceline.storage.recording.info import Status
from paceline.storage.recording.recording import Recording
from paceline.storage.study import DEFAULT_HOME, Study

_RECENT_STUDIES = 10  # older ones are listed only while they run
_CURRENT_RATE_WINDOW_SECONDS = 10.0


def status(home: str | None) -> RenderedReport:
    home = home or DEFAULT_HOME
    folders = Study.folders_in(home)
    listed = folders[:_RECENT_STUDIES] + [folder for folder in folders[_RECENT_STUDIES:] if _is_running(folder)]
    summaries = [_summarise(folder) for folder in listed]
    summaries.sort(key=lambda summary: not summary.is_running)
    return RenderedReport(build_report(home, summaries, len(folders) - len(summaries)))


def _is_running(folder: Path) -> bool:
    if (folder / "result.json").exists():
        return False
    try:
        return Study(folder).in_progress()
    except PacelineError:
        return False


def _summarise(folder: Path) -> StudySummary:
    try:
        return _summarise_study(Study(folder))
    except PacelineError as error:
        return StudySummary(study=folder.name, state="unreadable", verdict=str(error))


def _summarise_study(study: Study) -> StudySummary:
    in_progress = study.in_progress()  # asked first, so that a study that ends just now is not called interrupted
    plan, ending, infos = study.plan, study.ending(), study.infos()
    if ending is not None:
        state = ending.status
        last_activity = max((info.started + info.seconds for info in infos.values()), default=plan.created)
        seconds: float | None = last_activity - plan.created
        result = files.read_json(study.folder / "result.json", Json)
        verdict = result.get("verdict") or ending.text.partition("\n")[0]
    else:
        state = Status.RUNNING if in_progress else Status.INTERRUPTED
        seconds = time.time() - plan.created if in_progress else None
        result = _result_so_far(study)
        verdict = result.get("verdict")
    can_resume = state == Status.INTERRUPTED and plan.command != "run"
    summary = StudySummary(
        study=study.name,
        command=plan.command,
        workload=plan.title,
        state=state,
        started=plan.created,
        seconds=seconds,
        budget=study.options.budget,
        runs=study.count_runs().finished,
        steps=result.get("steps"),
        rate=result.get("rate"),
        step_ms=result.get("step_ms"),
        shape=result.get("shape"),
        verdict=verdict,
        notices=[notice.text for notice in study.notices()],
        resume_with=hints.on_study("resume", study) if can_resume else None,
    )
    if summary.is_running and plan.command == "run" and infos:
        return _with_current_rate(summary, Recording(next(iter(infos))))
    return summary


def _result_so_far(study: Study) -> Json:
    try:
        return load(study.folder).to_dict()
    except PacelineError:  # it has too little to be judged yet
        return {}


def _with_current_rate(summary: StudySummary, recording: Recording) -> StudySummary:
    """Use the rate of a real training's latest steps, which says more than that of the whole."""
    steps = recording.steps[1:]
    if steps.empty:
        return summary
    timed = steps if steps["altered"].all() else steps[~steps["altered"]]  # a GPU's latest steps have no time yet
    latest = timed[timed["done"] > timed["done"].iloc[-1] - _CURRENT_RATE_WINDOW_SECONDS]
    rate = float(latest["samples"].sum() / latest["seconds"].sum()) if summary.rate else None
    last_step_time = recording.info.started + float(steps["end"].iloc[-1]) - recording.info.clock
    return replace(
        summary,
        rate=rate,
        step_ms=1000 * float(latest["seconds"].mean()),
        seconds_since_step=max(0.0, time.time() - last_step_time),
    )
