"""The test of one remedy: what its runs show so far, and what more of them would cost."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from paceline.analysis.statistics import pairs_to_next_look
from paceline.core.change import NO_CHANGE, Change
from paceline.core.policy import POLICY
from paceline.core.serial import STORED_AS
from paceline.core.values import StrEnum
from paceline.probe.experiments import Reused
from paceline.rules.cause import Intervention, all_causes
from paceline.rules.finding import Finding
from paceline.rules.proof import Proof
from paceline.rules.setting import all_settings
from paceline.rules.window import StepTimes, StepWindow, window_for
from paceline.storage.recording.info import Labels
from paceline.storage.recording.recording import Recording
from paceline.study import proof as proofs

# Fresh runs also tell whether the loss stays the same, so they are preferred up to this cost.
_CHEAP_SECONDS = 90
# How long a test that can no longer prove anything goes on, in the hope of ruling the suspect out.
_PATIENCE_SECONDS = 12
_MARGINAL = 1.4  # a gain this near to what proves a cause could take all of the budget to settle
_VAGUE = 3  # an interval this many times as high as it is low is worth one more pair


class Role(StrEnum):
    LOOK = "look"
    TRACE = "trace"
    SWAP = "swap"  # a job's ranks, among its nodes
    TOGGLE = "flip"
    TEST = "test"


@dataclass(frozen=True, kw_only=True)
class DiagnosisLabels(Labels):
    role: Role
    layer: int
    brief: bool = False
    variant: Change = NO_CHANGE  # of a fresh run
    toggled: tuple[Change, ...] = field(default=(), metadata={STORED_AS: "flips"})


Run = tuple[DiagnosisLabels, Recording]


def seconds_to_reach(recording: Recording, steps: int) -> float:
    """What a rerun takes to get so far."""
    return float(recording.steps["done"].loc[: max(0, steps - 1)].iloc[-1] - recording.info.clock) + 0.2


class InterventionTest:
    def __init__(
        self,
        suspect: Finding,
        intervention: Intervention,
        runs: Sequence[Run],
        family: int,
        pace: Callable[[StepWindow, Recording], StepTimes | None],
    ) -> None:
        self.suspect, self.intervention, self.change = suspect, intervention, intervention.change
        self._runs, self._family = runs, family
        self.window = window_for(suspect.evidence, suspect.hypothesis)
        self.run_seconds = seconds_to_reach(suspect.evidence.recording, self.window.steps)
        self.reversible = [all_settings()[name].is_reversible() for name in self.change] == [
            True
        ] and not intervention.edits
        self.reversible &= suspect.evidence.job is None
        self.was_toggled = any(self.change in labels.toggled for labels, _ in runs)
        instrument = all_causes()[suspect.cause].instrument
        needed = [*self.change, *([instrument.name] if instrument else [])]  # or the change may have done nothing
        plain, own = (
            [run for run in runs if (run[0].role, run[0].variant) == (Role.TEST, one)]
            for one in (NO_CHANGE, self.change)
        )
        blocks = defaultdict(list)
        for labels, one in [*plain, *own]:
            if one.finished and not one.has_failed(*needed) and (found := pace(self.window, one)) is not None:
                blocks[labels.block].append((one, found))
        self._pairs = [pair for pair in blocks.values() if len(pair) == 2]
        self._failures = len(own) - len(self._pairs)
        self._reuses = [
            event for _, one in own for event in one.events_of_all_ranks(Reused) if event.edit in intervention.edits
        ]
        self._spent = sum(one.info.seconds for pair in self._pairs for one, _ in pair)

    @property
    def fresh_is_costly(self) -> bool:
        return POLICY.looks[0] * 1.5 * self.run_seconds > _CHEAP_SECONDS

    @property
    def pairs_wanted(self) -> int:
        return pairs_to_next_look(len(self._pairs)) if self._pairs or not self.intervention.edits else 1

    @property
    def seconds_to_next_look(self) -> float:
        done = len(self._pairs)
        each = self._spent / done + 0.2 if done else 1.5 * self.run_seconds
        return pairs_to_next_look(done) * each

    @property
    def seconds_to_toggle(self) -> float:
        return seconds_to_reach(self.suspect.evidence.recording, self.window.start + 1) + 10

    def _from_runs(self) -> Proof | None:
        paces = [(off[1], on[1]) for off, on in self._pairs]
        losses = [(off[0].steps["loss"].to_numpy(), on[0].steps["loss"].to_numpy()) for off, on in self._pairs]
        proof = proofs.from_runs(paces, losses, self.suspect.evidence.verdict, self.window, self._family)
        if proof is not None and (self.intervention.other_data or self.intervention.only_a_ceiling):
            return replace(proof, loss_change=None, same_result=None, counts=not self.intervention.only_a_ceiling)
        return replace(proof, counts=bool(self._same_weights)) if proof and self.intervention.edits else proof

    @cached_property
    def _same_weights(self) -> bool | None:
        return proofs.same_weights([(off[0], on[0]) for off, on in self._pairs]) if self._pairs else None

    @property
    def refuted(self) -> bool:
        """Whether its edits have changed the training."""
        return bool(self.intervention.edits) and (
            self._same_weights is False or any(one.differs for one in self._reuses)
        )

    @property
    def _leads_nowhere(self) -> bool:
        """An edit is a guess, and one pair shows most wrong guesses."""
        if self._failures or (self._pairs and not self._reuses):
            return True
        if self.intervention.only_a_ceiling:
            return False
        idle = self._pairs and all(off[1].slow < on[1].slow * POLICY.proving_bound for off, on in self._pairs)
        return self.refuted or bool(idle and self.suspect.hypothesis.speculative)

    def _from_blocks(self) -> Proof | None:
        verdict = self.suspect.evidence.verdict
        found = (proofs.from_blocks(one, self.change, verdict, self._family) for _, one in reversed(self._runs))
        return next(filter(None, found), None)

    @cached_property
    def state(self) -> tuple[Proof | None, bool]:
        """The best proof so far, and whether more runs would be wasted."""
        if self.intervention.edits and self._leads_nowhere:
            return None, True
        fresh, toggled = self._from_runs(), self._from_blocks()
        if fresh is not None and not fresh.counts:
            return fresh, True
        if fresh is not None and (fresh.gains or fresh.rules_out):
            vague = fresh.speedup.high > _VAGUE * fresh.speedup.low and fresh.pairs == POLICY.looks[0]
            return fresh, not (vague and self._spent < 2 * _PATIENCE_SECONDS and self._failures < 3)
        if (
            toggled is not None
            and self.fresh_is_costly
            and (toggled.gains or toggled.speedup.high < POLICY.proving_gain)
        ):
            return toggled, toggled.recurred or self.was_toggled
        if fresh is None:
            return toggled, self._failures >= 2
        return fresh, self._is_futile(fresh) or fresh.pairs == POLICY.looks[-1] or self._failures >= 3

    def _is_futile(self, proof: Proof) -> bool:
        speedup, policy = proof.speedup, proof.policy
        if proof.small_gain and speedup.high < policy.proving_gain:
            return True
        if policy.is_quiet and speedup.value >= policy.negligible_gain and not proof.small_gain:
            return False  # at this noise a few more pairs will make even a small gain certain
        hopeless = speedup.high < policy.proving_gain or (
            speedup.value < POLICY.winning_gain and proof.pairs > policy.looks[0]
        )
        # With no gain in sight, only ruling it out is left, which not every remedy can do.
        tired = self._spent > _PATIENCE_SECONDS or not self.intervention.decisive or not proof.recurred
        if speedup.value < _MARGINAL and self._spent > 6 * _PATIENCE_SECONDS and proof.pairs > policy.looks[2]:
            return True
        return (hopeless and tired) or (speedup.value < policy.proving_gain and self._spent > 3 * _PATIENCE_SECONDS)

    def budget_to_settle(self) -> int:
        seconds = self.run_seconds + (
            self.seconds_to_toggle if self.reversible else 2 * POLICY.looks[0] * self.run_seconds
        )
        return int(np.ceil((1.7 * seconds + 30) / 60) * 60)
