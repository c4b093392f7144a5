"""`compare` on runs that are already stored: nothing is run, and copies of their recordings become the arms."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

from paceline.commands import conclusion
from paceline.commands.base import StudyCommand
from paceline.commands.compare.plan import ArmPlan, CompareDecisions, CompareLabels, ComparePlan
from paceline.commands.options import Invocation
from paceline.core import files, serial
from paceline.core.change import NO_CHANGE
from paceline.core.errors import UsageError
from paceline.core.workload.prepare import Workload
from paceline.report.result import Result
from paceline.report.tracking.writer import Writer
from paceline.storage.recording.info import Status
from paceline.storage.recording.recording import Recording
from paceline.storage.study import DEFAULT_HOME, Study


def _study_name(workload: object) -> str | os.PathLike[str] | None:
    """Return what could name a study: a text or a path that is no file, or the folder of a `Result`."""
    name = workload.script if isinstance(workload, Workload) else getattr(workload, "folder", workload)
    if isinstance(name, (str, os.PathLike)) and not os.path.isfile(name):
        return name
    return None


def studies_named(workloads: Sequence[object], home: str | os.PathLike[str] | None) -> list[Study]:
    """Return the studies that are given in place of workloads; none if the first name is no study's."""
    home = home or DEFAULT_HOME
    names = [name for name in map(_study_name, workloads) if name is not None]
    if not names:
        return []
    folders = (names[0], os.path.join(home, "studies", names[0]))
    if not any(os.path.isfile(os.path.join(folder, "study.json")) for folder in folders):
        return []
    if len(names) != len(workloads) or len(names) == 1:
        raise UsageError("Give two stored runs, or two scripts. A run cannot be compared with a script.")
    return [Study.find(home, name) for name in names]


def _recording(study: Study) -> Recording:
    if study.plan.command != "run":
        raise UsageError(
            f"{study.name} is a `{study.plan.command}`. Only studies made by `paceline run` can be compared."
        )
    if study.in_progress():
        raise study.still_running()
    for recording in map(Recording, study.usable_folders()):
        if recording.step_count > 1:
            return recording
    raise UsageError(f"{study.name} recorded fewer than two steps, so it has no rate to compare.")


def compare_stored(
    command: type[StudyCommand], studies: Sequence[Study], given: Invocation, fail_if_slower: float | None
) -> Result:
    """Make a study whose arms are these studies' recordings, and conclude it."""
    recordings = list(map(_recording, studies))
    names = [source.name for source in studies]
    workloads = [source.plan.workloads[0] for source in studies]
    plan = ComparePlan(vary={}, names=names, repeats=None, fail_if_slower=fail_if_slower, stored=True)
    study = Study.create(given.home, command.name, studies[0].plan.title, workloads, given.stored, plan)
    with study.deciding(CompareDecisions) as decisions:
        for arm, name in enumerate(names):
            decisions.arms.append(ArmPlan(name=name, program=arm, settings=NO_CHANGE, node=None))
    for arm, recording in enumerate(recordings):
        folder = shutil.copytree(recording.folder, study.folder / "runs" / f"{arm + 1:04}")
        labels = serial.encode(CompareLabels(arm=arm, round=0, block=arm + 1))
        # However a real training ended, the steps until then count.
        info = replace(recording.info, arm=names[arm], stored_labels=labels, status=Status.FINISHED)
        files.write_json(folder / "run.json", info)
    out = None if given.quiet else sys.stdout
    return conclusion.conclude(study, command(study).read(), Writer(study.folder), out, Status.FINISHED)
