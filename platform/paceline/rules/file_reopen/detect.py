"""Detect one file that is opened anew for every sample."""

from collections import Counter

from paceline.analysis.evidence import Evidence
from paceline.core.values import Location
from paceline.rules.cause import Cause
from paceline.rules.file_reopen.instrument import OpenedFiles, Opens
from paceline.rules.hypothesis import Hypothesis, Intervention

_MIN_OPENS = 30  # set-up code opens a file a few times
# A file is reopened by the loop if either of these rates is reached.
_OPENS_PER_SAMPLE = 0.05
_OPENS_PER_STEP = 0.9
_FIX = (
    "Open it once in each process and keep the handle: in a Dataset, on the first __getitem__, "
    "so that every worker has its own."
)


class FileReopen(Cause):
    """Reports the file that one statement opens most often, in the training process and its workers."""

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
        steps = len(evidence.recording.steps)
        samples = evidence.recording.steps["samples"].sum() or steps
        if count < max(_MIN_OPENS, min(_OPENS_PER_SAMPLE * samples, _OPENS_PER_STEP * steps)):
            return []
        # These lines also read what was opened, which stays. So the share has to be twice the usual.
        lines = frozenset(evidence.lines_near(where))
        share = evidence.share_of(lines)
        if share < 2 * evidence.policy.worth_testing:
            return []
        rate = f"{count / samples:.1f} times a sample" if count >= samples / 2 else f"{count / steps:.1f} a step"
        summary = f"{name} is opened {count:,} times ({rate}); that code takes {share:.0%} of the time."
        intervention = Intervention({"keep_files_open": True}, "With one handle", decisive=False)
        constant = not evidence.wait_grows
        return [Hypothesis(summary, _FIX, where, (intervention,), share=share, constant=constant, lines=lines)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return "`run` counts only HDF5 files" if evidence.recording.is_real else None
