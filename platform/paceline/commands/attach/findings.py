"""What a look from outside suggests. Nothing is tested there, so nothing is proven."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from paceline.analysis import outside
from paceline.analysis.names import USES_BLAS, Kind
from paceline.analysis.outside import Trainer
from paceline.analysis.outside_stacks import Doing, Share
from paceline.core.values import Location
from paceline.storage.recording.snapshot import Snapshot

# A statement that the samples came back to less often may be a passing phase, such as one save or one evaluation.
_RECURRING = 4
_WAITING_CORES, _STOLEN_CORES = 0.3, 0.15
_PAGING_FAULTS = 100  # a second
_HOT_OR_BRAKED = 0x8 | 0x20 | 0x40 | 0x80  # NVML's reasons for a lower clock, other than idling and the power cap


@dataclass(frozen=True, kw_only=True)
class Lead:
    cause: str
    row: Share | None = None
    rank: int | None = None
    located: bool = False
    rival: Location | None = None  # a statement that may take the cores, with a pool of its own, or the GIL

    @property
    def may_pass(self) -> bool:
        return self.row is not None and self.row.visits < _RECURRING

    @property
    def where(self) -> Location | None:
        return self.row.where if self.row else self.rival


@dataclass(frozen=True, kw_only=True)
class Sighting:
    snapshot: Snapshot
    ranks: Sequence[Trainer]
    shown: Trainer | None  # the one that the account is of
    straggler: Trainer | None
    leads: Sequence[Lead]

    @property
    def cores(self) -> float | None:
        """That it may use."""
        return min(filter(None, map(self.snapshot.hardware.get, ("allowed_cpus", "quota_cores"))), default=None)

    @property
    def busy_threads(self) -> int:
        return sum(one.busy_threads for one in self.snapshot.processes)


def _cause_of(row: Share) -> str:
    if row.doing in (Doing.LOADING, Doing.AWAITING_WORKERS, Doing.IN_WORKER):
        return "data_loading"
    by_kind = {Kind.UPKEEP: "side_work", Kind.WAITING: "blocking_call", Kind.DISPATCH: "tiny_operations"}
    return by_kind.get(row.kind, "costly_line")


def _in_the_machine(seen: Sighting) -> list[Lead]:
    def level(name: str) -> float:
        return seen.snapshot.hardware.get(name) or 0.0

    starved = level("run_queue_cores") + level("throttled_cores") >= _WAITING_CORES
    pools = max((one.busy_threads for one in seen.snapshot.processes), default=0) > 1
    too_many = pools and seen.cores is not None and seen.busy_threads > seen.cores
    reasons = [int(level(name)) for name in seen.snapshot.hardware if name.endswith("throttle_reasons")]
    signs = {
        "thread_oversubscription": starved and too_many,
        "cpu_contention": (starved and not too_many) or level("steal_cores") >= _STOLEN_CORES,
        "memory_pressure": level("swap_bytes") > 0 and level("major_faults_per_s") >= _PAGING_FAULTS,
        "gpu_throttling": any(one & _HOT_OR_BRAKED for one in reasons),
    }
    # NumPy's pool goes on spinning after its work, just when torch's wants the same cores.
    rows = [one for one in (seen.shown.rows if seen.shown else ()) if one.kind != Kind.MODEL]
    rival = next((one for one in rows if one.where and USES_BLAS.search(one.where.text)), None)
    return [
        Lead(cause=cause, rival=rival.where if rival and cause == "thread_oversubscription" else None)
        for cause, shows in signs.items()
        if shows
    ]


def sighted(snapshot: Snapshot) -> Sighting:
    ranks = outside.trainers_in(snapshot, on_gpu=snapshot.on_gpu)
    straggler = outside.straggler_among(ranks) if ranks else None
    shown = straggler or next(iter(ranks), None)
    seen = Sighting(snapshot=snapshot, ranks=ranks, shown=shown, straggler=straggler, leads=())
    machine, rank = _in_the_machine(seen), straggler.rank if straggler else None
    held = [Lead(cause="blocking_call", rival=shown.gil_holder, rank=rank)] if shown and shown.gil_holder else []
    # Threads that fight for cores, or for the GIL, stretch whichever lines need them.
    crowded = bool(held) or any(one.cause == "thread_oversubscription" for one in machine)
    stopped = any(one.stopped for one in snapshot.processes)
    rows, clear = (outside.costly(shown), shown.trains and not crowded) if shown and not stopped else ([], False)
    # Any line may be waiting for the GPU. It costs only the time in which that idles.
    least_busy, most_busy = snapshot.gpu_busy_bounds
    leads = []
    for row in (row for row in rows if 1 - least_busy >= outside.least_share(row)):
        lead = Lead(cause=_cause_of(row), row=row, rank=rank)
        idles_the_gpu = row.share - most_busy >= outside.least_share(row)
        leads.append(replace(lead, located=clear and idles_the_gpu and not lead.may_pass))
    leads = [*held, *leads] or ([Lead(cause="straggler", rank=rank)] if straggler else [])
    return replace(seen, leads=[*leads, *machine])
