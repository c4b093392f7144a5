"""Where a diagnosis stands, and what it should run next. Both follow from its recordings alone.

It works in layers. A layer looks at the script, then tests each suspect. Switches that gain stay
on for the next layer, where a second fault no longer hides behind the first.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from paceline import settings as settings_module
from paceline.analysis import proof as proofs
from paceline.analysis.evidence import Evidence
from paceline.analysis.findings import LOCATED, RULED_OUT, Suspect, suspects_in
from paceline.analysis.proof import PROVING_GAIN, Proof
from paceline.analysis.statistics import LOOKS
from paceline.analysis.stretch import Stretch, stretch_for
from paceline.causes import all_causes
from paceline.causes._base import Remedy
from paceline.recording import Recording
from paceline.settings import Settings

LOOK, FLIP, TEST = "look", "flip", "test"
_MOST_LAYERS, _MOST_LOOKS = 3, 3
_CHEAP_LOOK_SECONDS = 25
# Fresh runs also tell whether the loss stays the same, so they are preferred up to this cost.
_CHEAP_TEST_SECONDS = 90
# How long a test that can no longer prove anything goes on, in the hope of ruling the suspect out.
_PATIENCE_SECONDS = 12
_OBVIOUS_SLOWDOWN = 4
_VAGUE = 3  # an interval this many times as high as it is low is worth one more pair


@dataclass(frozen=True, kw_only=True)
class Step:
    """One block to run."""

    role: str
    layer: int
    base: Settings
    variants: tuple[Settings, ...] = ()
    steps: int | None = None
    flip_at: int | None = None
    doing: str


class Inquiry:
    def __init__(self, base: Settings, earlier: Recording | None = None) -> None:
        self._base, self._earlier = base, earlier
        self.evidence = cache(Evidence)
        self.pace = cache(Stretch.pace)
        self.layers: list[Layer] = []

    def review(self, recordings: Sequence[Recording], seconds_left: float = 0.0) -> Step | None:
        """Bring `layers` up to date, and return what is still worth running in that time."""
        self.layers = []
        base, scale = self._base, 1.0
        for number in range(_MOST_LAYERS):
            own = [one for one in recordings if one.labels["layer"] == number]
            layer = Layer(self, number, base, own, self._earlier if number == 0 else None)
            step = layer.review(scale, seconds_left)
            if layer.evidence is None:
                return step
            self.layers.append(layer)
            fixed = [one for one in layer.suspects if one.gains and one.remedy and one.remedy.representative]
            if step is not None or not fixed:
                return step
            for one in fixed:
                assert one.remedy is not None and one.proof is not None
                base = base | one.remedy.settings
                scale /= one.proof.speedup.value
        return None

    def suspects(self) -> list[Suspect]:
        """Of all layers. A later one has the better view, except of what has been shown to gain."""
        found: dict[tuple[str, str], Suspect] = {}
        for layer in self.layers:
            raised = set(found)
            # What was never settled, and is not seen again, went with the fault that was switched off.
            found = {key: one for key, one in found.items() if one.gains or one.status == RULED_OUT}
            for one in layer.suspects:
                open_question = one.identity in raised and one.identity not in found
                if layer.number == 0 or open_question or one.gains or one.status == LOCATED or one.still_growing:
                    found[one.identity] = one
        return list(found.values())


class Layer:
    def __init__(
        self, inquiry: Inquiry, number: int, base: Settings, recordings: list[Recording], earlier: Recording | None
    ) -> None:
        self._inquiry, self.number, self.base, self._recordings = inquiry, number, base, recordings
        self._earlier = earlier and inquiry.evidence(earlier)
        self._attempts = [one for one in recordings if one.labels["role"] == LOOK]
        usable = [one for one in self._attempts if len(one.steps) and one.info["status"] != "failed"]
        self.looks = [inquiry.evidence(one) for one in usable]
        self.evidence = self._earlier or self._representative()
        self.suspects: list[Suspect] = []

    def _representative(self) -> Evidence | None:
        """A look with the shape that most of them have; of those, the least disturbed."""

        def order(look: Evidence) -> tuple[int, int, bool, float]:
            verdict = look.verdict
            alike = [other.verdict for other in self.looks if other.verdict.changes == verdict.changes]
            same = sum(other.shape == verdict.shape for other in alike)
            return -len(alike), -same, verdict.changes, round(verdict.stolen_share, 1)

        return min(self.looks, key=order, default=None)

    def review(self, scale: float, left: float) -> Step | None:
        if self.evidence is not None:
            self._gather(scale)
        step = self._next_look(left)
        return (self._next_test(0.0 if step else left) or step) if self.evidence else step

    def _gather(self, scale: float) -> None:
        assert self.evidence is not None
        fixed = [one for layer in self._inquiry.layers for one in layer.suspects if one.gains]
        others = [suspects_in(look) for look in self.looks if look is not self.evidence]
        found = {one.identity: one for one in suspects_in(self.evidence)}
        for one in found.values():
            seen = any(other.identity == one.identity for look in others for other in look)
            one.repeated = seen or not others or self._earlier is not None
        for one in (one for look in others for one in look if one.identity not in found):
            if self._earlier is not None and not all_causes()[one.cause].general:
                found[one.identity] = one  # only a trial run is inspected
            elif self._earlier is None and one.status == LOCATED:
                one.repeated = sum(other.identity == one.identity for look in others for other in look) > 1
                found[one.identity] = one
        self.suspects = [one for one in found.values() if all(one.identity != done.identity for done in fixed)]
        for one in self.suspects:
            one.scale = scale
            if not one.repeated and one.suspicion.share:
                one.remarks.append(f"Only one of {len(self.looks)} runs showed it.")
            if fixed:
                titles = dict.fromkeys(all_causes()[done.cause].title for done in fixed)
                one.remarks.append(f"Measured once the training was rid of {' and '.join(titles)}.")

    def _next_look(self, left: float) -> Step | None:
        def look(doing: str, **more: Any) -> Step:
            return Step(role=LOOK, layer=self.number, base=self.base, doing=doing, **more)

        if not self._attempts and self._earlier is not None:
            flips = [(one, r) for one in self.suspects for r in one.suspicion.remedies[:1] if _reversible(one, r)]
            stretch = self._stretch()
            variants = tuple(remedy.settings for _, remedy in flips)
            if variants:
                return look("going to where it was slow", flip_at=max(stretch.start, 20), variants=variants)
            reachable = self._cost(stretch.steps) < left / 8
            return look("inspecting it", steps=stretch.steps if reachable else min(stretch.steps, 200))
        if not self._attempts and self.number == 0:
            return look("recording it")
        if not self._attempts:
            first = self._inquiry.layers[0].evidence
            assert first is not None
            cut = bool(first.recording.events("stopped")) or not first.recording.finished
            steps = first.verdict.steps if cut else None
            return look("looking for a second fault", steps=steps) if left > 5 else None
        if self.evidence is None or self._earlier is not None or len(self._attempts) >= _MOST_LOOKS:
            return None
        verdict, cost = self.evidence.verdict, self._cost(self.evidence.verdict.steps)
        if cost > min(_CHEAP_LOOK_SECONDS, left / 6):
            return None
        if len(self.looks) == 1:
            obvious = verdict.worsens and (verdict.slowdown or 0) >= _OBVIOUS_SLOWDOWN and verdict.stolen_share < 0.1
            tested = any(one.suspicion.remedies for one in self.suspects)
            calm = not verdict.changes and (tested or (self.number > 0 and not self.suspects))
            again = not (calm or (obvious and tested))
        else:
            differ = len({one.verdict.changes for one in self.looks}) > 1
            again = differ or any(not one.repeated and one.suspicion.share for one in self.suspects)
        steps = verdict.steps if self.evidence.recording.events("stopped") else None
        return look("recording it again", steps=steps) if again else None

    def _stretch(self) -> Stretch:
        assert self.evidence is not None
        testable = [one.suspicion for one in self.suspects if one.suspicion.remedies]
        return stretch_for(
            self.evidence.verdict,
            grows=any(one.grows for one in testable),
            from_first_step=any(one.from_first_step for one in testable),
        )

    def _cost(self, steps: int) -> float:
        """Seconds that a rerun takes to get so far."""
        assert self.evidence is not None
        recording = self.evidence.recording
        return float(recording.steps["end"].iloc[min(steps, len(recording.steps)) - 1] - recording.info["clock"]) + 0.2

    def _next_test(self, left: float) -> Step | None:
        """Give each suspect its proof so far. General causes wait for the specific ones inside them."""
        everyone = [*(one for layer in self._inquiry.layers for one in layer.suspects), *self.suspects]
        family = sum(bool(one.suspicion.remedies) for one in self.suspects)
        pending: list[tuple[Suspect, Remedy]] = []
        for one in sorted(self.suspects, key=lambda one: all_causes()[one.cause].general):
            inner = [other for other in everyone if other.contains(one) and all_causes()[one.cause].general]
            if any(other.gains or any(other is waiting for waiting, _ in pending) for other in inner):
                continue
            if (remedy := self._settle(one, family)) is not None:
                pending.append((one, remedy))
        if any(_dwarfs_the_rest(one) and all(one is not other for other, _ in pending) for one in self.suspects):
            return None  # the others are tested more cheaply and more clearly in the next layer
        stretch, variants = self._stretch(), []
        whole_test = LOOKS[0] * 1.5 * self._cost(stretch.steps)
        for one, remedy in pending:
            done = len(self._pairs(remedy.settings))
            needed = (min(look for look in LOOKS if look > done) - done) * self._block_cost(remedy, stretch)
            flip_cost = self._cost(stretch.start + 1) + 10
            may_flip = _reversible(one, remedy) and not self._flipped(remedy) and flip_cost < left
            if may_flip and (needed > left or whole_test > _CHEAP_TEST_SECONDS):
                doing = f"testing {all_causes()[one.cause].title} inside the slow process"
                at = max(stretch.start, 20)
                return Step(
                    role=FLIP, layer=self.number, base=self.base, variants=(remedy.settings,), flip_at=at, doing=doing
                )
            if needed <= left:
                variants.append((one, remedy))
                left -= needed / 2  # they share the baseline
            elif not one.gains:
                seconds = self._cost(stretch.steps) + (flip_cost if _reversible(one, remedy) else 2 * whole_test)
                budget = math.ceil((1.7 * seconds + 30) / 60) * 60
                one.remarks.append(f"The budget ended before a test settled it: try --budget {budget} or more.")
        if not variants:
            return None
        return Step(
            role=TEST,
            layer=self.number,
            base=self.base,
            variants=tuple(remedy.settings for _, remedy in variants),
            steps=stretch.steps,
            doing="testing " + ", ".join(dict.fromkeys(all_causes()[one.cause].title for one, _ in variants)),
        )

    def _settle(self, suspect: Suspect, family: int) -> Remedy | None:
        """Try its remedies in order. Returns the one that needs more runs, if any does."""
        for remedy in suspect.suspicion.remedies:
            proof, settled = self._proof(remedy, family)
            if proof is not None and (suspect.proof is None or proof.gains or remedy.decisive):
                suspect.remedy, suspect.proof = remedy, proof
            if not settled:
                return remedy
            if proof is None:
                suspect.remarks.append(f"It could not be tested with {settings_module.show(remedy.settings)}.")
            elif proof.gains:
                break
        return None

    def _runs_with(self, settings: Settings) -> list[Recording]:
        return [one for one in self._recordings if one.labels["role"] == TEST and one.labels["variant"] == settings]

    def _pairs(self, settings: Settings) -> list[tuple[Recording, Recording]]:
        stretch, blocks = self._stretch(), defaultdict(list)
        for one in [*self._runs_with({}), *self._runs_with(settings)]:
            if one.finished and self._inquiry.pace(stretch, one) is not None:
                blocks[one.labels["block"]].append(one)
        return [(pair[0], pair[1]) for pair in blocks.values() if len(pair) == 2]

    def _block_cost(self, remedy: Remedy, stretch: Stretch) -> float:
        pairs = self._pairs(remedy.settings)
        taken = [sum(one.info["seconds"] for one in pair) for pair in pairs]
        return float(np.mean(taken)) + 0.2 if taken else 1.5 * self._cost(stretch.steps)

    def _flipped(self, remedy: Remedy) -> bool:
        return any(remedy.settings in one.labels.get("flips", []) for one in self._recordings)

    def _proof(self, remedy: Remedy, family: int) -> tuple[Proof | None, bool]:
        """The best proof so far, and whether more runs would be wasted."""
        assert self.evidence is not None
        verdict, stretch, pairs = self.evidence.verdict, self._stretch(), self._pairs(remedy.settings)
        paces: Any = [tuple(self._inquiry.pace(stretch, one) for one in pair) for pair in pairs]
        losses: Any = [tuple(one.steps["loss"].to_numpy() for one in pair) for pair in pairs]
        fresh = proofs.from_runs(paces, losses, verdict, family)
        inside = (proofs.from_blocks(one, remedy.settings, verdict, family) for one in reversed(self._recordings))
        flipped = next(filter(None, inside), None)
        spent = sum(one.info["seconds"] for pair in pairs for one in pair)
        if fresh is not None and (fresh.gains or fresh.rules_out):
            vague = fresh.speedup.high > _VAGUE * fresh.speedup.low and fresh.pairs == LOOKS[0]
            return fresh, not (vague and spent < 2 * _PATIENCE_SECONDS)
        failures = len(self._runs_with(remedy.settings)) - len(pairs)
        if flipped is not None and LOOKS[0] * 1.5 * self._cost(stretch.steps) > _CHEAP_TEST_SECONDS:
            return flipped, flipped.recurred or self._flipped(remedy)
        if fresh is None:
            return flipped, failures >= 2
        # Without a gain in sight, only ruling it out is left, and a remedy that is not decisive cannot.
        hopeless = fresh.speedup.high < PROVING_GAIN or (fresh.speedup.value < 1.15 and fresh.pairs >= LOOKS[1])
        tired = spent > _PATIENCE_SECONDS or not remedy.decisive or not fresh.recurred
        small = fresh.speedup.value < PROVING_GAIN and spent > 3 * _PATIENCE_SECONDS
        return fresh, (hopeless and tired) or small or fresh.pairs == LOOKS[-1] or failures >= 3


def _dwarfs_the_rest(suspect: Suspect) -> bool:
    large = suspect.proof is not None and suspect.proof.gains and suspect.proof.speedup.value >= 2
    return large and suspect.remedy is not None and suspect.remedy.representative


def _reversible(suspect: Suspect, remedy: Remedy) -> bool:
    return list(remedy.settings) == [all_causes()[suspect.cause].reversible]
