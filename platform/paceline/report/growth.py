"""The statements whose time per step grew, as sections and as JSON."""

from collections.abc import Sequence

from paceline.analysis.profile import LineTime
from paceline.analysis.verdict import Verdict
from paceline.core.policy import POLICY
from paceline.core.serial import Json
from paceline.core.units import ms, number
from paceline.report.accounting import PLACES
from paceline.report.plain import place
from paceline.report.sections import Column, ColumnStyle, Heading, Medium, Section, Table
from paceline.report.words import cut
from paceline.rules.wording import context_of

_TITLE = "Lines whose time per step grew"
_TERMINAL_STATEMENT_WIDTH = 70


def sections(lines: Sequence[LineTime], verdict: Verdict, *, in_terminal: bool = True) -> list[Section]:
    """List the lines that gained on the rest. Where everything slows alike, or the work itself grows, none did."""
    if not verdict.changes or verdict.more_work:
        return []
    grown = [line for line in lines if line.slow_ms >= POLICY.concentrated * line.fast_ms]
    if not grown:
        return []
    if not in_terminal:
        return [Heading(_TITLE, media=Medium.HTML), _page_table(grown)]
    return [Heading(_TITLE, media=Medium.TERMINAL | Medium.HTML), _terminal_table(grown), _page_table(grown)]


def _terminal_table(grown: Sequence[LineTime]) -> Table:
    rows = []
    for line in grown:
        statement = cut(line.where.text, _TERMINAL_STATEMENT_WIDTH)
        if line.place in PLACES:
            statement += f" ({PLACES[line.place]})"
        rows.append([str(line.where), f"{number(line.fast_ms)} -> {ms(line.slow_ms)}", statement])
    return Table([Column(), Column(), Column()], rows, show_titles=False, indent=2, media=Medium.TERMINAL)


def _page_table(grown: Sequence[LineTime]) -> Table:
    columns = [Column(), Column(), Column(), Column(style=ColumnStyle.CODE), Column(style=ColumnStyle.REMARK)]
    rows = []
    for line in grown:
        change = f"{number(line.fast_ms)} → {ms(line.slow_ms)}"
        rows.append([str(line.where), change, f"{line.share:.0%}", line.where.text, context_of(line)])
    return Table(columns, rows, show_titles=False, media=Medium.HTML)


def fields(lines: Sequence[LineTime], verdict: Verdict) -> list[Json]:
    return [
        {
            "where": place(line.where),
            "place": line.place,
            "call": line.call,
            "ms_per_step": line.slow_ms,
            "ms_per_step_before": line.fast_ms if verdict.changes else None,
            "share": line.share,
        }
        for line in lines
    ]
