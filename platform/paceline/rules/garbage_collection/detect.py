"""Python's cycle collector: called by hand, or walking an ever larger heap."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.core.values import Location
from paceline.probe.instruments.collector import Collections, Collector
from paceline.rules.cause import Cause, Hypothesis, Intervention


class GarbageCollection(Cause):
    title = "garbage collection"
    instrument = Collector
    spreads_as = Kind.UPKEEP
    within = ("blocking_call", "growing_work", "data_loading")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        pauses = [pause for reading in evidence.events(Collections) for pause in reading.pauses]
        total = sum(pause.seconds for pause in pauses)
        share = min(1.0, total / evidence.gauged_seconds)
        if share < evidence.policy.worth_testing:
            return []
        explicit = sum(pause.seconds for pause in pauses if pause.explicit) > total / 2
        by_site: dict[Location, float] = {}
        for asked, site, _, seconds in pauses:
            if asked == explicit and site:
                by_site[site] = by_site.get(site, 0.0) + seconds
        where = max(by_site, key=lambda site: by_site[site], default=None)
        count = sum(pause.times for pause in pauses if pause.explicit == explicit)
        if explicit:
            summary = f"{count:,} explicit collections take {total:.2f} s, {share:.0%} of the training time."
            fix = "Remove gc.collect() from the loop: tensors are freed by reference counting without it."
        else:
            summary = f"The collector pauses {count:,} times for {total:.2f} s, {share:.0%} of the training time."
            fix = (
                "Keep fewer Python objects alive (arrays, not lists of dicts), or after set-up call "
                "gc.freeze() and gc.set_threshold(50_000, 20, 100)."
            )
            if (growing := evidence.growing_container()) is not None:
                summary += f" `{growing.name}` has grown to {growing.length:,} items."
                where = growing.site or where
        tested = "After set-up, call gc.freeze() and gc.set_threshold(50_000, 20, 100)."
        tested = "Remove gc.collect() from the loop. " * explicit + tested
        intervention = Intervention({"quiet_gc": True}, "With the collector quiet", tested)
        return [Hypothesis(summary, fix, where, (intervention,), share=share)]
