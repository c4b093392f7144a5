"""Describe a trace's events to the classifier, and add them up to an account."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from paceline.analysis.account import Account, Row
from paceline.analysis.classifier import Operation, StackFacts, classify_stack
from paceline.analysis.kinds import Kind
from paceline.analysis.trace.host import HostActivity
from paceline.analysis.trace.spans import named
from paceline.core.values import Location
from paceline.storage.recording.timeline import Activity

_NEGLIGIBLE_US = 1e-6  # rounding
_OPERATION_OF = {
    HostActivity.LOADING: Operation.LOAD,
    HostActivity.SAVING: Operation.SAVE,
    HostActivity.UPLOADING: Operation.UPLOAD,
    HostActivity.SYNCHRONISING: Operation.WAIT,
    HostActivity.ALLOCATING: Operation.ALLOCATE,
    HostActivity.DRIVER: Operation.WAIT,
    HostActivity.COMMUNICATING: Operation.COLLECTIVE,
    HostActivity.COMPUTING: Operation.ARITHMETIC,
    HostActivity.UNSEEN: Operation.WAIT,
    HostActivity.DISPATCHING: Operation.LAUNCH,
}


@dataclass(frozen=True, kw_only=True)
class TraceRow(Row):
    """A row of a trace's account."""

    what: Activity | HostActivity  # on the device; or on the host, while the device is idle


class _Charge(NamedTuple):
    us: float  # in all the steps
    operator: str
    phase: str
    place: int
    what: Activity | HostActivity
    operation: Operation


def trace_account(
    work: pd.DataFrame, pieces: pd.DataFrame, places: Sequence[Location], step_count: int, step_ms: float
) -> Account:
    """Add up the device's `work` and the host's `pieces`: by line where the trace has stacks, and else by operator."""
    groups: dict[tuple[int, Kind, Activity | HostActivity, str], list[_Charge]] = defaultdict(list)
    for charge in (*_on_device(work), *_while_idle(pieces)):
        kind = classify_stack(StackFacts(operation=charge.operation)).kind
        groups[charge.place, kind, charge.what, _label(charge, kind)].append(charge)

    rows = []
    for (place, kind, what, _), charges in groups.items():
        passes: dict[str, float] = defaultdict(float)
        for charge in charges:
            passes[charge.phase] += charge.us / step_count / 1000
        ms = sum(passes.values())
        where = places[place] if place >= 0 else None
        call = max(charges, key=lambda charge: (charge.us, charge.operator)).operator or None
        rows.append(
            TraceRow(where=where, kind=kind, ms=ms, share=ms / step_ms, passes=dict(passes), call=call, what=what)
        )
    return Account(step_ms, sorted(rows, key=lambda row: -row.ms))


def _label(charge: _Charge, kind: Kind) -> str:
    """What tells rows apart that have no line."""
    if charge.place >= 0:
        return ""
    # Dispatch is spread over many operators, and none of them is the reason for it.
    return charge.phase if kind == Kind.DISPATCH else charge.operator


def _on_device(work: pd.DataFrame) -> Iterator[_Charge]:
    operations = np.select(
        [work["activity"] == Activity.COMMUNICATION.value, named(work, "HtoD"), named(work, "DtoH")],
        [Operation.COLLECTIVE.value, Operation.UPLOAD.value, Operation.DOWNLOAD.value],
        Operation.ARITHMETIC.value,
    )
    totals = _totals(work.assign(operation=operations), "activity", "operation")
    for (place, operator, phase, activity, operation), us in totals.items():
        yield _Charge(us, operator, phase, place, Activity(activity), Operation(operation))


def _while_idle(pieces: pd.DataFrame) -> Iterator[_Charge]:
    for (place, operator, phase, doing), us in _totals(pieces, "doing").items():
        activity = HostActivity(doing)
        yield _Charge(us, operator, phase, place, activity, _OPERATION_OF[activity])


def _totals(table: pd.DataFrame, *columns: str) -> pd.Series:
    charged = table[table["us"] > _NEGLIGIBLE_US]
    return charged.groupby(["place", "operator", "phase", *columns], observed=True)["us"].sum()
