"""Every moment of a timeline's steps, charged once: to the work on the device, or else to what the host was doing."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from paceline.analysis.account import Account
from paceline.analysis.trace.account import trace_account
from paceline.analysis.trace.host import Host, HostActivity
from paceline.analysis.trace.spans import Spans, latest_end_before, named
from paceline.analysis.trace.steps import steps_of
from paceline.core.values import Location
from paceline.storage.arrays import Floats
from paceline.storage.recording.timeline import Activity, Timeline, TracedDevice

_FOREVER_US = 1e15  # finite, so that arithmetic on it gives no NaN
_PHASES = ("data", "forward", "backward", "optimizer", "other")
_SLOWED_BY_PROFILER = [
    HostActivity.DISPATCHING.value,
    HostActivity.SYNCHRONISING.value,
    HostActivity.UPLOADING.value,
    HostActivity.DRIVER.value,
]


@dataclass(frozen=True, kw_only=True)
class Cost:
    """The time of some pieces of the timeline, with the line and the operator that most of it is at."""

    ms: float  # in a step
    share: float
    where: Location | None
    operator: str


@dataclass(frozen=True, kw_only=True)
class DeviceShares:
    """How the busiest device spends the steps' time."""

    busy_share: float
    idle_share: float
    copy_share: float
    exposed_communication_share: float


class _Kept(NamedTuple):
    """The share of each sort of time that stays once the profiler's own cost is taken out."""

    slowed_idle: float  # in activities that the profiler lengthens
    other_idle: float
    device_work: float


class TraceEvidence:
    """A timeline, as the rules question it.

    The host's `pieces` and the device's `work` both have the columns of `Host.at`, and `us`, the time charged to each.
    With `untraced_step_ms`, what a step takes with no profiler, the charges are cut down to that.
    """

    def __init__(self, timeline: Timeline, untraced_step_ms: float | None = None) -> None:
        self.timeline = timeline
        self.steps = steps_of(timeline)
        self._host = Host(timeline, self.steps)
        self.busy_shares = {int(number): self._share_of(work) for number, work in timeline.work.groupby("device")}
        self.number = max(self.busy_shares, key=self.busy_shares.__getitem__, default=None)  # of the busiest device
        self.device = None if self.number is None else timeline.devices.get(self.number, TracedDevice())
        self._device_work = timeline.work[timeline.work["device"] == self.number]
        self.step_count = len(self.steps.starts)
        traced_ms = self.steps.length / self.step_count / 1000
        self.step_ms = min(traced_ms, untraced_step_ms or traced_ms)
        self._overhead_us = 1000 * (traced_ms - self.step_ms) * self.step_count

    @cached_property
    def account(self) -> Account:
        return trace_account(self.work, self.pieces, self._host.places, self.step_count, self.step_ms)

    @cached_property
    def shares(self) -> DeviceShares | None:
        if self.device is None:
            return None
        work = self._device_work
        busy = self._share_of(work)
        scale = float(self._kept.device_work * self.steps.length / (self.steps.length - self._overhead_us))
        not_communicating = self._share_of(work[work["activity"] != Activity.COMMUNICATION.value])
        return DeviceShares(
            busy_share=scale * busy,
            idle_share=max(0.0, 1 - scale * busy),
            copy_share=scale * self._share_of(work[work["activity"] == Activity.COPY.value]),
            exposed_communication_share=scale * (busy - not_communicating),
        )

    @cached_property
    def pieces(self) -> pd.DataFrame:
        """The host's time, cut wherever it turns to something else. `us` is the device's idling, `busy_us` the rest."""
        pieces = self._traced_pieces
        kept = np.where(pieces["doing"].isin(_SLOWED_BY_PROFILER), self._kept.slowed_idle, self._kept.other_idle)
        return pieces.assign(us=pieces["us"] * kept)

    @cached_property
    def work(self) -> pd.DataFrame:
        """The device's events within the steps, each with what the host was doing when it launched them."""
        work = self._device_work
        in_steps = Spans(pd.DataFrame({"start": self.steps.starts, "end": self.steps.ends}))
        work = work[in_steps.within(work["start"], work["end"]) > 0].reset_index(drop=True)
        calls = self.timeline.calls.drop_duplicates("correlation").set_index("correlation")
        launches = calls.reindex(work["correlation"])
        threads = launches["thread"].fillna(-1).to_numpy(int)
        on_host = self._host.at(threads, launches["start"].fillna(-1).to_numpy(float))
        us = self._exclusive_us(work) * self._kept.device_work
        return work.join(on_host.assign(us=us, launch_end=launches["end"].to_numpy()))

    @cached_property
    def waits(self) -> pd.DataFrame:
        """The pieces that wait for the device. The profiler's own wait, after the last launch, holds nothing back."""
        waits = self.doing(HostActivity.SYNCHRONISING, HostActivity.UPLOADING, HostActivity.ALLOCATING)
        return waits[waits["start"] < self.work["launch_end"].max()]

    @cached_property
    def phases(self) -> dict[str, float | None]:
        """Each phase's share of the host's time. None for a phase of which the trace has no sign."""
        if self.timeline.operators.empty:
            return dict.fromkeys(_PHASES)
        lengths = self.pieces["end"] - self.pieces["start"]
        shares = lengths.groupby(self.pieces["phase"], observed=True).sum() / self.steps.length
        return {name: float(shares[name]) if name in shares else None for name in _PHASES}

    @property
    def has_stacks(self) -> bool:
        return bool(self._host.places)

    def doing(self, *doings: HostActivity) -> pd.DataFrame:
        """The pieces in which the host does any of these."""
        return self.pieces[self.pieces["doing"].isin([activity.value for activity in doings])]

    def kernels(self, pattern: str) -> pd.DataFrame:
        return self.work[named(self.work, pattern)]

    def cost(self, *tables: pd.DataFrame) -> Cost:
        """Add up selections from `pieces` and `work`."""
        places = np.concatenate([table["place"].to_numpy() for table in tables])
        us = np.concatenate([table["us"].to_numpy() for table in tables])
        place = int(np.bincount(places + 1, us, minlength=1).argmax()) - 1
        us_by_operator: Counter[str] = Counter()
        for table in tables:
            there = table["place"].to_numpy() == place
            if there.any():
                totals = table["us"][there].groupby(table["operator"][there], observed=True).sum()
                us_by_operator.update(totals.to_dict())
        ms = float(us.sum()) / self.step_count / 1000
        return Cost(
            ms=ms,
            share=ms / self.step_ms,
            where=self._host.places[place] if place >= 0 else None,
            operator=max(us_by_operator, key=us_by_operator.__getitem__, default=""),
        )

    def held_back(self, doing: HostActivity) -> float:
        """The share of the time that the device idles for dispatch which could have been done during these waits."""
        waited_us = self.waits["busy_us"]
        own_us = waited_us[self.waits["doing"] == doing.value].sum()
        if not own_us:
            return 0.0
        dispatch_us = self.pieces["us"][self.pieces["doing"] == HostActivity.DISPATCHING.value].sum()
        avoidable_us = min(waited_us.sum(), dispatch_us) * own_us / waited_us.sum()
        return float(avoidable_us / self.step_count / self.step_ms / 1000)

    def _share_of(self, work: pd.DataFrame) -> float:
        return float(Spans(work).within(self.steps.starts, self.steps.ends).sum() / self.steps.length)

    @cached_property
    def _traced_pieces(self) -> pd.DataFrame:
        pieces = self._host.pieces()
        busy_us = Spans(self._device_work).within(pieces["start"], pieces["end"])
        return pieces.assign(us=(pieces["end"] - pieces["start"] - busy_us).clip(lower=0), busy_us=busy_us)

    @cached_property
    def _kept(self) -> _Kept:
        """Take the overhead from each sort of time in turn, as far as that goes."""
        pieces = self._traced_pieces
        slowed_us = pieces["us"][pieces["doing"].isin(_SLOWED_BY_PROFILER)].sum()
        overhead_us, kept = self._overhead_us, []
        for us in (slowed_us, pieces["us"].sum() - slowed_us, pieces["busy_us"].sum()):
            kept.append(1 - min(overhead_us, us) / us if us > 0 else 1.0)
            overhead_us = max(0.0, overhead_us - us)
        return _Kept(*kept)

    def _exclusive_us(self, work: pd.DataFrame) -> Floats:
        """Where events overlap, give the time to compute before copies and communication, and then to the earlier."""
        # Between two cycles of the profiler's schedule lies time that is in no step.
        between_steps = {
            "start": np.append(-_FOREVER_US, self.steps.ends),
            "end": np.append(self.steps.starts, _FOREVER_US),
        }
        taken = pd.DataFrame(between_steps).clip(work["start"].min() - 1, work["end"].max() + 1)
        us = np.zeros(len(work))
        for activity in Activity:
            events = work[work["activity"] == activity.value]
            starts = np.minimum(np.maximum(events["start"], latest_end_before(events)), events["end"])
            us[events.index] = events["end"] - starts - Spans(taken).within(starts, events["end"])
            taken = pd.concat([taken, events[["start", "end"]]])
        return us.clip(0)
