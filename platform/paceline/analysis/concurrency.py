"""How work in loader workers and other threads holds a training up. Trials and `attach` share these, so no NumPy."""

from typing import NamedTuple

BUSY_SHARE = 0.5  # of the time; other threads that run for less cannot keep the GIL from the training
_GIL_LOST_SHARE = 0.4  # of the time; a thread that only queues for a core now and then loses less
_SATURATED_SHARE = 0.8  # workers this busy are the whole reason for a wait


class Handover(NamedTuple):
    """Factors that move a wait from the rows that wait to the rows that they wait for, and keep the total."""

    waiting: float
    working: float


def hand_over(amount: float, *, waiting: float, working: float) -> Handover:
    """Move `amount` of time, or all that there is, from rows that total `waiting` to rows that total `working`."""
    amount = min(amount, waiting)
    if amount <= 0 or working <= 0:
        return Handover(waiting=1.0, working=0.0)
    return Handover(waiting=1 - amount / waiting, working=amount / working)


def share_waited_for(busy_share: float) -> float:
    """The share of a wait that is for the workers' own work. If they idle, it is for something else."""
    return min(1.0, busy_share / _SATURATED_SHARE)


def lost_to_gil(*, others_busy: float, runnable: float, running: float) -> float | None:
    """The share of the time that the training's thread loses to another that holds the GIL; None if there is none.

    All three are shares of the time: in which other threads work, in which the training's thread is at statements
    that wait for nothing, and in which it is on a core.
    """
    lost = runnable - running
    if others_busy >= BUSY_SHARE and lost >= _GIL_LOST_SHARE:
        return lost
    return None
