"""The account of a step: its wall time, with rare work averaged in, by statement and kind. It sums to 100%."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from paceline.analysis.device_profile import is_on_device_clock
from paceline.analysis.kinds import CONVERSIONS, Kind, Purpose, Purposes
from paceline.analysis.owners import Owners, is_backward, is_update
from paceline.analysis.profile import Spent, spent_by_stack
from paceline.analysis.shape import Mask
from paceline.core.policy import POLICY
from paceline.core.values import Location, StrEnum
from paceline.probe.events import Via, Work
from paceline.probe.instruments.graph import GraphSize
from paceline.probe.instruments.threads import OwnCpuTime
from paceline.probe.stream import BACKWARD, COLLECTIVE, FORWARD, OPTIMIZER, OTHER, PHASES
from paceline.storage.recording.profile import Place, Stack
from paceline.storage.recording.recording import Recording

FEWEST_SAMPLES = 20
OTHER_RANKS = "<other ranks>"  # the `call` of a row for the time spent waiting for them
_LEAVE_HOOKS = ("broadcast", "all_reduce", "register_hook")  # their time in the backward pass is no arithmetic


class Bound(StrEnum):
    INPUT = "input"
    OVERHEAD = "overhead"
    COMPUTE = "compute"


@dataclass(frozen=True, kw_only=True)
class Row:
    where: Location | None
    kind: Kind
    ms: float
    share: float = 0.0
    passes: dict[str, float] = field(default_factory=dict)  # ms of forward, backward and optimizer
    purpose: Purpose | None = None
    call: str | None = None  # the library function under it
    via: Via | None = None
    place: Place = Place.MAIN
    on_device: bool = False  # it is the time of kernels, and not time in which a GPU idles
    in_hook: bool = False  # the user's own code within the backward pass, while a GPU idles
    estimated: bool = False  # its backward time is taken to follow its forward time
    cause: str | None = None  # whose cost, spread over other statements, an experiment has measured

    @property
    def loading(self) -> bool:
        return self.purpose is not None and self.purpose.loading

    @property
    def is_between_ranks(self) -> bool:
        return self.call in (COLLECTIVE, OTHER_RANKS)

    @property
    def path(self) -> tuple[Location, ...]:
        return self.purpose.path if self.purpose else ()


@dataclass(frozen=True)
class Layer:
    name: str
    ms: float
    share: float


@dataclass(frozen=True)
class Account:
    step_ms: float
    rows: Sequence[Row]  # most time first
    layers: Sequence[Layer] = ()

    def share_of(self, *kinds: Kind) -> float:
        return sum(row.share for row in self.rows if row.kind in kinds)

    @property
    def mostly_infers(self) -> bool:
        """Whether what the probe times as evaluation is rather a rollout, or a teacher."""
        known = [(row.purpose, row.share) for row in self.rows if row.purpose]
        return sum(share * (purpose.infers - purpose.evaluates) for purpose, share in known) > 0

    def share_at(self, statements: Iterable[Location | None]) -> float:
        wanted = set(statements)
        return sum(row.share for row in self.rows if row.where in wanted)

    @property
    def bound(self) -> Bound | None:
        if not self.rows:
            return None
        return {Kind.INPUT: Bound.INPUT, Kind.MODEL: Bound.COMPUTE}.get(max(Kind, key=self.share_of), Bound.OVERHEAD)

    def with_kind(self, statements: Iterable[Location], kind: Kind) -> Account:
        wanted = set(statements)
        return summed(
            self.step_ms,
            [replace(row, kind=kind) if row.where in wanted and not row.passes else row for row in self.rows],
            self.layers,
        )

    def with_threads_at(self, where: Location | None) -> Account:
        """A thread that works in short bursts is seen only where it rests."""
        rows = [replace(row, where=where, call=None) if row.place == Place.THREAD else row for row in self.rows]
        return summed(self.step_ms, rows, self.layers)

    def with_cost(self, cause: str, where: Location | None, kind: Kind, share: float) -> Account:
        """A cost that shows on every line, such as anomaly detection's, goes to the statement that causes it."""
        own = [row for row in self.rows if row.cause or (where and row.where == where)]
        held, rest = sum(row.share for row in own if not row.cause), 1 - sum(row.share for row in own)
        if (moved := min(share - held, rest)) <= 0.05:
            return self
        rows = [row if row in own else scaled(row, 1 - moved / rest) for row in self.rows]
        layers = [
            replace(one, ms=one.ms * (1 - moved / rest), share=one.share * (1 - moved / rest)) for one in self.layers
        ]
        return summed(self.step_ms, [*rows, Row(where=where, kind=kind, ms=moved * self.step_ms, cause=cause)], layers)


NO_ACCOUNT = Account(0.0, ())


def scaled(row: Row, factor: float) -> Row:
    return replace(row, ms=row.ms * factor, passes={name: ms * factor for name, ms in row.passes.items()})


def summed(step_ms: float, rows: Iterable[Row], layers: Sequence[Layer] = ()) -> Account:
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in (row for row in rows if row.ms > 1e-9):
        groups[row.where, row.kind, row.is_between_ranks and row.call].append(row)
    merged = []
    for group in groups.values():
        calls: Counter[str | None] = Counter()
        passes: Counter[str] = Counter()
        for row in group:
            calls[row.call] += row.ms  # type: ignore[assignment]
            passes.update(row.passes)
        top = max(group, key=lambda row: (bool(row.cause), calls[row.call], row.ms))
        ms, estimated = sum(row.ms for row in group), any(row.estimated for row in group)
        merged.append(replace(top, ms=ms, share=ms / step_ms, passes=dict(passes), estimated=estimated))
    return Account(step_ms, sorted(merged, key=lambda row: -row.ms), layers)


def account_of(recording: Recording, among: Mask) -> Account:
    if not among.any() or len(among) < 2:  # the first step holds all of the set-up
        return NO_ACCOUNT
    seconds, owners = recording.steps["seconds"].to_numpy(), Owners(recording, among)
    purposes, step_ms = Purposes(recording, owners), 1000 * float(seconds[among].mean())
    spent = spent_by_stack(recording, seconds, among, with_evaluation=True)
    on_gpu, rows = is_on_device_clock(recording, among), []
    for one in spent if on_gpu else _on_the_phases_clock(recording, among, spent):
        for stack, share in owners.of(one.stack):
            purpose = purposes.of(stack)
            if is_update(one.stack) or is_backward(one.stack):
                purpose = Purpose(Kind.MODEL, purpose.path)
            phase = stack.phase if stack.phase in (BACKWARD, OPTIMIZER) and stack != one.stack else FORWARD
            in_own_update = stack.phase == OPTIMIZER and any(where.function == "step" for where in purpose.path)
            phase = (
                OTHER
                if phase == FORWARD and (in_own_update or (stack.phase == OTHER and recording.has_module))
                else phase
            )
            if stack.on_device and not stack.lines and purpose.kind == Kind.DISPATCH:
                purpose = Purpose(Kind.MODEL, ())
            # While a GPU idles, what the host does for the model is no arithmetic.
            dispatches = on_gpu and purpose.kind == Kind.MODEL and not stack.on_device
            in_hook = dispatches and stack.phase == BACKWARD and stack == one.stack and bool(stack.lines)
            rows.append(
                Row(
                    where=purpose.path[-1] if purpose.path else None,
                    kind=Kind.DISPATCH if dispatches else purpose.kind,
                    ms=one.ms * share,
                    passes={PHASES[phase]: one.ms * share} if purpose.kind == Kind.MODEL and not in_hook else {},
                    on_device=stack.on_device,
                    in_hook=in_hook,
                    purpose=purpose,
                    call=stack.call,
                    via=stack.via,
                    place=stack.place,
                )
            )
    rows = _with_work_elsewhere(recording, rows, step_ms)
    kernels, others = [row for row in rows if row.on_device], [row for row in rows if not row.on_device]
    rows = _with_backward_spread(kernels) + _with_backward_spread(others)
    if not on_gpu:
        rows = _with_dispatch(recording, owners, summed(step_ms, rows).rows)
    return summed(step_ms, rows, _layers(owners.work, rows, step_ms))


def _on_the_phases_clock(recording: Recording, among: Mask, spent: list[Spent]) -> list[Spent]:
    """Where samples cannot give the totals: there are too few."""
    main = [one for one in spent if one.stack.place == Place.MAIN]
    if sum(one.samples for one in main) >= FEWEST_SAMPLES:
        return spent
    found = [one for one in spent if one.stack.place != Place.MAIN]
    for phase, name in enumerate(PHASES):
        ms = 1000 * float(recording.steps[name][among].fillna(0).mean())
        own = [one for one in main if one.stack.phase == phase and one.ms]
        own = own or [Spent(Stack((), None, None, phase, Place.MAIN), 1.0, 0)]
        found += [replace(one, ms=one.ms * ms / sum(each.ms for each in own)) for one in own]
    return found


def _with_work_elsewhere(recording: Recording, rows: list[Row], step_ms: float) -> list[Row]:
    """Work in a worker or a thread counts as far as the training waits for it."""
    main = [row for row in rows if row.place == Place.MAIN]
    workers, threads = (
        [row for row in rows if row.place == place and row.where] for place in (Place.WORKER, Place.THREAD)
    )

    def hand_over(elsewhere: list[Row], waiting: list[Row], ms: float) -> list[Row]:
        if (ms := min(ms, waited := sum(row.ms for row in waiting))) <= 0:
            return main
        kept = [scaled(row, 1 - ms / waited) if any(row is one for one in waiting) else row for row in main]
        return kept + [scaled(row, ms / sum(one.ms for one in elsewhere)) for row in elsewhere]

    if workers:
        # Workers that idle are not what it waits for: the hand-over is.
        busy = sum(row.ms for row in workers) / step_ms / max(1, int(recording.effect.get("workers") or 1))
        waiting = [row for row in main if row.loading]
        main = hand_over(workers, waiting, sum(row.ms for row in waiting) * min(1.0, busy / 0.8))
    if threads and len(own := recording.events(OwnCpuTime)) > 1:
        asleep = 1 - (own[-1].cpu_seconds - own[0].cpu_seconds) / (own[-1].time - own[0].time)
        ms, waiting = (
            min(asleep * step_ms, sum(row.ms for row in threads)),
            [row for row in main if row.kind == Kind.WAITING],
        )
        holds_the_gil = sum(row.ms for row in waiting) < ms / 2
        threads = [replace(row, kind=Kind.WAITING if holds_the_gil else Kind.INPUT, passes={}) for row in threads]
        main = hand_over(threads, main if holds_the_gil else waiting, ms)
    return main


def _with_backward_spread(rows: list[Row]) -> list[Row]:
    """Where no step was inspected."""
    loose = [row for row in rows if row.where is None and "backward" in row.passes]
    forward = [row for row in rows if row.where and row.passes.get("forward") and not row.via]
    forward = [row for row in forward if not (row.purpose and row.purpose.infers)]  # which has no gradient
    if not loose or not forward:
        return rows
    each = sum(row.ms for row in loose) / sum(row.ms for row in forward)
    spread = [replace(row, ms=row.ms * each, passes={"backward": row.ms * each}, estimated=True) for row in forward]
    return [row for row in rows if not any(row is one for one in loose)] + spread


def _with_dispatch(recording: Recording, owners: Owners, rows: Sequence[Row]) -> list[Row]:
    """Split the model's time into arithmetic and the fixed cost of its calls, by counts that `run` has too."""
    trained = owners.trained
    passes = sum(row.ms - row.passes.get("optimizer", 0) for row in rows if row.kind == Kind.MODEL)
    nodes = [one.nodes for one in recording.events(GraphSize)]
    everywhere = POLICY.node_ms * sum(nodes) / max(len(nodes), 1) / max(passes, 1e-9)
    found = []
    for row in rows:
        if row.kind != Kind.MODEL:
            found.append(row)
            continue
        update = row.passes.get("optimizer", 0.0)
        own = [one for one in owners.work if one.where == row.where and (one.nodes or one.phase != OPTIMIZER)]
        fixed = (
            _fixed_ms(own, row.ms - update)
            if own
            else (row.ms - update) * min(1.0, everywhere) * (not owners.work or not row.where)
        )
        # On large tensors, a slow update is slow arithmetic: memory, and fresh pages for its temporaries.
        small = 0 < trained.elements <= 4 * POLICY.small_elements * trained.tensors
        most_arithmetic = POLICY.element_ms * trained.elements * (1 + trained.states) if small else update
        fixed_update = POLICY.update_ms * (2 + trained.tensors * (1 + trained.states))
        fixed_update = min(update, max(fixed_update, update - most_arithmetic))
        share = fixed / (row.ms - update) if row.ms > update + 1e-9 else 0.0
        split = {name: fixed_update if name == "optimizer" else ms * share for name, ms in row.passes.items()}
        rest = {name: ms - split[name] for name, ms in row.passes.items()}
        # The arithmetic of an update is that of its weights, and belongs to what made them.
        for table in (one for one in trained.tables if one.site and update and not one.sparse):
            ms = (update - fixed_update) * table.share
            found.append(Row(where=owners.named(table.site), kind=Kind.MODEL, ms=ms, passes={"optimizer": ms}))
            rest["optimizer"] -= ms
        found.append(replace(row, kind=Kind.DISPATCH, ms=sum(split.values()), passes=split))
        found.append(replace(row, ms=sum(rest.values()), passes=rest))
    return found


def _fixed_ms(work: Sequence[Work], ms: float) -> float:
    if all(one.elements <= POLICY.small_elements or one.operation in _LEAVE_HOOKS for one in work):
        return ms
    arithmetic = [one for one in work if one.operation not in CONVERSIONS]
    counted = sum(POLICY.node_ms * (one.nodes or one.calls / 4) for one in work)
    # Time outside any call is Python's. Inspection slows the calls, so this errs towards the model.
    outside = ms - 2000 * sum(one.seconds + one.backward_seconds for one in arithmetic)
    return min(ms, max(counted, outside))


def _layers(work: Sequence[Work], rows: Sequence[Row], step_ms: float) -> list[Layer]:
    seconds: Counter[str] = Counter()
    for one in work:
        if one.nodes or one.phase == FORWARD:
            seconds[one.layer] += one.seconds + one.backward_seconds  # type: ignore[assignment]
    ms = sum(row.passes.get(name, 0.0) for row in rows if not row.via for name in ("forward", "backward"))
    layers = [(name, ms * part / seconds.total()) for name, part in seconds.most_common() if name and part]
    return [Layer(name, part, part / step_ms) for name, part in layers[:12]]


def corrected_phases(recording: Recording, among: Mask, phases: dict[str, float | None]) -> dict[str, float | None]:
    """The probe's clock sees neither `zero_grad` nor a loader's own `__iter__`. The samples do."""
    spent = (
        spent_by_stack(recording, recording.steps["seconds"].to_numpy(), among, with_evaluation=True)
        if among.any()
        else []
    )
    main, shares = [one for one in spent if one.stack.place == Place.MAIN], dict(phases)
    for one in main if "gpu_busy" not in recording.steps else ():
        loads = any(where.function in ("__iter__", "__next__") for where in one.stack.lines)
        source, target = PHASES[one.stack.phase], "optimizer" if is_update(one.stack) else "data"
        if one.stack.phase in (FORWARD, OTHER) and (loads or target == "optimizer"):
            moved = min(shares[source] or 0.0, one.ms / sum(each.ms for each in main))
            shares |= {source: (shares[source] or 0.0) - moved, target: (shares[target] or 0.0) + moved}
    return shares
