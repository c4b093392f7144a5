"""`compare` on runs that are already stored: nothing is run, and copies of their recordings become the arms."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

from paceline.commands import conclusion
from paceline.commands import options as shared
from paceline.commands.compare.comparison import ArmPlan, CompareLabels, ComparePlan
from paceline.core import files, serial
from paceline.core.change import NO_CHANGE
from paceline.core.errors import UsageError
from paceline.core.workload.prepare import Workload
from paceline.report.result import Result
from paceline.report.tracking.writer import Writer
from paceline.storage.recording.info import Status
from paceline.storage.recording.recording import Recording
from paceline.storage.study import DEFAULT_HOME, Study
from paceline.study.engine.command import Command


def studies_named(workloads: Sequence[object], home: str | os.PathLike[str] | None) -> list[Study]:
    """Empty if the first is no study's name or folder."""
    names = [one.script if isinstance(one, Workload) else getattr(one, "folder", one) for one in workloads]
    paths = [one for one in names if isinstance(one, (str, os.PathLike)) and not os.path.isfile(one)]
    places = [
        os.path.join(top, one, "study.json")
        for one in paths[:1]
        for top in ("", os.path.join(home or DEFAULT_HOME, "studies"))
    ]
    if not any(map(os.path.isfile, places)):
        return []
    if len(paths) != len(workloads) or len(paths) < 2:
        raise UsageError("Give two stored runs, or two scripts. A run cannot be compared with a script.")
    return [Study.find(home or DEFAULT_HOME, one) for one in paths]


def _recording(study: Study) -> Recording:
    if study.plan.command != "run":
        raise UsageError(
            f"{study.name} is a `{study.plan.command}`. Only studies made by `paceline run` can be compared."
        )
    if study.in_progress():
        raise study.still_running()
    found = [one for one in map(Recording, study.usable_folders()) if one.step_count > 1]
    if not found:
        raise UsageError(f"{study.name} recorded fewer than two steps, so it has no rate to compare.")
    return found[0]


def compare_stored(
    command: type[Command], studies: Sequence[Study], given: shared.Invocation, fail_if_slower: float | None
) -> Result:
    recordings, names = list(map(_recording, studies)), [one.name for one in studies]
    plan = ComparePlan(vary={}, names=names, repeats=None, fail_if_slower=fail_if_slower, stored=True)
    workloads = [one.plan.workloads[0] for one in studies]
    study = Study.create(given.home, command.name, studies[0].plan.title, workloads, given.stored, plan)
    study.decide(
        "arms", [ArmPlan(name=name, program=at, settings=NO_CHANGE, node=None) for at, name in enumerate(names)]
    )
    for at, recording in enumerate(recordings):
        folder = shutil.copytree(recording.folder, study.folder / "runs" / f"{at + 1:04}")
        labels = serial.encode(CompareLabels(arm=at, round=0, block=at + 1))
        # However a real training ended, the steps until then count.
        files.write_json(
            folder / "run.json", replace(recording.info, arm=names[at], stored_labels=labels, status=Status.FINISHED)
        )
    out = None if given.quiet else sys.stdout
    return conclusion.conclude(study, command(study).read(), Writer(study.folder), out, Status.FINISHED)
