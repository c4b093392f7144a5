"""`diagnose`: name the cause and the line, and prove it."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Unpack

from paceline.cluster.runner.request import Request, Resources
from paceline.commands import lifecycle
from paceline.commands import options as shared
from paceline.commands.diagnose import sections as diagnosing
from paceline.commands.diagnose.diagnosis import DiagnosePlan, Diagnosis, NextBlock
from paceline.commands.diagnose.intervention_test import DiagnosisLabels, Role
from paceline.core.change import NO_CHANGE, Change, Experiment
from paceline.core.errors import PacelineError, UsageError
from paceline.core.redaction import MARK, unseal
from paceline.core.workload.prepare import WorkloadLike, prepare
from paceline.core.workload.program import Program
from paceline.probe.events import Limit
from paceline.probe.spec import TogglePlan
from paceline.report import accounting, hints, notes
from paceline.report.outcome import Outcome
from paceline.report.result import Result
from paceline.rules.finding import Finding
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study
from paceline.study.engine.command import Batch, Command, Context

_DESCRIBED = {"args": "arguments", "python": "interpreter", "cwd": "working folder", "imposed": "imposed conditions"}
# Of what is left of the budget; the rest is for tests.
_LOOK_SHARE, _ONSET_SHARE = 0.55, 0.9
_BRIEF_SECONDS = 40  # so that a long script gets its account within a minute


def diagnose(
    workload: WorkloadLike, *, from_run: str | os.PathLike[str] | None = None, **options: Unpack[shared.Shared]
) -> Result:
    """Find out why a training is slow or gets slower, and test each suspect with a remedy.

    `from_run` names an earlier `run` of it, whose recording gives the onset and the suspects.
    The budget is ten minutes unless one is given.

        result = paceline.diagnose("train.py")
        print(result.findings[["cause", "status", "where_line", "speedup_value"]])
    """
    program = prepare(workload)
    given, plan = shared.check(options, [program], default_budget=shared.DEFAULT_BUDGET_SECONDS), DiagnosePlan()
    if from_run is not None:
        source = _earlier_run(given.home, from_run, program)
        given = given.but(settings=source.options.settings | given.options.settings)
        if any(isinstance(value, str) and MARK in unseal(value) for value in given.options.settings.values()):
            raise UsageError(f"A setting of {source.name} held a secret, which is not stored. Give it with --set.")
        then, now = source.plan.workloads[0], program.describe()
        unlike = [words for key, words in _DESCRIBED.items() if getattr(then, key) != getattr(now, key)]
        plan = DiagnosePlan(str(source.folder), then.sha256 != now.sha256, unlike)
    return lifecycle.start(Diagnose, program.name, [program], given, plan)


def _earlier_run(home: str | os.PathLike[str], name: str | os.PathLike[str], program: Program) -> Study:
    study = Study.find(home, name)
    if study.plan.command != "run":
        raise UsageError(f"--from takes a study made by `paceline run`; {study.name} is a {study.plan.command}.")
    if (other := study.plan.workloads[0].name) != program.name:
        raise UsageError(f"{study.name} is a run of {other}, not of {program.name}. Give --from one of this script.")
    if not any(Recording(folder).step_count for folder in study.usable_folders()):
        raise UsageError(f"{study.name} recorded no step, so it tells nothing. Leave out --from.")
    return study


class Diagnose(Command):
    name = "diagnose"

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._plan, self._earlier = study.asked(DiagnosePlan), study.folder / "earlier"

    def _begin(self) -> Diagnosis:
        diagnosis = Diagnosis(self.options.settings, Recording(self._earlier) if self._earlier.exists() else None)
        diagnosis.add(self.recordings())
        return diagnosis

    def batches(self, context: Context) -> Iterator[Batch]:
        if self._plan.earlier is not None and not self._earlier.exists():
            aside = self._earlier.with_suffix(".partial")
            shutil.copytree(os.path.join(self._plan.earlier, "runs", "0001"), aside, dirs_exist_ok=True)
            aside.rename(self._earlier)
        diagnosis = self._begin()
        while (block := diagnosis.review(context.seconds_left())) is not None:
            blocks = [self._requests(context, block)] * max(1, min(block.repeats, context.slots))
            yield Batch(blocks, diagnosing.doing(block), again=True)
            diagnosis.add(self.new_recordings())
            self.require_steps(first := diagnosis.runs[0][1])
            if block.brief and first.stopped_by == Limit.TIME:
                context.say(accounting.so_far(diagnosis.evidence(first)))

    def _requests(self, context: Context, block: NextBlock) -> list[Request]:
        labels = DiagnosisLabels(role=block.role, layer=block.layer, brief=block.brief)
        steps = min(filter(None, [block.steps, self.options.steps]), default=None)

        # Where one arm skips a statement, the others must not let it move the random streams either.
        thinned = [edit for variant in block.variants for edit in variant.edits if edit.experiment == Experiment.THIN]
        controls = Change({}, tuple(replace(edit, experiment=Experiment.CONTROL) for edit in thinned))

        def request(variant: Change) -> Request:
            change, own = block.base | controls | variant, replace(labels, variant=variant)
            arm = str(change.beyond(self.options.settings | controls))
            # One seed throughout: the step at which a fault sets in can depend on it.
            return Request(program=context.programs[0], arm=arm, change=change, steps=steps, seed=0, labels=own)

        if block.role == Role.TRACE:
            return [replace(plain := request(NO_CHANGE), arm=f"{plain.arm}, traced", trace=block.trace)]
        if block.role == Role.SWAP:
            swapped = replace(request(NO_CHANGE), resources=Resources(placement=block.placement))
            return [replace(swapped, arm=f"{swapped.arm}, nodes swapped")] * 2
        if block.role == Role.TEST:
            return [request(variant) for variant in (NO_CHANGE, *block.variants)]
        seconds = max(1.0, context.seconds_left() * (_LOOK_SHARE if block.toggle_at is None else _ONSET_SHARE))
        seconds = min(seconds, _BRIEF_SECONDS) if block.brief else seconds
        toggled = Change({name: value for variant in block.variants for name, value in variant.items()})
        toggles = TogglePlan(seconds=min(30.0, seconds / 4), step=block.toggle_at, change=toggled)
        plain, labels = request(NO_CHANGE), replace(labels, toggled=block.variants)
        arm = f"{plain.arm}, {'inspected' if block.role == Role.LOOK else 'toggled inside'}"
        return [replace(plain, arm=arm, seconds=seconds, inspect=True, toggles=toggles, labels=labels)]

    def _with_larger_budget(self, suspect: Finding) -> Finding:
        """A test's own estimate leaves out what the other suspects have used."""
        if suspect.budget_to_settle is None:
            return suspect
        return replace(suspect, budget_to_settle=max(suspect.budget_to_settle, round(2 * (self.options.budget or 0))))

    def read(self) -> Outcome:
        diagnosis = self._begin()
        diagnosis.review()
        if not diagnosis.layers or (first := diagnosis.layers[0]).evidence is None:
            raise PacelineError(notes.NOTHING_RECORDED.format(self.study.name))
        closer = first.looks[0] if self._plan.earlier and first.looks else None
        own_notes = diagnosing.on_diagnosis(self._plan, self.options.budget or 0, first)
        suspects = [self._with_larger_budget(suspect) for suspect in diagnosis.suspects()]
        outcome = self.outcome_with_findings(first.evidence, suspects, own_notes, closer)
        if any(one.is_measured for one in outcome.findings) and not (self.options.settings or self._plan.earlier):
            command = hints.on_workload("fix", self.study, "--from", self.study.name)
            outcome = replace(
                outcome, notes=[*outcome.notes, *([f"`{command}` tries to write the patch."] if command else [])]
            )
        return replace(outcome, tune_with=hints.on_workload("tune", self.study))
