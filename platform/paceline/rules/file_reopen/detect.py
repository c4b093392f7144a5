"""One file that is opened anew for every sample."""

from collections import Counter

from paceline.analysis.evidence import Evidence
from paceline.core.values import Location
from paceline.probe.instruments.opened_files import OpenedFiles, Opens
from paceline.rules.cause import Cause, Hypothesis, Intervention

_OFTEN = 30
_OPENS_PER_SAMPLE = 0.05


class FileReopen(Cause):
    title = "reopened files"
    instrument = OpenedFiles
    within = ("data_loading", "blocking_call")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        opens: Counter[tuple[Location | None, str]] = Counter()
        for reading in evidence.events(Opens, workers=True):
            opens.update({(site, name): count for site, name, count in reading.opens})
        if not opens:
            return []
        (where, name), count = opens.most_common(1)[0]
        steps = evidence.recording.steps
        samples = steps["samples"].sum() or len(steps)
        # Reading what was opened takes the lines around it, and stays.
        share = evidence.share_of(evidence.lines_near(where))
        rare = count < max(_OFTEN, min(_OPENS_PER_SAMPLE * samples, 0.9 * len(steps)))
        if rare or share < 2 * evidence.policy.worth_testing:
            return []
        often = f"{count / samples:.1f} times a sample" if count >= samples / 2 else f"{count / len(steps):.1f} a step"
        fix = (
            "Open it once in each process and keep the handle: in a Dataset, on the first __getitem__, "
            "so that every worker has its own."
        )
        summary = f"{name} is opened {count:,} times ({often}); that code takes {share:.0%} of the time."
        intervention = Intervention({"keep_files_open": True}, "With one handle", decisive=False)
        return [
            Hypothesis(
                summary,
                fix,
                where,
                (intervention,),
                share=share,
                constant=not evidence.wait_grows,
                lines=frozenset(evidence.lines_near(where)),
            )
        ]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return "`run` counts only HDF5 files" if evidence.recording.is_real else None
