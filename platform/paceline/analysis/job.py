"""Why the ranks of a job wait: for one rank's own statements, for its larger batches, or for each other in turn."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paceline.analysis.account import OTHER_RANKS, Account, Row, account_of, scaled, summed
from paceline.analysis.arrays import TINY, weighted_quantile_index
from paceline.analysis.kinds import Kind
from paceline.analysis.profile import FEWEST_SAMPLES, sample_count
from paceline.analysis.ranks import Rank, Ranks, compare_ranks, uneven_share
from paceline.core.policy import POLICY
from paceline.core.values import Location
from paceline.probe.instruments.collectives import BUFFERS, GRADIENTS, Collective, Replicated
from paceline.probe.stream import COLLECTIVE
from paceline.storage.arrays import Mask
from paceline.storage.recording.recording import Recording

_LASTING_SECONDS = 60  # for so long, one core of a shared machine does not stay slower than another
_EXPLAINED_SHARE = 1 / 3  # of the time lost to a straggler, that its statements have to account for
_MOST_SLOWDOWN = 100  # beyond this, the punctual ranks' own time is lost in the rounding


@dataclass(frozen=True)
class ExtraTime:
    """A statement that takes longer where the others wait than where they do not."""

    row: Row
    ms: float
    usual_ms: float


def _ms_by_statement(account: Account) -> dict[Location | None, float]:
    ms: dict[Location | None, float] = defaultdict(float)
    for row in account.rows:
        if row.call != COLLECTIVE:
            ms[row.where] += row.ms
    return ms


def _extras(late: Account, usual: Account) -> list[ExtraTime]:
    """The statements that stand out, the largest first. On a slower machine all take longer, and none does."""
    late_ms, usual_ms = _ms_by_statement(late), _ms_by_statement(usual)
    growths = sorted((late_ms[where] / ms, ms) for where, ms in usual_ms.items() if ms > 0)
    general_growth = 1.0
    if growths:  # that of the steadiest third of the step
        general_growth = max(1.0, growths[weighted_quantile_index([ms for _, ms in growths], 1 / 3)][0])
    largest_rows = {row.where: row for row in reversed(late.rows) if row.where}
    extras = []
    for where, row in largest_rows.items():
        stands_out = late_ms[where] >= POLICY.beyond_noise * general_growth * usual_ms[where]
        if stands_out and late_ms[where] - usual_ms[where] >= POLICY.culprit_share * late.step_ms:
            extras.append(ExtraTime(row, late_ms[where], usual_ms[where]))
    return sorted(extras, key=lambda extra: extra.usual_ms - extra.ms)


class Job:
    """A distributed job: which rank the others wait for, and why."""

    def __init__(self, recording: Recording, compared: Ranks) -> None:
        self.compared = compared
        self.latest = compared.latest
        self._ranks_wait = compared.waiting_share >= POLICY.straggler_share
        # The other ranks' time only shows their waiting.
        self.recording = recording.of_rank(self.latest.rank) if self._ranks_wait else recording

    @property
    def nodes(self) -> list[str]:
        """The nodes' names, in the order of their ranks."""
        return list(dict.fromkeys(rank.node for rank in self.compared.ranks if rank.node))

    @cached_property
    def late_node(self) -> str | None:
        """The node that all the stragglers are on, if there are other nodes."""
        late_nodes = {rank.node for rank in self.compared.ranks if rank.straggles}
        return late_nodes.pop() if len(late_nodes) == 1 and len(self.nodes) > 1 else None

    @cached_property
    def _accounts(self) -> tuple[Account, Account] | None:
        """The straggler's and a punctual rank's; or, if they take turns, one rank's late steps and its others."""
        numbers = self.compared.numbers
        if self.latest.straggles:
            punctual = min(self.compared.ranks, key=lambda rank: rank.late_ms)
            late = _account_of_steps(self.recording, numbers)
            usual = _account_of_steps(self.recording.of_rank(punctual.rank), numbers)
        elif self._ranks_wait:
            lateness = self.compared.late[self.compared.ranks.index(self.latest)]
            ordered = np.sort(lateness).astype(float)
            typical = ordered[weighted_quantile_index(ordered, 0.5)]
            late = _account_of_steps(self.recording, numbers[lateness >= typical / 2])
            usual = _account_of_steps(self.recording, numbers[lateness < typical / 10])
        else:
            return None
        return (late, usual) if late and usual else None

    @cached_property
    def extras(self) -> Sequence[ExtraTime]:
        """The statements that make a rank late, if they account for enough of that."""
        extras = _extras(*self._accounts) if self._accounts else []
        if self.is_uneven:  # larger batches make the model's statements longer, which is no fault of theirs
            extras = [extra for extra in extras if not extra.row.passes]
        lost_ms = self.compared.waiting_share * self.compared.step_ms if self.latest.straggles else 0
        explained_ms = sum(extra.ms - extra.usual_ms for extra in extras)
        return extras if explained_ms >= _EXPLAINED_SHARE * lost_ms else []

    @cached_property
    def is_uneven(self) -> bool:
        """Whether the ranks mostly wait for whichever has the larger batch."""
        return self._ranks_wait and uneven_share(self.compared) >= POLICY.explained_waiting

    @property
    def slowdown(self) -> float:
        """The latest rank's own time against a punctual one's."""
        own_ms = self.compared.step_ms * (1 - (self.compared.communication_share or 0)) - self.latest.waits_ms
        return own_ms / max(own_ms - self.latest.late_ms, own_ms / _MOST_SLOWDOWN, TINY)

    @cached_property
    def straggler(self) -> Rank | None:
        """The rank to blame. One core of a shared machine can be slower for a while, so lateness alone takes more."""
        if not self.latest.straggles:
            return None
        is_explained = self.extras or self.is_uneven or not self.compared.exchanges
        lasts = len(self.compared.numbers) * self.compared.step_ms >= 1000 * _LASTING_SECONDS
        return self.latest if is_explained or lasts or self.slowdown >= POLICY.beyond_noise else None

    @property
    def ranks(self) -> list[Rank]:
        """The ranks to show. None straggles unless there is a `straggler`."""
        return [replace(rank, straggles=rank.straggles and bool(self.straggler)) for rank in self.compared.ranks]

    def rank_at(self, statements: Collection[Location | None]) -> int | None:
        """The straggler, if these statements are why it is late."""
        if self.straggler is None or self._accounts is None:
            return None
        known = {where for where in statements if where}
        late, usual = map(_ms_by_statement, self._accounts)
        late_ms, usual_ms = sum(late[where] for where in known), sum(usual[where] for where in known)
        return self.straggler.rank if late_ms > POLICY.concentrated * usual_ms else None

    @property
    def replicated(self) -> Replicated | None:
        return next(reversed(self.recording.events(Replicated)), None)

    def statement_of(self, collective: Collective | None) -> Location | None:
        """The statement that calls a collective; for DistributedDataParallel's own, the one that wraps the model."""
        if collective is None:
            return None
        if collective.operation in (GRADIENTS, BUFFERS):
            return self.replicated.site if self.replicated else None
        return next(reversed(collective.lines), None)

    def account_with_collectives(self, account: Account) -> Account:
        """Charge each exchange to its statement, and the waiting to what the others were doing, if that is known."""
        rows = [
            Row(where=self.statement_of(exchange.collective), kind=Kind.WAITING, ms=exchange.ms, call=COLLECTIVE)
            for exchange in self.compared.exchanges
        ]
        own_rank = next(rank for rank in self.compared.ranks if rank.rank == self.recording.process.rank)
        waited_for = self.extras[0].row.where if self.extras and not self.straggler else None
        rows.append(Row(where=waited_for, kind=Kind.WAITING, ms=own_rank.waits_ms, call=OTHER_RANKS))
        sampled_ms = sum(row.ms for row in account.rows if row.call == COLLECTIVE)
        timed_ms = sum(row.ms for row in rows)
        if not sampled_ms or not timed_ms:
            return account
        others = [row for row in account.rows if row.call != COLLECTIVE]
        return summed(account.step_ms, others + [scaled(row, sampled_ms / timed_ms) for row in rows], account.layers)


def _account_of_steps(recording: Recording, numbers: Collection[int]) -> Account | None:
    among: Mask = recording.steps.index.isin(numbers)
    return account_of(recording, among) if sample_count(recording, among) >= FEWEST_SAMPLES else None


def job_of(recording: Recording) -> Job | None:
    """None unless several ranks have made steps."""
    compared = compare_ranks(recording)
    return Job(recording, compared) if compared else None
