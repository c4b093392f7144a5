"""Reading a value back from the GPU makes the host wait, and then leaves the GPU with nothing queued."""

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
from paceline.rules.cause import Hypothesis, Intervention, TraceCause, at_operator
from paceline.storage.recording.profile import Place

_IDLE_SHARE = 0.15
_LEAST_SAMPLED = 0.1  # of the host's time; a read-back that it spends less in holds little back
_FIX = "Keep running sums as tensors on the GPU, and read them every few dozen steps; drop synchronize()."
# Reads that steer the script cannot be skipped, so finding no gain does not clear them.
_RARELY = Intervention({"rare_reads": True}, "With rare read-backs", decisive=False)


def _sites(evidence: Evidence) -> list[Location | None]:
    """The most frequent first; or in a real training, where none are counted, the most sampled."""
    sites: Counter[Location | None] = Counter()
    for reading in evidence.events(ReadBackCounts):
        sites.update(dict(reading.sites))
    if evidence.recording.is_real and not sites:
        samples, stacks = evidence.recording.profile
        for number, count in samples["stack"][evidence.verdict.judged[samples["step"]]].value_counts().items():
            lines = stacks[number].lines
            if stacks[number].place == Place.MAIN and lines and READS_BACK.search(lines[-1].text):
                sites[lines[-1]] += count
        sites = Counter({where: count for where, count in sites.items() if count >= _LEAST_SAMPLED * len(samples)})
    return [where for where, _ in sites.most_common()]


class HostSync(TraceCause):
    title = "GPU read-backs"
    instrument = ReadBacks
    within = ("blocking_call", "costly_line", "side_work", "slow_conversion", "tiny_operations")
    on_one_statement, unlisted_on_cpu = True, False

    def interventions(self, hypothesis: Hypothesis, evidence: Evidence) -> Iterable[Intervention]:
        return [_RARELY]

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if evidence.trace:
            return super().suspect(evidence)
        gpu = gpu_use(evidence.recording)
        if gpu is None or (gpu.idle_share or 0) < _IDLE_SHARE or evidence.account.bound == Bound.INPUT:
            return []
        each, sites = gpu.read_backs_per_step, _sites(evidence)
        if not sites or (each is not None and each < 0.5):
            return []
        how_often = "at this read-back" if each is None else f"{each:.1f} times a step"
        summary = f"The host waits for the GPU {how_often}; the GPU is idle up to {gpu.idle_share:.0%} of the time."
        return [Hypothesis(summary, _FIX, sites[0], (_RARELY,))]

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        waits = trace.waits[trace.waits["doing"] == HostActivity.SYNCHRONISING.value]
        # The wait itself is the earlier kernels' time. What is lost is the idling in it and after it.
        share = trace.cost(waits).share + trace.held_back(HostActivity.SYNCHRONISING)
        if share < POLICY.idle_share:
            return []
        waited = trace.cost(waits.assign(us=waits["us"] + waits["busy_us"]))
        summary = (
            f"The host stops for the GPU {ms(waited.ms)} a step, and queues nothing meanwhile. "
            f"That leaves the GPU idle up to {share:.0%} of the time.{at_operator(waited)}"
        )
        return [Hypothesis(summary, _FIX, waited.where, share=share)]

    def unmeasured(self, evidence: Evidence) -> str | None:
        return None if evidence.events(OnGpu) else "it trained on no GPU"
