"""Why the ranks of a job wait: for one rank's own statements, for its larger batches, or for each other in turn."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paceline.analysis.account import FEWEST_SAMPLES, OTHER_RANKS, Account, Row, account_of, summed
from paceline.analysis.kinds import Kind
from paceline.analysis.ranks import Rank, Ranks, compare_ranks, uneven_share
from paceline.analysis.shape import Mask
from paceline.core.policy import POLICY
from paceline.core.values import Location
from paceline.probe.instruments.collectives import BUFFERS, GRADIENTS, Collective, Replicated
from paceline.probe.stream import COLLECTIVE
from paceline.storage.recording.recording import Recording

_LASTING_SECONDS = 60  # for so long, one core of a shared machine does not stay slower than another


@dataclass(frozen=True)
class Extra:
    """A statement that takes longer where the others wait than where they do not."""

    row: Row
    ms: float
    usual_ms: float


def _by_statement(account: Account) -> Counter[Location | None]:
    spent: Counter[Location | None] = Counter()
    for row in (row for row in account.rows if row.call != COLLECTIVE):
        spent[row.where] += row.ms  # type: ignore[assignment]
    return spent


def _extras(late: Account, usual: Account) -> list[Extra]:
    """Those that stand out, the largest first. On a slower machine every statement takes longer, and none does."""
    ours, theirs = _by_statement(late), _by_statement(usual)
    grown = sorted((ours[where] / ms, ms) for where, ms in theirs.items() if ms > 0)
    weights = np.cumsum([ms for _, ms in grown])
    everywhere = max(1.0, grown[int(np.searchsorted(weights, weights[-1] / 3))][0]) if grown else 1.0
    rows = {row.where: row for row in reversed(late.rows) if row.where}
    found = [
        Extra(row, ours[where], theirs[where])
        for where, row in rows.items()
        if ours[where] >= POLICY.beyond_noise * everywhere * theirs[where]
        and ours[where] - theirs[where] >= POLICY.culprit_share * late.step_ms
    ]
    return sorted(found, key=lambda one: one.usual_ms - one.ms)


class Job:
    def __init__(self, recording: Recording, compared: Ranks) -> None:
        self.compared, self.latest = compared, compared.latest
        # The others' time only shows their waiting.
        waits = compared.waiting_share >= POLICY.straggler_share
        self.recording = recording.of_rank(self.latest.rank) if waits else recording

    @property
    def nodes(self) -> list[str]:
        """In the order of their ranks."""
        return list(dict.fromkeys(one.node for one in self.compared.ranks if one.node))

    @cached_property
    def late_node(self) -> str | None:
        """The one that all the stragglers are on, if there are others."""
        nodes = {one.node for one in self.compared.ranks if one.straggles}
        return nodes.pop() if len(nodes) == 1 < len(self.nodes) else None

    def _account(self, recording: Recording, numbers: Collection[int]) -> Account | None:
        among: Mask = recording.steps.index.isin(numbers)
        return account_of(recording, among) if among[recording.profile[0]["step"]].sum() >= FEWEST_SAMPLES else None

    @cached_property
    def _accounts(self) -> tuple[Account, Account] | None:
        """The straggler's and a punctual rank's; or, if they take turns, one rank's late steps and its others."""
        compared, numbers = self.compared, self.compared.numbers
        if self.latest.straggles:
            punctual = self.recording.of_rank(min(compared.ranks, key=lambda one: one.late_ms).rank)
            ours, theirs = self._account(self.recording, numbers), self._account(punctual, numbers)
        elif compared.waiting_share >= POLICY.straggler_share:
            late = compared.late[compared.ranks.index(self.latest)]
            ordered = np.sort(late)
            typical = ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)]
            sides = late >= typical / 2, late < typical / 10
            ours, theirs = (self._account(self.recording, numbers[side]) for side in sides)
        else:
            return None
        return (ours, theirs) if ours and theirs else None

    @cached_property
    def extras(self) -> Sequence[Extra]:
        """Larger batches make the model's statements longer, which is no fault of theirs."""
        found = _extras(*self._accounts) if self._accounts else []
        lost_ms = self.compared.waiting_share * self.compared.step_ms if self.latest.straggles else 0
        found = [one for one in found if not (self.is_uneven and one.row.passes)]
        return found if sum(one.ms - one.usual_ms for one in found) >= lost_ms / 3 else []

    @cached_property
    def is_uneven(self) -> bool:
        waits = self.compared.waiting_share >= POLICY.straggler_share
        return waits and uneven_share(self.compared) >= POLICY.explained_waiting

    @property
    def slowdown(self) -> float:
        """The latest rank's own time against a punctual one's."""
        own_ms = self.compared.step_ms * (1 - (self.compared.communication_share or 0)) - self.latest.waits_ms
        return own_ms / max(own_ms - self.latest.late_ms, own_ms / 100, 1e-9)

    @cached_property
    def straggler(self) -> Rank | None:
        """One core of a shared machine can be slower than another for a while, so lateness alone takes more."""
        lasts = len(self.compared.numbers) * self.compared.step_ms >= 1000 * _LASTING_SECONDS
        explained = self.latest.straggles and (self.extras or self.is_uneven or not self.compared.exchanges)
        beyond = self.latest.straggles and (lasts or self.slowdown >= POLICY.beyond_noise)
        return self.latest if explained or beyond else None

    @property
    def ranks(self) -> list[Rank]:
        return [replace(one, straggles=one.straggles and bool(self.straggler)) for one in self.compared.ranks]

    def rank_at(self, statements: Collection[Location | None]) -> int | None:
        """The straggler, if these statements are why it is late."""
        if self.straggler is None or self._accounts is None:
            return None
        ours, theirs = (sum(side[one] for one in set(statements) if one) for side in map(_by_statement, self._accounts))
        return self.straggler.rank if ours > POLICY.concentrated * theirs else None

    @property
    def replicated(self) -> Replicated | None:
        return next(reversed(self.recording.events(Replicated)), None)

    def statement_of(self, collective: Collective | None) -> Location | None:
        if collective is None or collective.operation in (GRADIENTS, BUFFERS):
            return self.replicated.site if collective and self.replicated else None
        return next(reversed(collective.lines), None)

    def account_with_collectives(self, account: Account) -> Account:
        """Each exchange goes to its statement. The waiting goes to what the others were doing, if that is known."""
        stayed = sum(row.ms for row in account.rows if row.call == COLLECTIVE)
        own = next(one for one in self.compared.ranks if one.rank == self.recording.process.rank)
        parts = [(self.statement_of(one.collective), COLLECTIVE, one.ms) for one in self.compared.exchanges]
        moving = None if self.straggler or not self.extras else self.extras[0].row.where
        parts.append((moving, OTHER_RANKS, own.waits_ms))
        if not stayed or not (total := sum(ms for _, _, ms in parts)):
            return account
        rows = [Row(where=where, kind=Kind.WAITING, ms=ms * stayed / total, call=call) for where, call, ms in parts]
        return summed(
            account.step_ms, [*(row for row in account.rows if row.call != COLLECTIVE), *rows], account.layers
        )


def job_of(recording: Recording) -> Job | None:
    return Job(recording, compared) if (compared := compare_ranks(recording)) else None
