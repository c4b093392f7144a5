"""Detect autograd's anomaly detection, left on after debugging."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.rules.anomaly_mode.instrument import Anomaly, AnomalyOn
from paceline.rules.cause import Cause
from paceline.rules.hypothesis import Hypothesis, Intervention

_LAST_START_UP_STEP = 2  # a flag that is on by then was on from the start


class AnomalyMode(Cause):
    """Reports the flag, at the statement that set it."""

    title = "anomaly detection"
    instrument = Anomaly
    spreads_as = Kind.UPKEEP

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        readings = evidence.events(AnomalyOn)
        if not readings:
            return []
        since = readings[0].step
        summary = (
            f"Anomaly detection is on from step {since:,}: it saves a traceback and checks for NaN at every operation."
        )
        fix = "Remove the call (in Lightning, detect_anomaly=True), and use it only while hunting a NaN."
        intervention = Intervention({"anomaly_off": True}, "With it off")
        return [Hypothesis(summary, fix, readings[-1].site, (intervention,), constant=since <= _LAST_START_UP_STEP)]
