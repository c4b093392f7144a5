"""Hooks that are registered again and again, and never removed."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.instruments.hooks import MANY_HOOKS, HookPiles, Hooks
from paceline.rules.cause import Cause, Hypothesis, Intervention


class HookLeak(Cause):
    title = "hooks piling up"
    instrument = Hooks
    spreads_as = Kind.UPKEEP
    within = ("growing_work",)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        readings = evidence.events(HookPiles)
        piles = [pile for reading in readings for pile in reading.piles]
        site, most, target = max(piles, key=lambda pile: pile[1], default=(None, 0, ""))
        if most < MANY_HOOKS:
            return []
        first = next(count for other, count, _ in piles if other == site) if readings[0].step <= 1 else 1
        summary = f"Hooks pile up: {first:,} -> {most:,} on {target}, all from one line."
        fix = "Register the hook once, outside the loop, or keep its handle and call handle.remove() after use."
        intervention = Intervention({"dedupe_hooks": True}, "Without the duplicates")
        return [Hypothesis(summary, fix, site, (intervention,), grows=most > 2 * first)]
