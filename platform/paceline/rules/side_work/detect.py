"""Logging, saving, evaluating or copying that the update does not need."""

import re
from dataclasses import replace

from paceline.analysis.account import Row
from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.analysis.kinds import Kind
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import Cause, Hypothesis, cost_of, on_statements, public_name, thinning

_ADVICE = (
    (
        r"deepcopy|state_dict\(\)\)?$|clone",
        "Copy only when the copy is needed, such as once an epoch or on a new best score.",
    ),
    (r"save|dump|to_csv", "Save once in a few hundred steps, under `if step % 200 == 0:`, and once at the end."),
    (r"histogram|image|figure|plot|plt", "Draw it once an epoch, or under `if step % 200 == 0:`."),
    (r"flush|fsync|commit", "Let the writes be buffered, and flush once an epoch."),
)
_USUAL_ADVICE = "Run it less often: put it under `if step % 50 == 0:`, or after the epoch."


def _advice(row: Row) -> str:
    if row.via is not None:
        return f"Change this argument so that the {row.via.part} comes less often, such as ten times less."
    if row.purpose and row.purpose.evaluates:
        return "Evaluate once an epoch, or under `if step % 200 == 0:`; or on a part of the data."
    code = " ".join(where.text for where in row.path)
    return next((advice for pattern, advice in _ADVICE if re.search(pattern, code)), _USUAL_ADVICE)


def _evaluation(evidence: Evidence) -> list[Hypothesis]:
    """Once an epoch it is work. It is a finding if it costs more than the training, or comes in every step."""
    whole = Hotspot(tuple(row for row in evidence.steady_rows if row.purpose and row.purpose.evaluates))
    often = not evidence.recording.evaluates_occasionally
    if whole.share < (evidence.policy.locating_share if often else evidence.policy.evaluation_share):
        return []
    steps = evidence.recording.steps["evaluation"][1:] > 0
    when = (
        "in every step" if steps.mean() > 0.9 else f"once in {1 / steps.mean():,.0f} steps" if steps.any() else "often"
    )
    inside = f" ({public_name(whole.top.call)})" if whole.top.via else ""
    summary = (
        f"Evaluation{inside} runs {when}, and takes {ms(whole.ms)} a step against "
        f"{ms(evidence.account.step_ms - whole.ms)} for everything else: {whole.share:.0%} of the time."
    )
    return [on_statements(whole, summary, _advice(whole.top), *thinning(evidence, whole.top))]


class SideWork(Cause):
    title = "side work"
    within = ("costly_line", "tiny_operations", "slow_conversion", "straggler")
    general = True

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        if (cost := trace.cost(trace.doing(HostActivity.SAVING))).share < POLICY.idle_share:
            return []
        summary = f"Saving holds the training up for {ms(cost.ms)} a step, {cost.share:.0%} of these steps' time."
        fix = "Save less often, or copy the state to the CPU and write it from another thread."
        return [Hypothesis(summary, fix, cost.where, share=cost.share)]

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        found = _evaluation(evidence)
        for hotspot in evidence.hotspots:
            top, purpose = hotspot.top, hotspot.top.purpose
            if purpose and not (purpose.evaluates or top.loading or top.passes or top.place != "main"):
                hypothesis = on_statements(hotspot, cost_of(hotspot), _advice(top), *thinning(evidence, top))
                found.append(replace(hypothesis, speculative=not (purpose.plain and top.kind != Kind.INPUT)))
        return found
