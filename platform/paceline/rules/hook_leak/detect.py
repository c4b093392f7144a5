"""Detect hooks that are registered again and again, and never removed."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.rules.cause import Cause
from paceline.rules.hook_leak.instrument import MANY_HOOKS, HookPiles, Hooks
from paceline.rules.hypothesis import Hypothesis, Intervention


class HookLeak(Cause):
    """Reports the largest pile of hooks that one line has put on one target."""

    title = "hooks piling up"
    instrument = Hooks
    spreads_as = Kind.UPKEEP
    within = ("growing_work",)

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        readings = evidence.events(HookPiles)
        piles = [pile for reading in readings for pile in reading.piles]
        if not piles:
            return []
        site, most, target = max(piles, key=lambda pile: pile[1])
        if most < MANY_HOOKS:
            return []
        at_first = 1
        if readings[0].step <= 1:
            at_first = next(count for pile_site, count, _ in piles if pile_site == site)
        summary = f"Hooks pile up: {at_first:,} -> {most:,} on {target}, all from one line."
        fix = "Register the hook once, outside the loop, or keep its handle and call handle.remove() after use."
        intervention = Intervention({"dedupe_hooks": True}, "Without the duplicates")
        return [Hypothesis(summary, fix, site, (intervention,), grows=most > 2 * at_first)]
