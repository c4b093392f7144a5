"""Make the ranks of a job stop, and be inspected, at the same steps. One that stopped alone would hang a collective.

At each agreed step, the first rank to get there proposes what happens, and when the next one is. It goes through the
job's own store, so it holds across nodes, adds no collective, and keeps no rank waiting for another.
"""

from typing import NamedTuple

import torch

from paceline.probe.events import clock

_SECONDS_APART = 0.12  # between agreed steps: often enough for an inspected trial's periodic collection


class Turn(NamedTuple):
    """What all the ranks do at an agreed step. The fields are whole numbers, since they travel as text."""

    stop: int
    inspect: int
    next_step: int


class RankSync:
    """One rank's side of the agreement."""

    def __init__(self) -> None:
        self._store = torch.distributed.distributed_c10d._get_default_store()
        self._count = self._last_step = self._next_step = 0
        self._last_time = clock()

    def turn_at(self, step: int, *, stop: bool, inspect: bool) -> Turn | None:
        """Propose what to do, and return what was agreed. None between the agreed steps."""
        if step < self._next_step:
            return None
        now = clock()
        steps = max(1, step - self._last_step)
        steps_per_second = steps / max(now - self._last_time, 1e-9)
        # The distance grows only gradually, since the first steps say little about the rate.
        ahead = min(int(_SECONDS_APART * steps_per_second) + 1, max(1, 2 * self._count), 2 * steps)
        turn = Turn(int(stop), int(inspect), step + ahead)
        self._count += 1
        self._last_step = step
        self._last_time = now
        try:
            agreed = self._store.compare_set(f"paceline/{self._count}", "", " ".join(map(str, turn)))
            turn = Turn(*map(int, agreed.split()))
        except RuntimeError:  # the rank that keeps the store has ended
            pass
        self._next_step = turn.next_step
        return turn
