"""Render a report as Markdown, to paste into a forum or a bug report."""

import functools
import html
import re
from collections.abc import Sequence

from paceline.report import plain
from paceline.report.render import terminal
from paceline.report.sections import (
    Appendix,
    Bullets,
    Code,
    Column,
    ColumnStyle,
    FindingBlock,
    Footer,
    Heading,
    Headline,
    Intervals,
    Medium,
    Notes,
    Paragraph,
    PatchSection,
    Report,
    Section,
    Shares,
    SourceListing,
    Table,
)
from paceline.report.words import cut, printable, ratio

_SPECIAL_CHARACTER = re.compile(r"([\\`*_\[\]<>|#&~@$])")
_MAX_CODE_CELL_WIDTH = 70  # a longer statement squeezes the other columns


def render(report: Report) -> str:
    if report.preformatted:
        return plain.fenced(terminal.render(report))
    blocks = ["\n".join(_lines(section)) for section in report.sections_for(Medium.MARKDOWN)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def _escape(text: str) -> str:
    return _SPECIAL_CHARACTER.sub(r"\\\1", _one_line(text))


def _code_block(lines: Sequence[str], *, language: str = "", indent: str = "") -> list[str]:
    fence = plain.fence_for(" ".join(lines))
    return [indent + _one_line(line) for line in (fence + language, *lines, fence)]


def _bullet(label: str, text: str) -> str:
    if not label:
        return f"- {_escape(text)}"
    return f"- **{_escape(label.capitalize())}:** {_escape(text)}"


@functools.singledispatch
def _lines(section: Section) -> list[str]:
    raise TypeError(f"Markdown cannot show a {type(section).__name__}.")


@_lines.register
def _headline(section: Headline) -> list[str]:
    lines = [f"**{_escape(section.verdict)}**"]
    if section.details:
        lines += ["", _escape(" ".join(section.details))]
    return lines


@_lines.register
def _heading(section: Heading) -> list[str]:
    return [f"**{_escape(section.text)}**"]


@_lines.register
def _paragraph(section: Paragraph | Footer) -> list[str]:
    return [_escape(section.text)]


@_lines.register
def _notes(section: Notes) -> list[str]:
    return [_escape(" ".join(section.lines))]


@_lines.register
def _bullets(section: Bullets) -> list[str]:
    return [_bullet(section.label, item) for item in section.items]


@_lines.register
def _code(section: Code) -> list[str]:
    return _code_block(section.lines)


@_lines.register
def _patch(section: PatchSection) -> list[str]:
    return _code_block(section.diff.expandtabs(4).splitlines(), language="diff")


@_lines.register
def _finding(section: FindingBlock) -> list[str]:
    text = section.title
    if section.evidence:
        separator = " " if text.endswith(".") else ": "
        text += separator + section.evidence
    lines = [_bullet(section.label, text)]
    if section.statement:
        lines += _code_block([section.statement], indent="  ")
    if section.fix:
        lines.append(f"  Fix: {_escape(section.fix)}")
    return lines


@_lines.register
def _source(section: SourceListing) -> list[str]:
    return [_escape(section.title), "", *_code_block([line.text for line in section.lines])]


@_lines.register
def _intervals(section: Intervals) -> list[str]:
    rows = [[name, ratio(speedup)] for name, speedup in section.speedups]
    return _table(Table([Column(), Column("speed")], rows))


@_lines.register
def _shares(section: Shares) -> list[str]:
    rows = [[name, f"{share:.0%}"] for name, share in section.shares]
    return _table(Table([Column(), Column("share")], rows))


@_lines.register
def _appendix(section: Appendix) -> list[str]:
    title = html.escape(_one_line(section.title))
    return [f"<details><summary>{title}</summary>", "", section.markdown, "</details>"]


@_lines.register
def _table(section: Table) -> list[str]:
    lines = [_row([column.title for column in section.columns]), _row(["---" for _ in section.columns])]
    for index, row in enumerate(section.rows):
        lines.append(_row([_fitted(cell, column) for cell, column in zip(row, section.columns, strict=True)]))
        if section.row_notes:
            lines += [_row([note]) for note in section.row_notes[index]]
    return lines


def _fitted(cell: str, column: Column) -> str:
    if column.style == ColumnStyle.CODE:
        return cut(cell, _MAX_CODE_CELL_WIDTH)
    return cell


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_escape, cells)) + " |"
