"""Who waits for whom in a distributed job, from the time that each rank stays in each collective.

The rank that stays least came last, and its stay is the cost of the exchange itself. What any other stays longer,
it waits. A job of a thousand ranks is read one rank at a time, into a few numbers for each step.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from paceline.analysis.verdict import judged_steps
from paceline.core.policy import POLICY
from paceline.probe.instruments.collectives import GRADIENTS, Collective
from paceline.probe.stream import BACKWARD, FORWARD, OTHER, PHASES
from paceline.storage.recording.recording import Recording
from paceline.storage.recording.steps import Indices

Table = NDArray[np.float32]  # by rank and step; NaN where a rank has no part
_MOST_CELLS, _MOST_COLLECTIVES = 12_000_000, 6


@dataclass(frozen=True, kw_only=True)
class Rank:
    rank: int
    node: str | None
    steps: int
    step_ms: float
    late_ms: float  # for which it keeps the others waiting, in the mean step
    waits_ms: float  # for which they keep it waiting
    straggles: bool
    phase: str  # in which it spends most beyond the others


@dataclass(frozen=True)
class Exchange:
    collective: Collective | None  # None for all the small ones, and those that only some ranks come to
    ms: float  # in the mean step, with nobody late


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranks:
    ranks: Sequence[Rank]
    step_ms: float
    numbers: Indices  # of the steps that are compared
    late: Table  # in seconds
    work: Table  # what went into the model
    exchanges: Sequence[Exchange]  # empty if an earlier release made the recording

    @property
    def communication_share(self) -> float | None:
        return sum(one.ms for one in self.exchanges) / self.step_ms if self.exchanges else None

    @property
    def waiting_share(self) -> float:
        """What the job loses to whichever rank is last."""
        return min(1.0, 1000 * float(self.late.max(axis=0).mean()) / self.step_ms)

    @property
    def latest(self) -> Rank:
        return max(self.ranks, key=lambda one: one.late_ms)


def _key(collective: Collective) -> object:
    return collective.operation, collective.operation != GRADIENTS and collective.lines[-1:]


def _phase_of(collective: Collective) -> int:
    if collective.operation == GRADIENTS:
        return BACKWARD
    if collective.phase is not None:
        return collective.phase
    return OTHER if collective.between_steps else FORWARD


def _stays(rank: Recording) -> dict[object, tuple[Collective | None, NDArray[np.float64]]]:
    """By collective, the seconds in each step."""
    steps, waits = rank.steps, rank.waits
    if rank.process.ranks is None:  # no collective was timed; DistributedDataParallel's are in these phases
        return {phase: (None, steps[phase].to_numpy()) for phase in ("backward", "forward")}
    at, found = np.searchsorted(steps["end"].to_numpy(), waits["time"]), {}
    for collective in rank.events(Collective):
        own = (waits["collective"] == collective.number) & (at < len(steps))
        seconds = np.bincount(at[own], waits["seconds"][own], len(steps))
        found[_key(collective)] = collective, np.where(np.bincount(at[own], minlength=len(steps)), seconds, np.nan)
    return found  # type: ignore[return-value]


def _pooled(first: Table, second: Table) -> Table:
    return np.where(np.isnan(first), second, first + np.nan_to_num(second))


def _lateness(stays: Table) -> tuple[Table, Table, float]:
    """How long each rank keeps the others waiting, how long it waits, and the mean cost of the exchange."""
    count = (~np.isnan(stays)).sum(axis=0)
    ordered = np.sort(stays, axis=0)
    # Against the rank a quarter from the longest stay: up to three quarters of them can be late together.
    usual = np.take_along_axis(ordered, np.ceil(0.75 * (count - 1)).clip(min=0).astype(int)[None], axis=0)
    least = np.where(count > 1, ordered[0], np.nan)  # one that stays alone cannot be compared
    late, waits = (np.nan_to_num(one, copy=False).clip(min=0) for one in (usual - stays, stays - least))
    return late, waits, float(np.nan_to_num(least).mean())


def _is_no_chance(late: Table, punctual: Table) -> bool:
    """Of a few long pauses that can strike any rank, one may happen to get most."""
    more = late.astype(float) - punctual
    return bool(more.mean() * np.sqrt(len(more)) > 3 * more.std() or punctual.max() < late.max() / 3)


def compare_ranks(recording: Recording) -> Ranks | None:
    """None unless it has several ranks that have made steps."""
    if not recording.ranks or len(recording.steps) < 2:
        return None
    steps, count = recording.steps, len(recording.ranks)
    # The first step has no collective timed, and in the second DistributedDataParallel rebuilds its buckets.
    numbers = steps.index.to_numpy()[judged_steps(steps) & (steps.index > 1)]
    if len(numbers) * count > _MOST_CELLS:
        numbers = np.sort(np.random.default_rng(0).choice(numbers, _MOST_CELLS // count, replace=False))
    if not len(numbers):
        return None

    def table() -> Table:
        return np.full((count, len(numbers)), np.nan, np.float32)

    own = _stays(recording)
    largest = sorted(own, key=lambda key: -np.nansum(own[key][1]))[:_MOST_COLLECTIVES]
    tables, rest, work, seen = {key: table() for key in largest}, table(), table(), Counter[object]()
    facts, phases = [], np.zeros((count, len(PHASES)))
    for row, number in enumerate(recording.ranks):
        rank = recording.of_rank(number, alone=True)
        at = rank.steps.index.get_indexer(numbers)
        there, at = at >= 0, at[at >= 0]
        for key, (collective, seconds) in _stays(rank).items():
            target = tables.get(key, rest)
            target[row, there], seen[key] = _pooled(target[row, there], seconds[at].astype(np.float32)), seen[key] + 1
            if collective is not None and len(at):
                phases[row, _phase_of(collective)] -= np.nansum(seconds[at]) / len(at)
        columns = {name: rank.steps[name].to_numpy()[at] for name in ("seconds", "elements", "samples", *PHASES)}
        work[row, there] = np.where(np.isnan(columns["elements"]), columns["samples"], columns["elements"])
        phases[row] += [np.nansum(columns[name]) / max(len(at), 1) for name in PHASES]
        facts.append(
            (number, rank.node_name, rank.step_count, 1000 * float(columns["seconds"].sum()) / max(len(at), 1))
        )
    # The two branches of `if rank == 0` can each have a line for the same collective.
    for key in [key for key in tables if seen[key] < count]:
        rest = _pooled(rest, tables.pop(key))
    late, waits, exchanges = np.zeros_like(rest), np.zeros(count), []
    for key, stays in [*tables.items(), (None, rest)]:
        more, waited, cost = _lateness(stays)
        late += more
        waits += waited.mean(axis=1)
        exchanges.append(Exchange(own[key][0] if key else None, 1000 * cost))
    step_ms, late_ms = 1000 * float(steps["seconds"].loc[numbers].mean()), 1000 * late.mean(axis=1, dtype=float)
    least = max(POLICY.straggler_share * step_ms, 3 * float(np.quantile(late_ms, 0.25, method="lower")))
    beyond = phases - np.quantile(phases, 0.25, axis=0, method="lower")
    ranks = [
        Rank(
            rank=number,
            node=node,
            steps=total,
            step_ms=ms,
            late_ms=float(late_ms[row]),
            waits_ms=1000 * float(waits[row]),
            straggles=bool(late_ms[row] >= least and _is_no_chance(late[row], late[late_ms.argmin()])),
            phase=PHASES[int(beyond[row].argmax())],
        )
        for row, (number, node, total, ms) in enumerate(facts)
    ]
    measured = exchanges if recording.process.ranks else []
    return Ranks(ranks=ranks, step_ms=step_ms, numbers=numbers, late=late, work=work, exchanges=measured)


def uneven_share(ranks: Ranks) -> float:
    """Of the waiting, the share that is for a rank which was given clearly more to do in that step."""
    last, lost = ranks.late.argmax(axis=0), ranks.late.max(axis=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a step may have no sizes
        usual = np.nanmin(ranks.work, axis=0) if len(ranks.work) < 4 else np.quantile(ranks.work, 0.25, axis=0)
    more = ranks.work[last, np.arange(len(last))] >= POLICY.uneven_work * usual
    return float(lost[more].sum() / max(lost.sum(), 1e-12))
