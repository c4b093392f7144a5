"""What a GPU did, and why it idled, in words."""

from collections import Counter

from paceline.analysis.account import Account
from paceline.analysis.gpu import gpu_use
from paceline.analysis.trace.account import TraceRow
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.core.units import number
from paceline.report.outcome import Outcome
from paceline.report.words import cut
from paceline.storage.recording.timeline import Activity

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
    passes = sorted(row.passes.items(), key=lambda pair: -pair[1])
    what = "GPU idle: " * (isinstance(row.what, HostActivity) and on_device) + _WORDS[row.what]
    if row.what == HostActivity.LOADING:
        return what
    split = ", ".join(f"{name} {number(part)}" for name, part in passes if part >= row.ms / 50)
    where = f" ({split})" if len(passes) > 1 and ", " in split else f" ({passes[0][0]})"
    named = row.call and row.what != HostActivity.DISPATCHING
    return what + (f", {'most ' * bool(row.where)}in {cut(str(row.call), 60)}" if named else "") + where


def idle_rows(account: Account) -> list[TraceRow]:
    return [row for row in account.rows if isinstance(row, TraceRow) and isinstance(row.what, HostActivity)]


def lines(outcome: Outcome) -> list[str]:
    use, trace = gpu_use(outcome.recording), outcome.trace
    words = {
        "busy_share": "busy {:.0%} of the time",
        "read_backs_per_step": "{:.1f} read-backs a step",
        "retries": "{:,} allocator retries",
    }
    parts = {
        name: text.format(value) for name, text in words.items() if (value := getattr(use, name, None)) is not None
    }
    if use is not None and not use.read_backs_per_step:  # rare ones are missed by the few inspected steps
        parts.pop("read_backs_per_step", None)
    idle: Counter[str] = Counter()
    if trace and trace.shares:
        parts["busy_share"] = f"busy {trace.shares.busy_share:.0%} of a usual step"
        for row in idle_rows(trace.account):
            idle[_WORDS[row.what]] += row.share  # type: ignore[assignment]
    why = [f"{doing} {share:.0%}" for doing, share in idle.most_common(3) if share >= POLICY.kernel_share]
    return [f"GPU: {', '.join(parts.values())}." + f" It idles while the host is {', '.join(why)}." * bool(why)] * bool(
        parts
    )
