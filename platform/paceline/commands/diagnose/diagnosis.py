"""Where a diagnosis stands, and what it should run next. Both follow from its recordings alone.

It works in layers. A layer looks at the script, then tests each suspect. Changes that gain stay
on for the next layer, where a second fault no longer hides behind the first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from paceline.analysis.evidence import Evidence
from paceline.analysis.shape import Shape
from paceline.commands.diagnose.intervention_test import DiagnosisLabels, InterventionTest, Role, Run, seconds_to_reach
from paceline.core.change import Change
from paceline.core.serial import STORED_AS
from paceline.probe.events import Limit
from paceline.probe.spec import TracePlan
from paceline.rules.cause import Hypothesis, Intervention
from paceline.rules.finding import Finding, FindingStatus, suspects_in
from paceline.rules.window import StepWindow, window_for
from paceline.storage.recording.recording import Recording

_MOST_LAYERS, _MOST_LOOKS = 3, 3
_CHEAP_LOOK_SECONDS = 25
_ROOM_FOR_TWO_LOOKS_SECONDS = 150
_OBVIOUS_SLOWDOWN = 4
_EARLIEST_TOGGLE = 20


@dataclass(frozen=True)
class DiagnosePlan:
    earlier: str | None = field(default=None, metadata={STORED_AS: "from"})  # the folder of a `run`
    script_changed: bool = False
    unlike: Sequence[str] = ()  # what else differs from that run


@dataclass(frozen=True, kw_only=True)
class NextBlock:
    role: Role
    layer: int
    base: Change
    variants: tuple[Change, ...] = ()
    causes: tuple[str, ...] = ()  # that the variants test
    steps: int | None = None
    toggle_at: int | None = None
    brief: bool = False
    trace: TracePlan | None = None
    placement: tuple[str, ...] = ()
    repeats: int = 1  # that are wanted anyway, and so can run side by side


class Diagnosis:
    def __init__(self, base: Change, earlier: Recording | None = None) -> None:
        """`earlier` is a real training of the script, which then gives the shape and the suspects."""
        self._base, self._earlier = base, earlier
        self.evidence = cache(Evidence)
        self.pace = cache(StepWindow.pace)
        self.runs: list[Run] = []
        self.layers: list[DiagnosisRound] = []

    def add(self, recordings: Iterable[Recording]) -> None:
        self.runs += [(one.info.labels(DiagnosisLabels), one) for one in recordings]

    def review(self, seconds_left: float = 0.0) -> NextBlock | None:
        """Bring `layers` up to date, and return what is still worth running in that time."""
        self.layers = []
        base, scale = self._base, 1.0
        for number in range(_MOST_LAYERS):
            layer = DiagnosisRound(self, number, base, self._earlier if number == 0 else None)
            block = layer.review(scale, seconds_left)
            if layer.evidence is None:
                return block
            self.layers.append(layer)
            fixed = [
                (one, one.intervention)
                for one in layer.suspects
                if one.gains and one.intervention and one.intervention.representative
            ]
            if block is not None or not fixed:
                return block
            for one, intervention in fixed:
                base |= intervention.change
                scale *= 1 - (one.lost_share or 0) / one.scale
        return None

    def suspects(self) -> list[Finding]:
        """Of all layers. A later one has the better view, except of what has been shown to gain."""
        found: dict[tuple[str, str], Finding] = {}
        for layer in self.layers:
            raised = set(found)
            # What was never settled, and is not seen again, went with the fault that was removed.
            found = {key: one for key, one in found.items() if _is_settled(one) or not layer.reaches(one)}
            for one in layer.suspects:
                open_question = one.identity in raised and one.identity not in found and not one.is_general
                shown = one.gains or one.small_gain or one.status == FindingStatus.LOCATED or one.still_growing
                if (layer.number == 0 or open_question or shown) and not (one.is_withdrawn and one.identity in found):
                    found[one.identity] = one
        return list(found.values())


class DiagnosisRound:
    def __init__(self, diagnosis: Diagnosis, number: int, base: Change, earlier: Recording | None) -> None:
        self._diagnosis, self.number, self.base = diagnosis, number, base
        self._runs = [run for run in diagnosis.runs if run[0].layer == number]
        self._before = [one for layer in diagnosis.layers for one in layer.suspects]
        self._earlier = diagnosis.evidence(earlier) if earlier else None
        looks = [run for run in self._runs if run[0].role == Role.LOOK]
        # A brief look that was cut short gives an early account. It stands in only until a longer one is there.
        self.preview = next((one for labels, one in looks if labels.brief and one.stopped_by == Limit.TIME), None)
        self._attempts = [one for _, one in looks if one is not self.preview or len(looks) == 1]
        self._traced = next((one for labels, one in self._runs if labels.role == Role.TRACE), None)
        self._swapped = tuple(one for labels, one in self._runs if labels.role == Role.SWAP)
        self.looks = [
            diagnosis.evidence(one, self._traced, self._swapped)
            for one in self._attempts
            if len(one.steps) and not one.failed
        ]
        self.evidence = self._earlier or self._representative()
        self.suspects: list[Finding] = []

    def _representative(self) -> Evidence | None:
        """A look with the shape that most of them have; of those, the least disturbed."""

        def order(look: Evidence) -> tuple[int, int, bool, float]:
            verdict = look.verdict
            alike = [other.verdict for other in self.looks if other.verdict.changes == verdict.changes]
            same = sum(other.shape == verdict.shape for other in alike)
            return -len(alike), -same, verdict.changes, round(verdict.stolen_share, 1)

        return min(self.looks, key=order, default=None)

    def reaches(self, suspect: Finding) -> bool:
        """Whether this layer's look went far enough to see an earlier layer's suspect again."""
        assert self.evidence is not None
        earlier = suspect.evidence.verdict
        return not earlier.changes or self.evidence.verdict.steps >= 0.9 * earlier.steps

    def review(self, scale: float, left: float) -> NextBlock | None:
        if self.evidence is None:
            return self._next_look(left)
        fixed = [one for one in self._before if one.gains]
        after = tuple(dict.fromkeys(one.cause for one in fixed))
        found = [one for one in self._gather(self.evidence) if all(one.identity != done.identity for done in fixed)]
        # What is left of a statement that an edit has thinned out is no second fault.
        edited = {
            where for one in fixed if one.intervention and one.intervention.edits for where in one.hypothesis.lines
        }
        found = [one for one in found if not (one.is_general and one.hypothesis.where in edited)]
        found = [one for one in found if self.number < _MOST_LAYERS - 1 or not one.hypothesis.speculative]
        self.suspects = [replace(one, scale=scale, after=after) for one in found]
        look = self._next_swap(left) or self._next_trace(left) or self._next_look(left)
        return self._next_test(0.0 if look else left) or look

    def _next_swap(self, left: float) -> NextBlock | None:
        """Each node takes over the ranks of the next, to see whether the slowness follows the node or the rank."""
        for look in self.looks if not self._swapped else ():
            steps = window_for(look, Hypothesis("", "", wall_steps=0)).steps
            if look.job and look.job.late_node and 2 * seconds_to_reach(look.recording, steps) < left:
                nodes = (*look.job.nodes[1:], look.job.nodes[0])
                return NextBlock(role=Role.SWAP, layer=self.number, base=self.base, steps=steps, placement=nodes)
        return None

    def _next_trace(self, left: float) -> NextBlock | None:
        for look in self.looks if self._traced is None else ():
            if (plan := look.trace_plan) and seconds_to_reach(look.recording, plan.stop) < left:
                return NextBlock(role=Role.TRACE, layer=self.number, base=self.base, steps=plan.stop, trace=plan)
        return None

    def _gather(self, evidence: Evidence) -> list[Finding]:
        others = [one for look in self.looks if look is not evidence for one in suspects_in(look)]
        found = {one.identity: one for one in suspects_in(evidence)}
        if any(look.slow_node for look in self.looks):
            found = {key: one for key, one in found.items() if one.hypothesis.rank is None or one.hypothesis.shown}
        if self._earlier is None:
            seen = [one.identity for one in [*found.values(), *others]]
            for one in (one for one in others if one.status == FindingStatus.LOCATED):
                found.setdefault(one.identity, one)
            once = [key for key in found if seen.count(key) == 1 and len(self.looks) > 1]
            return [replace(one, once_in=len(self.looks)) if key in once else one for key, one in found.items()]
        # A real training is looked at less closely, so it may not have shown the line, or the cause.
        placed = {one.cause for one in found.values() if one.hypothesis.where}
        for one in others:
            if (known := found.get(one.identity)) is None and not (one.is_general and one.cause in placed):
                found[one.identity] = one
            elif known is not None and one.hypothesis.where and not one.is_general:
                closer = replace(known.hypothesis, where=one.hypothesis.where, fix=one.hypothesis.fix)
                found[one.identity] = replace(known, hypothesis=closer)
        return list(found.values())

    def _next_look(self, left: float) -> NextBlock | None:
        look = partial(NextBlock, role=Role.LOOK, layer=self.number, base=self.base)
        if not self._attempts and self._earlier is not None:
            tests = [
                self._test_of(one, intervention)
                for one in self.suspects
                for intervention in one.hypothesis.interventions[:1]
            ]
            if toggles := [test for test in tests if test.reversible]:
                at = max(_EARLIEST_TOGGLE, *(test.window.start for test in toggles))
                return look(toggle_at=at, variants=tuple(test.change for test in toggles))
            count = self._earlier.verdict.steps
            return look(steps=count if seconds_to_reach(self._earlier.recording, count) < left / 8 else min(count, 200))
        if not self._attempts and self.number == 0:
            return look(brief=left > _ROOM_FOR_TWO_LOOKS_SECONDS)
        if self._attempts == [self.preview] and left > _ROOM_FOR_TWO_LOOKS_SECONDS / 2:
            return look()
        if not self._attempts:
            first = self._diagnosis.layers[0].evidence
            assert first is not None
            # A steady training shows its next fault as soon as it showed its first.
            steady = first.verdict.shape == Shape.STEADY and not first.trend
            steps = min(first.verdict.steps, max(1000, first.verdict.steps // 5)) if steady else first.verdict.steps
            return look(steps=steps if first.recording.cut_short or steady else None) if left > 5 else None
        if self.evidence is None or self._earlier is not None or len(self._attempts) >= _MOST_LOOKS:
            return None
        verdict, cost = self.evidence.verdict, seconds_to_reach(self.evidence.recording, self.evidence.verdict.steps)
        if cost > min(_CHEAP_LOOK_SECONDS, left / 6):
            return None
        if len(self.looks) == 1:
            obvious = verdict.worsens and (verdict.slowdown or 0) >= _OBVIOUS_SLOWDOWN and verdict.stolen_share < 0.1
            tested = any(one.hypothesis.interventions for one in self.suspects)
            calm = not verdict.changes and (tested or (self.number > 0 and not self.suspects))
            again = not (calm or (obvious and tested))
        else:
            differ = len({one.verdict.changes for one in self.looks}) > 1
            again = differ or any(one.once_in and one.hypothesis.share for one in self.suspects)
        return look(steps=verdict.steps if self.evidence.recording.stopped_by else None) if again else None

    def _test_of(self, suspect: Finding, intervention: Intervention) -> InterventionTest:
        family = sum(bool(one.hypothesis.interventions) for one in self.suspects)
        return InterventionTest(suspect, intervention, self._runs, family, self._diagnosis.pace)

    def _open_tests(self) -> dict[int, InterventionTest]:
        """Give each suspect its proof so far, and return by its position the test that it still needs."""
        tests: dict[int, InterventionTest] = {}
        for at, one in sorted(
            enumerate(self.suspects), key=lambda pair: sum(other.contains(pair[1]) for other in self.suspects)
        ):
            # A general cause waits for the specific ones inside it, and is not tested if they explain it.
            waits = any(self.suspects[n].contains(one) for n in tests)
            done = [
                other
                for other in [*self._before, *self.suspects]
                if other.gains or not other.is_general or not one.hypothesis.speculative
            ]
            if not (one.is_general and (waits or one.left_beside(done) == 0)):
                self.suspects[at], test = self._settle(one)
                tests |= {at: test} if test else {}
        # Beside a fault that large, the others are tested more cheaply and more clearly in the next layer.
        return {} if any(_dwarfs_the_rest(one) for at, one in enumerate(self.suspects) if at not in tests) else tests

    def _settle(self, suspect: Finding) -> tuple[Finding, InterventionTest | None]:
        """Try its remedies in order, up to one that gains or needs more runs."""
        for intervention in suspect.hypothesis.interventions:
            test = self._test_of(suspect, intervention)
            proof, settled = test.state
            if proof and (
                proof.gains
                or not suspect.proof
                or ((intervention.decisive or proof.small_gain) and not suspect.small_gain)
            ):
                suspect = replace(suspect, intervention=intervention, proof=proof)
            if not settled or suspect.gains:
                return suspect, None if settled else test
            if test.refuted:
                suspect = replace(suspect, refuted=True)
            elif proof is None and not intervention.edits:
                suspect = replace(suspect, untestable=(*suspect.untestable, intervention.change))
        return suspect, None

    def _next_test(self, left: float) -> NextBlock | None:
        def block(role: Role, tests: Sequence[InterventionTest]) -> NextBlock:
            variants = tuple(dict.fromkeys(test.change for test in tests))
            causes = tuple(dict.fromkeys(test.suspect.cause for test in tests))
            return NextBlock(role=role, layer=self.number, base=self.base, variants=variants, causes=causes)

        affordable = []
        for at, test in self._open_tests().items():
            may_toggle = test.reversible and not test.was_toggled and test.seconds_to_toggle < left
            if may_toggle and (test.seconds_to_next_look > left or test.fresh_is_costly):
                return replace(block(Role.TOGGLE, [test]), toggle_at=max(test.window.start, _EARLIEST_TOGGLE))
            if test.seconds_to_next_look <= left:
                affordable.append(test)
                left -= test.seconds_to_next_look / 2  # they share the baseline
            elif not self.suspects[at].gains:
                self.suspects[at] = replace(self.suspects[at], budget_to_settle=test.budget_to_settle())
        if not affordable:
            return None
        steps = min(test.window.steps for test in affordable)
        tests = [test for test in affordable if test.window.steps == steps]
        return replace(block(Role.TEST, tests), steps=steps, repeats=min(test.pairs_wanted for test in tests))


def _is_settled(suspect: Finding) -> bool:
    return suspect.gains or suspect.small_gain or suspect.status == FindingStatus.RULED_OUT


def _dwarfs_the_rest(suspect: Finding) -> bool:
    large = suspect.gains and (suspect.lost_share or 0) >= suspect.scale / 2
    return large and suspect.intervention is not None and suspect.intervention.representative
