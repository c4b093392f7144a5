"""Every moment of a timeline's steps, charged once: to the work on the device, or else to what the host was doing."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from paceline.analysis.account import Account, Row
from paceline.analysis.kinds import Kind
from paceline.analysis.trace.host import Host, HostActivity
from paceline.analysis.trace.spans import Spans, named, reach
from paceline.analysis.trace.steps import steps_of
from paceline.core.values import Location
from paceline.storage.recording.timeline import Activity, Timeline, TracedDevice

_PHASES = ("data", "forward", "backward", "optimizer", "other")
_SLOWED = [
    one.value
    for one in (HostActivity.DISPATCHING, HostActivity.SYNCHRONISING, HostActivity.UPLOADING, HostActivity.DRIVER)
]
_IDLE_KINDS = {
    **dict.fromkeys((HostActivity.LOADING, HostActivity.UPLOADING), Kind.INPUT),
    **dict.fromkeys((HostActivity.SAVING, HostActivity.ALLOCATING), Kind.UPKEEP),
    **dict.fromkeys(
        (HostActivity.SYNCHRONISING, HostActivity.DRIVER, HostActivity.COMMUNICATING, HostActivity.UNSEEN), Kind.WAITING
    ),
    HostActivity.COMPUTING: Kind.MODEL,
    HostActivity.DISPATCHING: Kind.DISPATCH,
}


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Of some pieces of the timeline, with the line and the operator that most of it is at."""

    ms: float  # in a step
    share: float
    where: Location | None
    operator: str


@dataclass(frozen=True, kw_only=True)
class Shares:
    busy_share: float
    idle_share: float
    copy_share: float
    exposed_communication_share: float


@dataclass(frozen=True, kw_only=True)
class TraceRow(Row):
    what: Activity | HostActivity  # on the device; or on the host, while the device is idle


class TraceEvidence:
    """The host's `pieces` and the device's `work` both have the columns of `Host.at`, and `us`, their charge."""

    def __init__(self, timeline: Timeline, pace_ms: float | None = None) -> None:
        """With `pace_ms`, what a step takes with no profiler, the charges are cut down to that."""
        self.timeline, self.steps = timeline, steps_of(timeline)
        self._host, work = Host(timeline, self.steps), timeline.work
        self._window = Spans(pd.DataFrame({"start": self.steps.starts, "end": self.steps.ends}))
        self.busy_shares = {int(n): self._share_of(own) for n, own in work.groupby("device")}
        self.number = max(self.busy_shares, key=self.busy_shares.__getitem__, default=None)
        self._all_work = work[work["device"] == self.number]
        self.device = None if self.number is None else timeline.devices.get(self.number, TracedDevice())
        self.step_count = len(self.steps.starts)
        traced_ms = self.steps.length / self.step_count / 1000
        self.step_ms = min(traced_ms, pace_ms or traced_ms)
        self._excess_us = 1000 * (traced_ms - self.step_ms) * self.step_count

    def _share_of(self, work: pd.DataFrame) -> float:
        return float(Spans(work).within(self.steps.starts, self.steps.ends).sum() / self.steps.length)

    @cached_property
    def shares(self) -> Shares | None:
        if self.device is None:
            return None
        work, busy = self._all_work, self._share_of(self._all_work)
        scale = float(self._kept[2] * self.steps.length / (self.steps.length - self._excess_us))
        not_communicating = self._share_of(work[work["activity"] != Activity.COMMUNICATION.value])
        return Shares(
            busy_share=scale * busy,
            idle_share=max(0.0, 1 - scale * busy),
            copy_share=scale * self._share_of(work[work["activity"] == Activity.COPY.value]),
            exposed_communication_share=scale * (busy - not_communicating),
        )

    @cached_property
    def _kept(self) -> list[float]:
        """The part that stays of the idling that the profiler lengthens, of other idling, and of the device's work."""
        pieces, excess, kept = self._traced_pieces, self._excess_us, []
        slowed = pieces["us"][pieces["doing"].isin(_SLOWED)].sum()
        for us in (slowed, pieces["us"].sum() - slowed, pieces["busy_us"].sum()):
            kept.append(1 - min(excess, us) / us if us > 0 else 1.0)
            excess = max(0.0, excess - us)
        return kept

    @cached_property
    def _traced_pieces(self) -> pd.DataFrame:
        pieces = self._host.pieces()
        busy = Spans(self._all_work).within(pieces["start"], pieces["end"])
        return pieces.assign(us=(pieces["end"] - pieces["start"] - busy).clip(lower=0), busy_us=busy)

    @cached_property
    def pieces(self) -> pd.DataFrame:
        """`us` is the device's idle time in each, and `busy_us` the rest."""
        pieces = self._traced_pieces
        return pieces.assign(us=pieces["us"] * np.where(pieces["doing"].isin(_SLOWED), *self._kept[:2]))

    @cached_property
    def work(self) -> pd.DataFrame:
        """Where events overlap, the time goes to compute before copies and communication, and then to the earlier."""
        work, steps, calls = self._all_work, self.steps, self.timeline.calls.drop_duplicates("correlation")
        work = work[self._window.within(work["start"], work["end"]) > 0].reset_index(drop=True)
        # Between two cycles of the profiler's schedule lies time that is in no step.
        between = pd.DataFrame({"start": np.append(-1e15, steps.ends), "end": np.append(steps.starts, 1e15)})
        taken, us = between.clip(work["start"].min() - 1, work["end"].max() + 1), np.zeros(len(work))
        for activity in Activity:
            own = work[work["activity"] == activity.value]
            starts = np.minimum(np.maximum(own["start"], reach(own)), own["end"])
            us[own.index] = own["end"] - starts - Spans(taken).within(starts, own["end"])
            taken = pd.concat([taken, own[["start", "end"]]])
        launches = calls.set_index("correlation").reindex(work["correlation"])
        threads, times = launches["thread"].fillna(-1).to_numpy(int), launches["start"].fillna(-1).to_numpy(float)
        launched = self._host.at(threads, times)
        return work.join(launched.assign(us=us.clip(0) * self._kept[2], launch_end=launches["end"].to_numpy()))

    @cached_property
    def phases(self) -> dict[str, float | None]:
        """Of the host's time. None for a phase of which the trace has no sign."""
        lengths = (self.pieces["end"] - self.pieces["start"]).groupby(
            self.pieces["phase"], observed=True
        ).sum() / self.steps.length
        seen = len(self.timeline.operators) > 0
        return {name: float(lengths[name]) if seen and name in lengths else None for name in _PHASES}

    @property
    def has_stacks(self) -> bool:
        return bool(self._host.places)

    def doing(self, *doings: HostActivity) -> pd.DataFrame:
        return self.pieces[self.pieces["doing"].isin([one.value for one in doings])]

    def kernels(self, pattern: str) -> pd.DataFrame:
        return self.work[named(self.work, pattern)]

    def _where(self, place: int) -> Location | None:
        return self._host.places[place] if place >= 0 else None

    def cost(self, *tables: pd.DataFrame) -> Cost:
        places, us = (np.concatenate([one[name].to_numpy() for one in tables]) for name in ("place", "us"))
        place, operators = int(np.bincount(places + 1, us, minlength=1).argmax()) - 1, Counter[str]()
        for table in tables:
            own = table["place"].to_numpy() == place
            operators.update(
                table["us"][own].groupby(table["operator"][own], observed=True).sum().to_dict() if own.any() else {}
            )
        operator = max(operators, key=operators.__getitem__, default="")
        ms = float(us.sum()) / self.step_count / 1000
        return Cost(ms=ms, share=ms / self.step_ms, where=self._where(place), operator=operator)

    def held_back(self, doing: HostActivity) -> float:
        """The share of the time that the device idles for dispatch which could have been done during these waits."""
        busy, dispatch = (
            self.waits["busy_us"],
            self.pieces["us"][self.pieces["doing"] == HostActivity.DISPATCHING.value],
        )
        if not (waited := busy[self.waits["doing"] == doing.value].sum()):
            return 0.0
        return float(min(busy.sum(), dispatch.sum()) * waited / busy.sum() / self.step_count / self.step_ms / 1000)

    @cached_property
    def waits(self) -> pd.DataFrame:
        """In which the host waits for the device. The profiler's own, after the last launch, holds nothing back."""
        waits = self.doing(HostActivity.SYNCHRONISING, HostActivity.UPLOADING, HostActivity.ALLOCATING)
        return waits[waits["start"] < self.work["launch_end"].max()]

    @cached_property
    def account(self) -> Account:
        """By line where the trace has stacks, and else by operator."""
        work, pieces = self.work, self.pieces
        kinds = np.select(
            [work["activity"] == Activity.COMMUNICATION.value, named(work, "HtoD"), named(work, "DtoH")],
            [Kind.WAITING.value, Kind.INPUT.value, Kind.UPKEEP.value],
            Kind.MODEL.value,
        )
        keys = ["place", "operator", "phase"]
        busy = (
            work.assign(kind=kinds)[work["us"] > 1e-6].groupby([*keys, "activity", "kind"], observed=True)["us"].sum()
        )
        idle = pieces[pieces["us"] > 1e-6].groupby([*keys, "doing"], observed=True)["us"].sum()
        sums = busy.to_dict() | {(*key, _IDLE_KINDS[key[-1]].value): us for key, us in idle.to_dict().items()}
        rows: dict[tuple[object, ...], list[tuple[float, str, str]]] = {}
        for (place, operator, phase, what, kind), us in sums.items():
            # Dispatch is spread over many operators, and none of them is the reason for it.
            name = "" if place >= 0 else phase if kind == Kind.DISPATCH else operator
            rows.setdefault((place, kind, what, name), []).append((us / self.step_count / 1000, operator, phase))
        found = [self._row(*key[:3], parts) for key, parts in rows.items()]  # type: ignore[arg-type,call-arg]
        return Account(self.step_ms, sorted(found, key=lambda row: -row.ms))

    def _row(self, place: int, kind: str, what: str, parts: list[tuple[float, str, str]]) -> TraceRow:
        passes: Counter[str] = Counter()
        for ms, _, phase in parts:
            passes[phase] += ms  # type: ignore[assignment]
        return TraceRow(
            where=self._where(place),
            kind=Kind(kind),
            ms=passes.total(),
            share=passes.total() / self.step_ms,
            passes=dict(passes),
            call=max(parts)[1] or None,
            what=Activity(what) if what in list(Activity) else HostActivity(what),
        )
