"""`status`: the studies in a home that are running, and the latest that have ended."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path

from paceline.commands.load import load
from paceline.commands.status.sections import Entry, Listing
from paceline.core import files
from paceline.core.errors import PacelineError
from paceline.core.serial import Json
from paceline.report import hints
from paceline.storage.recording.info import Status
from paceline.storage.recording.recording import Recording
from paceline.storage.study import DEFAULT_HOME, Study

_RECENT = 10
_LATEST_SECONDS = 10.0


def status(home: str | None) -> Listing:
    entries: list[Entry] = []
    for number, folder in enumerate(folders := Study.folders_in(home or DEFAULT_HOME)):
        if number < _RECENT or not (folder / "result.json").exists():
            entry = _entry(folder, if_ended=number < _RECENT)
            entries += [entry] if entry else []
    entries.sort(key=lambda one: one.state != Status.RUNNING)
    return Listing(home or DEFAULT_HOME, entries, len(folders) - len(entries))


def _entry(folder: Path, *, if_ended: bool) -> Entry | None:
    try:
        study = Study(folder)
        running = study.in_progress() and study.ending() is None
        return _of_study(study, running) if running or if_ended else None
    except PacelineError as error:
        return Entry(study=folder.name, state="unreadable", verdict=str(error)) if if_ended else None


def _of_study(study: Study, running: bool) -> Entry:
    plan, ending, infos = study.plan, study.ending(), study.infos()
    last = max((info.started + info.seconds for info in infos.values()), default=plan.created)
    result: Json = {}
    if ending is not None:
        result = files.read_json(study.folder / "result.json", Json)
    else:
        with contextlib.suppress(PacelineError):  # it has too little to be judged yet
            result = load(study.folder).to_dict()
    state = Status.RUNNING if running else ending.status if ending else Status.INTERRUPTED
    unfinished = state == Status.INTERRUPTED and plan.command != "run"
    entry = Entry(
        study=study.name,
        command=plan.command,
        workload=plan.title,
        state=state,
        started=plan.created,
        seconds=(time.time() if running else last) - plan.created if running or ending else None,
        budget=study.options.budget,
        runs=study.count_runs().finished,
        **{name: result.get(name) for name in ("steps", "rate", "step_ms", "shape")},
        verdict=result.get("verdict") or (ending.text.partition("\n")[0] if ending else None),
        notices=[one.text for one in study.notices()],
        resume_with=hints.on_study("resume", study) if unfinished else None,
    )
    return _at_present(entry, Recording(next(iter(infos)))) if running and plan.command == "run" and infos else entry


def _at_present(entry: Entry, recording: Recording) -> Entry:
    """Of a real training, the latest steps' rate says more than that of the whole."""
    steps = recording.steps[1:]
    if steps.empty:
        return entry
    timed = steps if steps["altered"].all() else steps[~steps["altered"]]  # a GPU's latest have no time yet
    latest, info = timed[timed["done"] > timed["done"].iloc[-1] - _LATEST_SECONDS], recording.info
    rate = float(latest["samples"].sum() / latest["seconds"].sum()) if entry.rate else None
    since = time.time() - (info.started + float(steps["end"].iloc[-1]) - info.clock)
    return replace(entry, rate=rate, step_ms=1000 * float(latest["seconds"].mean()), seconds_since_step=max(0.0, since))
