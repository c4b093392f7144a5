"""The runs of a `fix`, in order: profile, screen and keep the best, again and again; then confirm what was kept."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.cluster.runner.request import Request
from paceline.commands.base import require_steps
from paceline.commands.fix import proposals, sections
from paceline.commands.fix.patch_test import PatchTest
from paceline.commands.fix.plan import ALL_PATCHES, BASELINE, FixDecisions, FixLabels, FixRound, change_of
from paceline.commands.fix.rounds import FixProgress
from paceline.core.change import Change, Experiment
from paceline.core.errors import UsageError
from paceline.core.policy import POLICY
from paceline.core.workload import text_edits
from paceline.report import notes
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.detection import suspects_in
from paceline.rules.finding import Finding
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study
from paceline.study.checks import SEEDS, MissingRun
from paceline.study.costs import seconds_to_reach
from paceline.study.engine.command import Batch, Context
from paceline.study.labels import Role
from paceline.study.paired_test import FEWEST_PAIRS, pairs_to_next_analysis

_MOST_SCREENINGS = 6  # and one more for each patch of the user's
_PROFILE_SHARE = 0.15  # of the time left: the most that a profiling run may take
_LATER_PROFILE_SECONDS = 15  # enough for a script that does not slow down
_SHORT_SCRIPT_SECONDS = 2  # such a script always runs to its end
_LIMIT_MARGIN_SECONDS = 5  # on the time limit of a patched run
_COMPILING_SECONDS = 300  # a patch may stand still for so long before it counts as hung


class FixPlanner:
    """Yields the batches of a `fix`. Its caller adds each batch's recordings to `progress` before it resumes.

    `first_profile` gives the recording of the unpatched script, once there is one.
    """

    def __init__(
        self, study: Study, progress: FixProgress, context: Context, first_profile: Callable[[], Recording | None]
    ) -> None:
        self._study = study
        self._options = study.options
        self._plan = progress.plan
        self._progress = progress
        self._context = context
        self._program = context.programs[0]
        self._first_profile = first_profile
        self._kept: list[Patch] = []

    def batches(self) -> Iterator[Batch]:
        yield from self._screenings()
        while self._kept:
            number = self._round_to_confirm()
            yield from self._confirm(number)
            if self._progress.arms_to_confirm(number):  # the budget has ended
                return
            dropped = self._progress.change_to_drop(number)
            if dropped is None:
                return
            self._kept.remove(dropped)

    def _screenings(self) -> Iterator[Batch]:
        rounds = self._progress.rounds
        for number in range(_MOST_SCREENINGS + len(self._plan.given)):
            if number < len(rounds) and rounds[number].is_confirmation:
                return
            if number + 1 < len(rounds):  # a resumed study stands by what it chose
                following = rounds[number + 1]
                self._kept = list(following.patches if following.is_confirmation else following.kept)
                continue
            if number == len(rounds):
                yield from self._plan_screening(number)
            if number == len(rounds):  # nothing is left to try
                return
            yield from self._screen(number)
            winner = self._progress.winner(number)
            if winner is None:
                return
            self._kept.append(winner)
            self._context.say(sections.on_keeping(self._progress.latest_screened()[winner]))

    # Requests.

    def _request(self, labels: FixLabels, change: Change, arm: str) -> Request:
        # One seed throughout, so that runs of the same program give the same weights.
        return Request(program=self._program, arm=arm, change=self._options.settings | change, labels=labels, seed=0)

    def _run_of_round(self, number: int, arm: int, repeat: int, role: Role = Role.TEST) -> Request:
        planned = self._progress.rounds[number]
        labels = FixLabels(role=role, round=number, arm=arm, repeat=repeat)
        request = replace(
            self._request(labels, planned.change(arm), sections.arm_name(planned, arm)),
            steps=None if planned.whole else planned.steps,
            check_step=planned.steps if planned.whole else None,
            bare=role == Role.TEST and self._may_be_bare(),
        )
        if arm == BASELINE:
            return request
        # A patch can hang a script, or make it far slower.
        limit = POLICY.hanging * self._unpatched_seconds(planned.steps) + _LIMIT_MARGIN_SECONDS
        return replace(request, seconds=limit, hang_after=limit + _COMPILING_SECONDS)

    def _may_be_bare(self) -> bool:
        """Whether timed runs can do without the probe's instruments.

        Settings use those, a user's patch is checked for its work, and only an optimizer shows the weights.
        """
        if self._options.settings or self._plan.given:
            return False
        return bool(self._unpatched.steps["updates"].all())

    # Time.

    @property
    def _unpatched(self) -> Recording:
        recording = self._first_profile()
        assert recording is not None
        return recording

    def _unpatched_seconds(self, steps: int) -> float:
        recording = self._unpatched
        return seconds_to_reach(recording, steps) * max(1.0, steps / recording.step_count)

    def _seconds_to_confirm(self) -> float:
        """Return the least time that confirming the kept patches takes."""
        if not self._kept:
            return 0.0
        return FEWEST_PAIRS * (len(self._kept) + 1) * self._unpatched_seconds(self._progress.rounds[0].steps)

    def _has_time(self, runs: int, number: int, reserve_seconds: float = 0.0) -> bool:
        planned = self._progress.rounds[number]
        profile = self._progress.profile(number) if planned.kept else None
        if profile and profile.step_count:
            run_seconds = seconds_to_reach(profile, planned.steps)
        else:
            run_seconds = self._unpatched_seconds(planned.steps)
        return self._context.seconds_left() > runs * run_seconds + reserve_seconds

    # Screening.

    def _plan_screening(self, number: int) -> Iterator[Batch]:
        """Profile the script with the kept patches, and add a round if there are further patches to try."""
        first = self._first_profile()
        if first is None or first.is_real or number:
            doing = "looking for what is next" if number else "recording it"
            yield Batch([[self._profiling_run(number, first)]], doing)
        profile = self._progress.profile(number) if number else self._first_profile()
        if profile is None or (number and notes.why_useless(profile)):
            return
        require_steps(profile)
        if profile.step_count <= 1:
            raise UsageError(
                f"{self._program.name} made one step, which gives no rate. Give it more steps or --budget."
            )
        if trace_plan := Evidence(profile).trace_plan:
            request = self._run_with_kept(Role.TRACE, number, "traced")
            yield Batch([[replace(request, steps=trace_plan.stop, trace=trace_plan)]], "tracing the GPU")
        self._propose(number, Evidence(profile, self._progress.traced(number)))

    def _run_with_kept(self, role: Role, number: int, how: str) -> Request:
        source = "patched" if self._kept else "as it is"
        return self._request(FixLabels(role=role, round=number), change_of(self._kept), f"{source}, {how}")

    def _profiling_run(self, number: int, first: Recording | None) -> Request:
        seconds = max(1.0, _PROFILE_SHARE * (self._context.seconds_left() - self._seconds_to_confirm()))
        steps = self._options.steps
        if first is not None:
            if number and not Evidence(first).worsens:
                seconds = min(seconds, _LATER_PROFILE_SECONDS)
            if first.is_real:  # a real training is inspected less closely, but tells how far to go
                seconds *= 2
            if first.cut_short:
                steps = min(filter(None, [steps, first.step_count]), default=None)
        request = self._run_with_kept(Role.PROFILE, number, "inspected")
        return replace(request, inspect=True, seconds=seconds, steps=steps)

    def _propose(self, number: int, evidence: Evidence) -> None:
        project = Project(self._program, evidence, change_of(self._kept).text_edits)
        offers, suspects = (list(self._plan.given), []) if self._plan.given else proposals.offered(project)
        earlier_tests = self._progress.latest_screened().values()
        offers += [test.patch for test in earlier_tests if test.is_promising]
        if self._plan.same_result:
            offers = [patch for patch in offers if not patch.visible]
        rejected = [test.patch for test in earlier_tests if test.check.rejection]
        shortlist = proposals.shortlist(self._program, offers, self._kept, rejected)
        with self._study.deciding(FixDecisions) as decisions:
            decisions.unparsed |= project.unparsed
            decisions.withheld = list(dict.fromkeys([*decisions.withheld, *shortlist.withheld]))
            decisions.original_lines[str(number)] = _original_lines(project, evidence)
        if shortlist.patches:
            self._add_round(self._screening_of(shortlist.patches, evidence, suspects))

    def _screening_of(self, patches: Sequence[Patch], evidence: Evidence, suspects: Sequence[Finding]) -> FixRound:
        steps = proposals.steps_to_show(evidence, suspects)
        script_steps = None if self._unpatched.cut_short else self._unpatched.step_count
        is_short = evidence.instrumented_seconds < _SHORT_SCRIPT_SECONDS and not evidence.recording.cut_short
        whole = False
        if script_steps is not None and (steps > script_steps / 2 or is_short):
            steps, whole = script_steps, True
        return FixRound(patches=tuple(patches), kept=tuple(self._kept), steps=steps, whole=whole, of_steps=script_steps)

    def _add_round(self, planned: FixRound) -> None:
        self._progress.rounds.append(planned)
        with self._study.deciding(FixDecisions) as decisions:
            decisions.rounds = self._progress.rounds

    def _screen(self, number: int) -> Iterator[Batch]:
        progress = self._progress
        while True:
            yield from self._complete_checks(number, progress.contenders(number))
            arms = progress.arms_to_screen(number)
            if not arms or not self._has_time(len(arms) + 1, number, self._seconds_to_confirm()):
                return
            repeat = progress.repeats(number)
            block = [self._run_of_round(number, arm, repeat) for arm in (BASELINE, *arms)]
            yield Batch([block], sections.doing(progress.rounds[number]))

    # Checks.

    def _complete_checks(self, number: int, tests: dict[int, PatchTest]) -> Iterator[Batch]:
        """Yield the further runs that checks are waiting for. Only a patch that gains is worth those."""
        needs_seeds = False
        for arm, test in tests.items():
            missing = test.check.missing if test.is_promising else None
            if missing == MissingRun.SKIPPING and self._has_time(2, number):
                block = self._skipping_runs(number, arm, test.patch)
                yield Batch([block], "checking that the update does not need it")
                missing = self._progress.screened(number)[arm].check.missing
            needs_seeds |= missing == MissingRun.SEEDS
        if needs_seeds and self._has_time(len(SEEDS), number):
            block = []
            for seed in SEEDS:
                run = self._run_of_round(number, BASELINE, seed, Role.SEED)
                block.append(replace(run, seed=seed, seed_offset=seed))
            yield Batch([block], "measuring how the loss varies with the seed")

    def _skipping_runs(self, number: int, arm: int, patch: Patch) -> list[Request]:
        """Return a control, and a run that skips the statement which the patch skips."""
        assert patch.skips is not None
        baseline = self._run_of_round(number, BASELINE, 0, Role.SKIP)
        runs = []
        for repeat, experiment in enumerate((Experiment.CONTROL, Experiment.THROTTLE)):
            change = baseline.change | Change(edits=(replace(patch.skips, experiment=experiment),))
            labels = FixLabels(role=Role.SKIP, round=number, arm=arm, repeat=repeat)
            runs.append(replace(baseline, arm=f"{experiment} {patch.skips.place}", change=change, labels=labels))
        return runs

    # Confirming.

    def _round_to_confirm(self) -> int:
        """Return the number of the round that confirms the kept patches, and plan it if it is new."""
        rounds, patches = self._progress.rounds, tuple(self._kept)
        for number in self._progress.confirmations:
            if rounds[number].patches == patches:
                return number
        # Run as far as the budget allows, with room for twice the fewest pairs: what goes wrong late is then seen too.
        recorded_steps, script_steps = self._unpatched.step_count, rounds[0].of_steps
        runs = 2 * FEWEST_PAIRS * (len(patches) + 1)
        affordable_share = self._context.seconds_left() / (runs * self._unpatched_seconds(recorded_steps))
        steps = min(recorded_steps, max(rounds[0].steps, math.floor(affordable_share * recorded_steps)))
        diff = text_edits.diff(self._program, change_of(patches).text_edits)
        whole = steps == script_steps
        self._add_round(FixRound(patches=patches, steps=steps, whole=whole, of_steps=script_steps, diff=diff))
        return len(rounds) - 1

    def _confirm(self, number: int) -> Iterator[Batch]:
        progress = self._progress
        while True:
            tests = progress.each_change(number)
            if len(tests) > 1:  # a single change is the whole patch
                tests.append(progress.all_changes(number))
            yield from self._complete_checks(number, dict(enumerate(tests)))
            arms = progress.arms_to_confirm(number)
            if not arms or not self._has_time(len(arms), number):
                return
            done = progress.repeats(number)
            side_by_side = max(1, min(self._context.slots, pairs_to_next_analysis(done)))
            blocks = []
            for repeat in range(done, done + side_by_side):
                blocks.append([self._run_of_round(number, arm, repeat) for arm in (ALL_PATCHES, *arms)])
            yield Batch(blocks, "confirming the patch on fresh runs")


def _original_lines(project: Project, evidence: Evidence) -> dict[str, int]:
    """Map each place that a finding may name in the patched source to its line in the user's file."""
    places = [suspect.hypothesis.where for suspect in suspects_in(evidence) if suspect.hypothesis.where]
    for row in evidence.account.rows:
        places += row.path
    return {str(place): project.original(place).line for place in places}
