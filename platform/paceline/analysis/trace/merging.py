"""The account of a trial on a GPU. The trace says where the time goes, and the stack samples what a statement is for.

A trace holds only a few usual steps. The rare ones, such as those that save or evaluate, keep their sampled account.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from paceline.analysis.account import Account, Row, account_of, scaled, summed
from paceline.analysis.kinds import Kind, Purpose
from paceline.analysis.owners import Owners
from paceline.analysis.shape import Mask
from paceline.analysis.trace.evidence import TraceEvidence, TraceRow
from paceline.analysis.trace.host import HostActivity
from paceline.probe.frameworks import FrameworkPart
from paceline.probe.stream import COLLECTIVE
from paceline.storage.recording.recording import Recording
from paceline.storage.recording.timeline import Activity

_OF_THE_MODEL = (Kind.MODEL, Kind.DISPATCH)


def _handed_to(row: TraceRow, sampled: Sequence[Row], owners: Owners) -> list[Row]:
    """The sampled rows that see inside it: the dataset's and its workers', a hook's, or a trainer's chores."""
    if row.what == HostActivity.LOADING:
        return [one for one in sampled if one.loading]
    if row.what == HostActivity.UNSEEN and row.passes.get("backward", 0) > row.ms / 2:
        # The trace follows no statement on autograd's thread, and shows no wait for gloo's.
        return [one for one in sampled if one.in_hook or one.call == COLLECTIVE]
    in_trainer = row.what == HostActivity.UNSEEN and owners.named(row.where) != row.where
    return [one for one in sampled if in_trainer and one.via and one.via.part != FrameworkPart.LOOP]


def _rows_for(row: TraceRow, sampled: Sequence[Row], owners: Owners) -> Iterator[Row]:
    if inside := _handed_to(row, sampled, owners):
        yield from (scaled(one, row.ms / sum(each.ms for each in inside)) for one in inside)
        return
    if row.what in (Activity.COMMUNICATION, HostActivity.COMMUNICATING):
        yield Row(where=None, kind=Kind.WAITING, ms=row.ms, call=COLLECTIVE)
        return
    passes, where = dict(row.passes), owners.named(row.where)
    # An optimizer that the user wrote keeps its own lines.
    calls_it = row.where is None or row.where in owners.trained.chain or "zero_grad(" in row.where.text
    if row.kind in _OF_THE_MODEL and calls_it and (update := passes.pop("optimizer", 0.0)):
        yield Row(
            where=owners.named(owners.trained.site) or where, kind=row.kind, ms=update, passes={"optimizer": update}
        )
    ms = sum(passes.values())
    if where and ".backward(" in where.text and not any(work.nodes for work in owners.work if work.where == where):
        where = None
    own = next((one for one in sampled if where and one.where == where and one.purpose), None)
    if own and own.kind not in _OF_THE_MODEL and row.kind != Kind.INPUT and row.what != HostActivity.SYNCHRONISING:
        yield replace(own, ms=ms, passes={})
    elif row.kind in _OF_THE_MODEL:
        yield Row(where=where, kind=row.kind, ms=ms, passes=passes, purpose=own.purpose if own else None)
    else:
        path = own.path if own else (where,) if where else ()
        yield Row(where=where, kind=row.kind, ms=ms, purpose=Purpose(row.kind, path))


def account_with_trace(recording: Recording, among: Mask, usual: Mask, trace: TraceEvidence) -> Account:
    owners, weight = Owners(recording, usual), usual.sum() / among.sum()
    sampled, rare = account_of(recording, usual), account_of(recording, among & ~usual)
    traced = [row for row in trace.account.rows if isinstance(row, TraceRow)]
    rows = [one for row in traced for one in _rows_for(row, sampled.rows, owners)]
    rows = [scaled(row, weight * sampled.step_ms / trace.step_ms) for row in rows]
    rows += [scaled(row, 1 - weight) for row in rare.rows]
    return summed(weight * sampled.step_ms + (1 - weight) * rare.step_ms, rows)
