"""Split the model's time on a CPU into arithmetic and the fixed cost of its calls, by counts that `run` has too."""

from collections.abc import Sequence
from dataclasses import replace

from paceline.analysis.account.rows import Row
from paceline.analysis.arrays import TINY
from paceline.analysis.kinds import Kind
from paceline.analysis.names import CONVERSIONS
from paceline.analysis.owners import Owners
from paceline.core.policy import POLICY
from paceline.probe.events import Work
from paceline.probe.instruments.graph import GraphSize
from paceline.probe.instruments.weights import Trained
from paceline.probe.stream import OPTIMIZER
from paceline.storage.recording.recording import Recording

_HOOK_LEAVING_OPERATIONS = ("broadcast", "all_reduce", "register_hook")  # their backward time is no arithmetic
_CALLS_PER_NODE = 4  # so many calls that make no autograd node cost as much as one that does
_INSPECTED_TIME_MARGIN = 2  # with this, the time outside torch's calls errs towards the model
_SMALL_WEIGHT_ELEMENTS = 4 * POLICY.small_elements  # in the mean tensor
_UPDATE_OVERHEAD_TENSORS = 2  # `step()` itself costs as much as reading so many


def with_dispatch_split_off(recording: Recording, owners: Owners, rows: Sequence[Row]) -> list[Row]:
    passes_ms = sum(_passes_ms(row) for row in rows if row.kind == Kind.MODEL)
    nodes = [size.nodes for size in recording.events(GraphSize)]
    mean_nodes = sum(nodes) / max(len(nodes), 1)
    overall_share = min(1.0, POLICY.node_ms * mean_nodes / max(passes_ms, TINY))
    result = []
    for row in rows:
        if row.kind == Kind.MODEL:
            result += _split(row, owners, _fixed_share(row, owners.work, overall_share))
        else:
            result.append(row)
    return result


def _passes_ms(row: Row) -> float:
    return row.ms - row.passes.get("optimizer", 0.0)


def _split(row: Row, owners: Owners, fixed_share: float) -> list[Row]:
    update_ms = row.passes.get("optimizer", 0.0)
    fixed_update_ms = _fixed_update_ms(owners.trained, update_ms)
    fixed = {name: fixed_update_ms if name == "optimizer" else ms * fixed_share for name, ms in row.passes.items()}
    arithmetic = {name: ms - fixed[name] for name, ms in row.passes.items()}
    rows = []
    # The arithmetic of an update is that of its weights, and belongs to the statement that made them.
    for table in owners.trained.tables:
        if update_ms and table.site and not table.sparse:
            ms = (update_ms - fixed_update_ms) * table.share
            rows.append(Row(where=owners.named(table.site), kind=Kind.MODEL, ms=ms, passes={"optimizer": ms}))
            arithmetic["optimizer"] -= ms
    rows.append(replace(row, kind=Kind.DISPATCH, ms=sum(fixed.values()), passes=fixed))
    rows.append(replace(row, ms=sum(arithmetic.values()), passes=arithmetic))
    return rows


def _fixed_share(row: Row, inspected: Sequence[Work], overall_share: float) -> float:
    """The share of a row's forward and backward time that is the fixed cost of its calls."""
    ms = _passes_ms(row)
    if ms <= TINY:
        return 0.0
    own = [work for work in inspected if work.where == row.where and (work.nodes or work.phase != OPTIMIZER)]
    if not own:
        return 0.0 if inspected and row.where else overall_share
    if all(work.elements <= POLICY.small_elements or work.operation in _HOOK_LEAVING_OPERATIONS for work in own):
        return 1.0
    counted_ms = sum(POLICY.node_ms * (work.nodes or work.calls / _CALLS_PER_NODE) for work in own)
    in_calls_ms = 1000 * sum(work.seconds + work.backward_seconds for work in own if work.operation not in CONVERSIONS)
    # Time outside any call is Python's.
    python_ms = ms - _INSPECTED_TIME_MARGIN * in_calls_ms
    return min(1.0, max(counted_ms, python_ms) / ms)


def _fixed_update_ms(trained: Trained, update_ms: float) -> float:
    copies = 1 + trained.states  # of each weight: itself, and the optimizer's state
    fixed_ms = POLICY.update_ms * (_UPDATE_OVERHEAD_TENSORS + trained.tensors * copies)
    # Only on small tensors. On large ones a slow update is slow arithmetic: memory, and fresh pages for temporaries.
    if 0 < trained.elements <= _SMALL_WEIGHT_ELEMENTS * trained.tensors:
        most_arithmetic_ms = POLICY.element_ms * trained.elements * copies
        fixed_ms = max(fixed_ms, update_ms - most_arithmetic_ms)
    return min(update_ms, fixed_ms)
