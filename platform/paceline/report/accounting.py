"""The account of a step, in words and tables."""

from collections import defaultdict
from collections.abc import Callable

from paceline.analysis.account import Account, Row
from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.core.policy import POLICY
from paceline.core.units import ms, number
from paceline.core.values import Location
from paceline.probe.frameworks import FrameworkPart
from paceline.probe.stream import COLLECTIVE, UNPLACED
from paceline.report.plain import aligned
from paceline.report.words import counted, cut, printable
from paceline.rules.cause import all_causes
from paceline.rules.wording import public_name
from paceline.storage.recording.profile import Place

_MOST_ROWS, _LEAST_SHARE = 8, 0.03
_PLACES = {Place.WORKER: "in a loader worker", Place.THREAD: "in another thread"}


def detail(row: Row) -> str:
    if row.cause is not None:
        return f"{all_causes()[row.cause].title}: spread over other statements, and measured by experiment"
    if row.is_between_ranks:
        return (
            "communication" if row.call == COLLECTIVE else "for other ranks" + ", while they are here" * bool(row.where)
        )
    parts = ["evaluation"] if row.purpose and row.purpose.evaluates else []
    if row.via is not None and row.via.part in (FrameworkPart.LOOP, FrameworkPart.RECOMPUTING):
        parts = [
            "the framework's own loop"
            if row.via.part == FrameworkPart.LOOP
            else "gradient checkpointing's second forward pass"
        ]
    elif row.passes:
        passes = [(name, row.passes.get(name, 0)) for name in ("forward", "backward", "optimizer")]
        guessed = {"backward": "about "} if row.estimated else {}
        parts += [f"{name} {guessed.get(name, '')}{number(part)}" for name, part in passes if part >= row.ms / 50]
    elif (call := public_name(row.call)) and (row.via or not parts):
        parts.append(f"in {call}")
    parts += ["called by the backward pass"] if row.in_hook else []
    parts += ["kernels whose statement was not seen"] if row.on_device and row.where is None else []
    parts += ["stretches of Python too short to place"] if row.call == UNPLACED else []
    parts += [_PLACES[row.place]] if row.place in _PLACES else []
    parts += [f"called from {row.path[-2]}"] if len(row.path) > 1 and not row.passes else []
    return ", ".join(parts)


def lead(account: Account) -> str:
    kinds = [
        f"{kind} {share:.0%}" for kind in Kind if kind != Kind.MODEL and (share := account.share_of(kind)) >= 0.005
    ]
    rest = f"; {', '.join(kinds)}" if kinds else ""
    model = account.share_of(Kind.MODEL)
    return f"The average step takes {ms(account.step_ms)}. The model's arithmetic is {model:.0%} of that{rest}."


def rows(account: Account, width: int = 200, detail: Callable[[Row], str] = detail) -> list[list[str]]:
    """The largest, and one for all the rest."""
    shown = [row for row in account.rows[:_MOST_ROWS] if row.share >= _LEAST_SHARE] or account.rows[:3]
    found = [
        [
            ms(row.ms),
            f"{row.share:.0%}",
            row.kind,
            str(row.where or "-"),
            cut(row.where.text, width) if row.where else "",
            detail(row),
        ]
        for row in shown
    ]
    if (rest := account.rows[len(shown) :]) and (share := sum(row.share for row in rest)) >= 0.005:
        found.append(
            [ms(share * account.step_ms), f"{share:.0%}", "", "", f"the other {counted(len(rest), 'row')}", ""]
        )
    return found


def lines(account: Account) -> list[str]:
    return [lead(account), "", *aligned(cells)] if (cells := rows(account, 48)) else []


def so_far(evidence: Evidence) -> str:
    return printable("\n".join([f"Its first {evidence.verdict.steps:,} steps:", *lines(evidence.account), ""]))


def by_statement(account: Account) -> dict[str, dict[Location, float]]:
    """Shares, by file."""
    files: dict[str, dict[Location, float]] = defaultdict(dict)
    for row in account.rows:
        if row.where is not None:
            files[row.where.file][row.where] = files[row.where.file].get(row.where, 0.0) + row.share
    return files


def with_no_finding(account: Account) -> str:
    """To follow the shape, where nothing was found."""
    if not account.rows or account.share_of(Kind.MODEL) >= POLICY.dominant_share:
        return "No fault found."
    kind = max((kind for kind in Kind if kind != Kind.MODEL), key=account.share_of)
    return f"No one statement is at fault, but {account.share_of(kind):.0%} of the time is {kind}."


def what_next(account: Account, tune: str | None) -> list[str]:
    """The costliest layers, and what is worth trying on a training that has no fault."""
    layers = [one for one in account.layers[:5] if one.share >= _LEAST_SHARE]
    found = [f"The costliest layers: {', '.join(f'{one.name} {one.share:.0%}' for one in layers)}."] if layers else []
    dropout = sum(one.share for one in account.layers if "Dropout" in one.name)
    update = sum(row.passes.get("optimizer", 0) for row in account.rows) / max(account.step_ms, 1e-9)
    evaluation = sum(row.share for row in account.rows if row.purpose and row.purpose.evaluates)
    ideas = [
        (account.share_of(Kind.DISPATCH), "a larger batch or torch.compile, against the dispatch"),
        (
            account.share_of(Kind.MODEL) - update,
            "bfloat16 autocast where the hardware has it, or torch.compile, for the arithmetic",
        ),
        (update, "fused=True for the optimizer"),
        (dropout, "fewer dropout layers"),
        (evaluation, "evaluating less often"),
        (account.share_of(Kind.INPUT), "preparing the input ahead of time"),
    ]
    worth = [f"{idea} ({share:.0%})" for share, idea in sorted(ideas, reverse=True)[:3] if share >= 0.1]
    found += [f"Worth trying, not tested: {'; '.join(worth)}."] if worth else []
    return [*found, f"`{tune}` searches threads, batch sizes and number types."] if tune else found
