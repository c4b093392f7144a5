"""`fix`: hand over a patch that is already proven."""

import math
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

from paceline.analysis.evidence import Evidence
from paceline.analysis.statistics import pairs_to_next_look
from paceline.cluster.runner.request import Request
from paceline.commands import lifecycle
from paceline.commands import options as shared
from paceline.commands.diagnose.intervention_test import seconds_to_reach
from paceline.commands.fix import proposals
from paceline.commands.fix import sections as wording
from paceline.commands.fix.rounds import (
    BASELINE,
    WHOLE,
    Fixing,
    FixLabels,
    FixPlan,
    FixRound,
    RunPurpose,
    Tested,
    change_of,
)
from paceline.core.change import Change, Experiment
from paceline.core.errors import PacelineError, UsageError
from paceline.core.policy import POLICY
from paceline.core.redaction import redact_source
from paceline.core.values import Location
from paceline.core.workload import patch_files, sources
from paceline.core.workload import text_edits as splicing
from paceline.core.workload.prepare import WorkloadLike, prepare
from paceline.core.workload.program import Program, ProgramKind
from paceline.report import hints, notes
from paceline.report.outcome import Outcome
from paceline.report.result import Result
from paceline.rewriting import Patch, Tier
from paceline.rewriting.project import Project
from paceline.rules.finding import suspects_in
from paceline.storage import programs as stored_programs
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study
from paceline.study.checks import SEEDS, MissingRun
from paceline.study.engine.command import Batch, Command, Context

_MOST_ROUNDS, _MOST_PATCHES = 6, 50
_LOOK_SHARE, _LATER_LOOK_SECONDS = 0.15, 15
_SHORT_SECONDS = 2  # such a script always runs to its end
_COMPILING_SECONDS = 300


def fix(
    workload: WorkloadLike,
    *,
    patches: Sequence[str | os.PathLike[str]] = (),
    from_run: str | os.PathLike[str] | None = None,
    same_result: bool = False,
    **options: Unpack[shared.Shared],
) -> Result:
    """Write edits that make a script faster, test each, and hand over those that are proven as one patch.

    With `patches`, those files are tested in place of Paceline's own edits. `from_run` names an earlier `run` or
    `diagnose` of the script. `same_result` admits only edits that give the same weights. The budget is ten minutes
    unless one is given. The user's files are never written.

        result = paceline.fix("train.py")
        print(result.patch_file, result.speedup)
    """
    program = sources.frozen(prepare(workload))
    if program.kind == ProgramKind.FUNCTION:
        raise UsageError("`fix` patches files, so it needs a script or a module. `diagnose` also takes a function.")
    given = shared.check(options, [program], default_budget=shared.DEFAULT_BUDGET_SECONDS)
    paths = [patches] if isinstance(patches, (str, os.PathLike)) else patches
    if len(paths) > _MOST_PATCHES:
        raise UsageError(f"That is {len(paths)} patches, and the most is {_MOST_PATCHES}. Try them in several studies.")
    earlier = None if from_run is None else _earlier_recording(Study.find(given.home, from_run), program)
    own = tuple(_given_patch(program, os.fspath(path)) for path in paths)
    return lifecycle.start(
        Fix, program.name, [program], given, FixPlan(same_result=same_result, given=own, earlier=earlier)
    )


def _given_patch(program: Program, path: str) -> Patch:
    text_edits = patch_files.read(program, path)
    first, content = text_edits[0], splicing.content_of(program, text_edits[0].file)
    line = content[: first.start].count(b"\n") + 1
    text = redact_source(content.decode(errors="replace")).split("\n")[line - 1].strip()
    where = Location(first.file, line, "", text, hints.shown(first.file))
    return Patch(path, text_edits, where, Tier.BEHAVIOUR, may_round=True)


def _earlier_recording(study: Study, program: Program) -> str:
    if study.plan.command not in ("run", "diagnose", "fix"):
        raise UsageError(f"--from takes a `run`, a `diagnose` or a `fix`; {study.name} is a `{study.plan.command}`.")
    then, now = study.plan.workloads[0], program.describe()
    if (then.name, then.args, then.cwd, bool(then.launch)) != (
        now.name,
        now.args,
        now.cwd,
        bool(now.launch),
    ) or study.options.settings:
        raise UsageError(f"{study.name} is of another script, folder, arguments or settings. Leave out --from.")
    if then.sha256 != now.sha256 or stored_programs.changed_files(study):
        raise UsageError(f"The code has changed since {study.name}, so its lines may have moved. Leave out --from.")
    plain = [one for one in map(Recording, study.usable_folders()[:2]) if not one.info.settings and not one.failed]
    looks = [one for one in plain if one.step_count > 1 and one.info.stored_labels.get("role", "look") == "look"]
    if not looks:
        raise UsageError(f"{study.name} recorded no steps, so it tells nothing. Leave out --from.")
    return str(max(looks, key=lambda one: one.step_count).folder)


class Fix(Command):
    name = "fix"

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._plan, self._earlier = study.asked(FixPlan), study.folder / "earlier"
        self._fixing = Fixing(self._plan, study.decided("rounds", list[FixRound]) or [])

    def batches(self, context: Context) -> Iterator[Batch]:
        self._context, self._program = context, context.programs[0]
        if self._plan.earlier is not None and not self._earlier.exists():
            shutil.copytree(self._plan.earlier, aside := self._earlier.with_suffix(".partial"), dirs_exist_ok=True)
            aside.rename(self._earlier)
        self._fixing.add(self.recordings())
        for batch in self._stages():
            yield batch
            self._fixing.add(self.new_recordings())

    def _first_look(self) -> Recording | None:
        return self._fixing.look(0) or (Recording(self._earlier) if self._earlier.exists() else None)

    def _stages(self) -> Iterator[Batch]:
        fixing, kept = self._fixing, list[Patch]()
        for number in range(_MOST_ROUNDS + len(self._plan.given)):
            if number < len(fixing.rounds) and fixing.rounds[number].diff is not None:
                break
            if later := fixing.rounds[number + 1 : number + 2]:  # a resumed study stands by what it chose
                kept = list(later[0].kept or later[0].patches)
                continue
            if number == len(fixing.rounds):
                yield from self._plan_tests(number, kept)
            if number == len(fixing.rounds):
                break
            yield from self._test(number, kept)
            if (winner := fixing.winner(number)) is None:
                break
            kept.append(winner)
            self._context.say(wording.on_keeping(fixing.latest_tests()[winner]))
        while kept:
            number = self._round_to_confirm(kept)
            yield from self._confirm(number)
            if fixing.to_confirm(number) or (dropped := fixing.to_drop(number)) is None:
                return
            kept.remove(dropped)

    def _request(self, labels: FixLabels, change: Change, arm: str, **more: Any) -> Request:
        # One seed throughout, so that runs of the same program give the same weights.
        request = Request(program=self._program, arm=arm, change=self.options.settings | change, labels=labels, seed=0)
        return replace(request, **more)

    def _run(self, number: int, arm: int, repeat: int, role: RunPurpose = RunPurpose.TEST) -> Request:
        one, labels = self._fixing.rounds[number], FixLabels(role=role, round=number, arm=arm, repeat=repeat)
        # A patch can hang a script, or make it far slower.
        limit = None if arm == BASELINE else POLICY.hanging * self._seconds_for(one.steps) + 5
        return self._request(
            labels,
            one.change(arm),
            wording.arm_name(one, arm),
            steps=None if one.whole else one.steps,
            check_step=one.steps if one.whole else None,
            seconds=limit,
            hang_after=limit and limit + _COMPILING_SECONDS,
            bare=role == RunPurpose.TEST and self._may_be_bare(),
        )

    def _may_be_bare(self) -> bool:
        """Settings use the instruments, a user's patch is checked for its work, and only an optimizer shows weights."""
        first = self._first_look()
        return not (self.options.settings or self._plan.given) and bool(first and first.steps["updates"].all())

    def _seconds_for(self, steps: int) -> float:
        """What the unpatched script takes."""
        first = self._first_look()
        assert first is not None
        return seconds_to_reach(first, steps) * max(1.0, steps / first.step_count)

    def _has_time(self, runs: float, number: int, kept: Sequence[Patch] = ()) -> bool:
        """With enough left over to confirm what has been kept."""
        steps = self._fixing.rounds[number].steps
        look = self._fixing.look(number) if self._fixing.rounds[number].kept else None
        each = seconds_to_reach(look, steps) if look and look.step_count else self._seconds_for(steps)
        return self._context.seconds_left() > runs * each + self._seconds_to_confirm(kept)

    def _seconds_to_confirm(self, kept: Sequence[Patch]) -> float:
        return POLICY.looks[0] * (len(kept) + 1) * self._seconds_for(self._fixing.rounds[0].steps) if kept else 0.0

    def _add_round(self, one: FixRound) -> None:
        self._fixing.rounds.append(one)
        self.study.decide("rounds", self._fixing.rounds)

    def _plan_tests(self, number: int, kept: Sequence[Patch]) -> Iterator[Batch]:
        fixing, program, first = self._fixing, self._program, self._first_look()
        seconds = max(1.0, _LOOK_SHARE * (self._context.seconds_left() - self._seconds_to_confirm(kept)))
        if first is None or first.is_real or number:
            # A real training is looked at less closely, but tells how far to go.
            seconds = min(seconds, _LATER_LOOK_SECONDS) if number and first and not Evidence(first).worsens else seconds
            steps = first.step_count if first and first.cut_short else None
            steps = min(filter(None, [self.options.steps, steps]), default=None)
            seconds *= 2 if first and first.is_real else 1
            labels = FixLabels(role=RunPurpose.LOOK, round=number)
            arm = ("patched" if kept else "as it is") + ", inspected"
            request = self._request(labels, change_of(kept), arm, inspect=True, seconds=seconds, steps=steps)
            yield Batch([[request]], "looking for what is next" if number else "recording it")
        look, first = fixing.look(number) if number else self._first_look(), self._first_look()
        if look is None or first is None or (number and notes.why_useless(look)):
            return
        self.require_steps(look)
        if look.step_count < 2:
            raise UsageError(f"{program.name} made one step, which gives no rate. Give it more steps or --budget.")
        if plan := Evidence(look).trace_plan:
            labels, arm = (
                FixLabels(role=RunPurpose.TRACE, round=number),
                ("patched" if kept else "as it is") + ", traced",
            )
            yield Batch([[self._request(labels, change_of(kept), arm, steps=plan.stop, trace=plan)]], "tracing the GPU")
        evidence, earlier = Evidence(look, fixing.traced(number)), fixing.latest_tests().values()
        project = Project(program, evidence, change_of(kept).text_edits)
        offers, suspects = (list(self._plan.given), []) if self._plan.given else proposals.offered(project)
        offers += [one.patch for one in earlier if one.is_promising]
        offers = [one for one in offers if not (self._plan.same_result and one.visible)]
        refused = [one.patch for one in earlier if one.checked.flaw]
        self.study.decide("unparsed", (self.study.decided("unparsed", dict[str, str]) or {}) | project.unparsed)
        withheld = [*(self.study.decided("withheld", list[str]) or []), *proposals.withheld(program, offers)]
        self.study.decide("withheld", list(dict.fromkeys(withheld)))
        left = [one.hypothesis.where for one in suspects_in(evidence) if one.hypothesis.where]
        left += [where for row in evidence.account.rows for where in row.path]
        self.study.decide(f"lines {number}", {str(one): project.original(one).line for one in left})
        if patches := proposals.fitting(program, offers, kept, refused):
            steps, total = proposals.steps_to_show(evidence, suspects), None if first.cut_short else first.step_count
            whole = total is not None and (
                steps > total / 2 or (evidence.gauged_seconds < _SHORT_SECONDS and not look.cut_short)
            )
            steps = total if whole and total else steps
            self._add_round(
                FixRound(patches=tuple(patches), kept=tuple(kept), steps=steps, whole=whole, of_steps=total)
            )

    def _test(self, number: int, kept: Sequence[Patch]) -> Iterator[Batch]:
        fixing = self._fixing
        while True:
            yield from self._complete_checks(number, fixing.in_the_race(number))
            if not (arms := fixing.to_test(number)) or not self._has_time(len(arms) + 1, number, kept):
                return
            block = [self._run(number, arm, fixing.repeats(number)) for arm in (BASELINE, *arms)]
            yield Batch([block], wording.doing(fixing.rounds[number]))

    def _complete_checks(self, number: int, tests: dict[int, Tested]) -> Iterator[Batch]:
        """The further runs that only a patch which gains is worth."""
        lacks = {at: one.checked.lack for at, one in tests.items() if one.is_promising}
        for at in (at for at in lacks if lacks[at] == MissingRun.SKIPPING and self._has_time(2, number)):
            run, edit = self._run(number, BASELINE, 0, RunPurpose.SKIP), tests[at].patch.skips
            assert edit is not None
            block = [
                replace(
                    run,
                    arm=f"{how} {edit.place}",
                    change=run.change | Change(edits=(replace(edit, experiment=how),)),
                    labels=FixLabels(role=RunPurpose.SKIP, round=number, arm=at, repeat=repeat),
                )
                for repeat, how in enumerate((Experiment.CONTROL, Experiment.THIN))
            ]
            yield Batch([block], "checking that the update does not need it")
            lacks[at] = self._fixing.tests(number)[at].checked.lack
        if MissingRun.SEEDS in lacks.values() and self._has_time(len(SEEDS), number):
            runs = [replace(self._run(number, BASELINE, n, RunPurpose.SEED), seed=n, seed_offset=n) for n in SEEDS]
            yield Batch([runs], "measuring how the loss varies with the seed")

    def _round_to_confirm(self, kept: Sequence[Patch]) -> int:
        rounds = self._fixing.rounds
        for number, one in enumerate(rounds):
            if one.diff is not None and one.patches == tuple(kept):
                return number
        first, total = self._first_look(), rounds[0].of_steps
        assert first is not None
        # As far as the budget allows: what goes wrong late is then seen too.
        share = self._context.seconds_left() / (
            self._seconds_for(first.step_count) * (len(kept) + 1) * 2 * POLICY.looks[0]
        )
        steps = min(first.step_count, max(rounds[0].steps, math.floor(share * first.step_count)))
        diff = splicing.diff(self._program, change_of(kept).text_edits)
        self._add_round(FixRound(patches=tuple(kept), steps=steps, whole=steps == total, of_steps=total, diff=diff))
        return len(rounds) - 1

    def _confirm(self, number: int) -> Iterator[Batch]:
        fixing = self._fixing
        while True:
            yield from self._complete_checks(number, dict(enumerate([*fixing.changes(number), fixing.whole(number)])))
            if not (arms := fixing.to_confirm(number)) or not self._has_time(len(arms), number):
                return
            done = fixing.repeats(number)
            repeats = range(done, done + max(1, min(self._context.slots, pairs_to_next_look(done))))
            blocks = [[self._run(number, arm, repeat) for arm in (WHOLE, *arms)] for repeat in repeats]
            yield Batch(blocks, "confirming the patch on fresh runs")

    def read(self) -> Outcome:
        self._fixing.add(self.recordings())
        if (first := self._first_look()) is None or not first.step_count:
            raise PacelineError(notes.NOTHING_RECORDED.format(self.study.name))
        evidence = Evidence(first, self._fixing.traced(0))
        outcome = self.outcome_with_findings(evidence, suspects_in(evidence), [])
        fixed = wording.summed_up(self.study, self._fixing, outcome.findings)
        return replace(
            outcome,
            fixed=fixed,
            patch=fixed.patch,
            notes=[*wording.on_fixing(self.study, self._fixing), *outcome.notes],
        )
