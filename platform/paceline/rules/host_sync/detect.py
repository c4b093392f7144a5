"""Detect read-backs that make the host wait for the GPU, and then leave the GPU with nothing queued."""

from collections import Counter
from collections.abc import Iterable

from paceline.analysis.account import Bound
from paceline.analysis.evidence import Evidence
from paceline.analysis.gpu import gpu_use
from paceline.analysis.names import READS_BACK
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.core.values import Location
from paceline.probe.events import OnGpu
from paceline.probe.instruments.read_backs import ReadBackCounts, ReadBacks
from paceline.rules.cause import TraceCause
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.rules.wording import largest_operator
from paceline.storage.recording.profile import Place

_MIN_IDLE_SHARE = 0.15  # a GPU that idles less has little to gain
_MIN_SAMPLED_SHARE = 0.1  # of the host's time; a read-back that it spends less in holds little back
_MIN_READ_BACKS_PER_STEP = 0.5  # rarer ones are ordinary logging
_FIX = "Keep running sums as tensors on the GPU, and read them every few dozen steps; drop synchronize()."
# Reads that steer the script cannot be skipped, so finding no gain does not clear them.
_READ_RARELY = Intervention({"rare_reads": True}, "With rare read-backs", decisive=False)


class HostSync(TraceCause):
    """Goes by the trace if there is one, and else by the count of read-backs and the GPU's idle time."""

    title = "GPU read-backs"
    instrument = ReadBacks
    within = ("blocking_call", "costly_line", "side_work", "slow_conversion", "tiny_operations")
    on_one_statement = True
    unlisted_on_cpu = False

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        return [_READ_RARELY]

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if evidence.trace:
            return super().suspect(evidence)
        gpu = gpu_use(evidence.recording)
        if gpu is None or (gpu.idle_share or 0) < _MIN_IDLE_SHARE or evidence.account.bound == Bound.INPUT:
            return []
        per_step, sites = gpu.read_backs_per_step, read_back_sites(evidence)
        if not sites or (per_step is not None and per_step < _MIN_READ_BACKS_PER_STEP):
            return []
        how_often = "at this read-back" if per_step is None else f"{per_step:.1f} times a step"
        summary = f"The host waits for the GPU {how_often}; the GPU is idle up to {gpu.idle_share:.0%} of the time."
        return [Hypothesis(summary, _FIX, sites[0], (_READ_RARELY,))]

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        waits = trace.waits[trace.waits["doing"] == HostActivity.SYNCHRONISING.value]
        # The wait itself is the earlier kernels' time. What is lost is the idling in it and after it.
        share = trace.cost(waits).share + trace.held_back(HostActivity.SYNCHRONISING)
        if share < POLICY.idle_share:
            return []
        waited = trace.cost(waits.assign(us=waits["us"] + waits["busy_us"]))
        summary = (
            f"The host stops for the GPU {ms(waited.ms)} a step, and queues nothing meanwhile. "
            f"That leaves the GPU idle up to {share:.0%} of the time.{largest_operator(waited)}"
        )
        return [Hypothesis(summary, _FIX, waited.where, share=share)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.events(OnGpu) else "it trained on no GPU"


def read_back_sites(evidence: Evidence) -> list[Location | None]:
    """Return the statements that read back, the most frequent first."""
    counts: Counter[Location | None] = Counter()
    for reading in evidence.events(ReadBackCounts):
        counts.update(dict(reading.sites))
    if evidence.recording.is_real and not counts:
        return _sampled_sites(evidence)  # `run` counts none
    return [where for where, _ in counts.most_common()]


def _sampled_sites(evidence: Evidence) -> list[Location | None]:
    samples, stacks = evidence.recording.profile
    judged_stacks = samples["stack"][evidence.verdict.judged[samples["step"]]]
    counts: Counter[Location] = Counter()
    for stack_id, count in judged_stacks.value_counts().items():
        stack = stacks[stack_id]
        if stack.place == Place.MAIN and stack.lines and READS_BACK.search(stack.lines[-1].text):
            counts[stack.lines[-1]] += count
    return [where for where, count in counts.most_common() if count >= _MIN_SAMPLED_SHARE * len(samples)]
