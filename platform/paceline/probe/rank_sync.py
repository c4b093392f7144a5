"""The ranks of a job stop, and are inspected, at the same steps. One that stopped alone would hang a collective.

At each agreed step, the first rank to get there proposes what happens, and when the next one is. It goes through the
job's own store, so it holds across nodes, adds no collective, and keeps no rank waiting for another.
"""

from typing import NamedTuple

import torch

from paceline.probe.events import clock

_SECONDS_APART = 0.12


class Turn(NamedTuple):
    stop: int
    inspect: int
    next_step: int


class RankSync:
    def __init__(self) -> None:
        self._store = torch.distributed.distributed_c10d._get_default_store()
        self._count = self._last_step = self._next_step = 0
        self._last_time = clock()

    def turn_at(self, step: int, *, stop: bool, inspect: bool) -> Turn | None:
        """None between the agreed steps."""
        if step < self._next_step:
            return None
        now, steps = clock(), max(1, step - self._last_step)
        ahead = min(int(_SECONDS_APART * steps / max(now - self._last_time, 1e-9)) + 1, 2 * self._count or 1, 2 * steps)
        turn = Turn(int(stop), int(inspect), step + ahead)
        self._count, self._last_step, self._last_time = self._count + 1, step, now
        try:
            agreed = self._store.compare_set(f"paceline/{self._count}", "", " ".join(map(str, turn)))
            turn = Turn(*map(int, agreed.split()))
        except RuntimeError:  # the rank that keeps the store has ended
            pass
        self._next_step = turn.next_step
        return turn
