"""What a GPU did, and why it idled, in words and as JSON."""

from collections import defaultdict

from paceline.analysis.account import Account
from paceline.analysis.gpu import gpu_use
from paceline.analysis.trace.account import TraceRow
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core import serial
from paceline.core.policy import POLICY
from paceline.core.serial import Json
from paceline.core.units import number
from paceline.report.accounting import LEAST_PASS_SHARE
from paceline.report.plain import place
from paceline.report.words import cut
from paceline.storage.recording.recording import Recording
from paceline.storage.recording.timeline import Activity

_MAX_IDLE_REASONS = 3
_MAX_CALL_WIDTH = 60  # a kernel's name can hold pages of template arguments
_WORDS = {
    Activity.COMPUTE: "kernels",
    Activity.COPY: "copies",
    Activity.COMMUNICATION: "communication",
    HostActivity.LOADING: "waiting for the DataLoader",
    HostActivity.SAVING: "saving",
    HostActivity.UPLOADING: "preparing copies to the GPU",
    HostActivity.SYNCHRONISING: "synchronising",
    HostActivity.ALLOCATING: "allocating and freeing memory",
    HostActivity.DRIVER: "in a long call of the driver",
    HostActivity.COMMUNICATING: "in a collective",
    HostActivity.COMPUTING: "in a long operator on the CPU",
    HostActivity.UNSEEN: "outside any operator",
    HostActivity.DISPATCHING: "dispatching",
}


def detail(row: TraceRow, *, on_device: bool = True) -> str:
    """Say what a row of a trace's account is spent on."""
    text = _WORDS[row.what]
    if on_device and isinstance(row.what, HostActivity):
        text = f"GPU idle: {text}"
    if row.what == HostActivity.LOADING:
        return text
    if row.call and row.what != HostActivity.DISPATCHING:
        most = "most " if row.where else ""
        text += f", {most}in {cut(str(row.call), _MAX_CALL_WIDTH)}"
    return f"{text} ({_passes_of(row)})"


def _passes_of(row: TraceRow) -> str:
    largest_first = sorted(row.passes.items(), key=lambda item: -item[1])
    parts = [f"{name} {number(pass_ms)}" for name, pass_ms in largest_first if pass_ms >= LEAST_PASS_SHARE * row.ms]
    if len(parts) > 1:
        return ", ".join(parts)
    return largest_first[0][0]


def _idle_rows(account: Account) -> list[TraceRow]:
    return [row for row in account.rows if isinstance(row, TraceRow) and isinstance(row.what, HostActivity)]


def summary(recording: Recording, trace: TraceEvidence | None) -> list[str]:
    """Return the headline's sentence on the GPU, if anything is known of it."""
    use = gpu_use(recording)
    facts, idle_reasons = [], []
    if trace and trace.shares:
        facts.append(f"busy {trace.shares.busy_share:.0%} of a usual step")
        idle_reasons = _idle_reasons(trace.account)
    elif use is not None and use.busy_share is not None:
        facts.append(f"busy {use.busy_share:.0%} of the time")
    if use is not None and use.read_backs_per_step:  # zero says little: the few inspected steps miss rare ones
        facts.append(f"{use.read_backs_per_step:.1f} read-backs a step")
    if use is not None and use.retries is not None:
        facts.append(f"{use.retries:,} allocator retries")
    if not facts:
        return []
    text = f"GPU: {', '.join(facts)}."
    if idle_reasons:
        text += f" It idles while the host is {', '.join(idle_reasons)}."
    return [text]


def _idle_reasons(account: Account) -> list[str]:
    shares: dict[str, float] = defaultdict(float)
    for row in _idle_rows(account):
        shares[_WORDS[row.what]] += row.share
    largest = sorted(shares.items(), key=lambda item: -item[1])[:_MAX_IDLE_REASONS]
    return [f"{activity} {share:.0%}" for activity, share in largest if share >= POLICY.kernel_share]


def idle_fields(account: Account) -> list[Json]:
    """Return the rows of a trace's account in which the GPU waits for the host."""
    return [
        {"where": place(row.where), "ms": row.ms, "share": row.share, "reason": detail(row)}
        for row in _idle_rows(account)
    ]


def fields(recording: Recording, trace: TraceEvidence | None) -> Json | None:
    use = gpu_use(recording)
    if use is None:
        return None
    if trace is None or trace.shares is None:
        return serial.fields_of(use) | dict.fromkeys(("copy_share", "exposed_communication_share", "idle"))
    return serial.fields_of(use) | serial.fields_of(trace.shares) | {"idle": idle_fields(trace.account)}
