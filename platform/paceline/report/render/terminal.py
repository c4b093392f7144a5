"""Render a report as plain text for a terminal or a log."""

import functools
import io
from collections.abc import Sequence

from paceline.report import plain
from paceline.report.sections import (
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

_LABEL_WIDTH = 11  # fits "SMALL GAIN" and a space
_MAX_DIFF_LINES = 80  # the patch file has the rest
_UNLIMITED_WIDTH = 1_000_000  # a row is never folded, so that a path in it can be copied
_RIGHT_ALIGNED = (ColumnStyle.FIGURE, ColumnStyle.SHARE)
_INDENT = "  "


def render(report: Report) -> str:
    lines: list[str] = []
    previous: Section | None = None
    for section in report.sections_for(Medium.TERMINAL):
        own_lines = _lines(section)
        if not own_lines:
            continue
        if previous is not None and _needs_blank_line(previous, section):
            lines.append("")
        lines += own_lines
        previous = section
    return printable("\n".join(lines))


def _needs_blank_line(previous: Section, section: Section) -> bool:
    if section.joined:
        return False
    return not isinstance(previous, Heading) or isinstance(section, FindingBlock)


def _fitted(text: str, *, wrap: bool, indent: int = 0) -> list[str]:
    if wrap:
        return plain.wrapped(text, " " * indent)
    return [" " * indent + text]


@functools.singledispatch
def _lines(section: Section) -> list[str]:
    raise TypeError(f"A terminal cannot show a {type(section).__name__}.")


@_lines.register
def _headline(section: Headline) -> list[str]:
    return [*_fitted(section.verdict, wrap=section.wrap), *section.details]


@_lines.register
def _heading(section: Heading) -> list[str]:
    return [f"{section.text}:"]


@_lines.register
def _paragraph(section: Paragraph) -> list[str]:
    return _fitted(section.text, wrap=section.wrap, indent=section.indent)


@_lines.register
def _notes(section: Notes) -> list[str]:
    return [line for note in section.lines for line in _fitted(note, wrap=section.wrap)]


@_lines.register
def _footer(section: Footer) -> list[str]:
    return [section.text]


@_lines.register
def _bullets(section: Bullets) -> list[str]:
    lines = []
    for item in filter(str.strip, section.items):
        first, *rest = plain.wrapped(item, 2 * _INDENT)
        lines += [first.removeprefix(_INDENT), *rest]
    return lines


@_lines.register
def _code(section: Code) -> list[str]:
    return [_INDENT + line for line in section.lines]


@_lines.register
def _patch(section: PatchSection) -> list[str]:
    diff_lines = section.diff.expandtabs(4).splitlines()
    shown = diff_lines[:_MAX_DIFF_LINES]
    if len(diff_lines) > _MAX_DIFF_LINES:
        shown.append(f"... and {len(diff_lines) - _MAX_DIFF_LINES:,} more lines")
    return [*_code(Code(shown)), "", f"Apply it:  {section.apply_with}"]


@_lines.register
def _finding(section: FindingBlock) -> list[str]:
    first, *rest = _fitted(section.title, wrap=section.wrap_title, indent=_LABEL_WIDTH) or [""]
    lines = [section.label.upper().ljust(_LABEL_WIDTH) + first.lstrip(), *rest]
    margin = " " * _LABEL_WIDTH
    if section.statement:
        lines.append(cut(margin + section.statement, plain.WIDTH))
    lines += plain.wrapped(section.evidence, margin)
    if section.fix:
        lines += plain.wrapped(f"Fix: {section.fix}", margin)
    return lines


@_lines.register
def _source(section: SourceListing) -> list[str]:
    rows = []
    for line in section.lines:
        share = f"{line.share:.0%}" if line.share else ""
        rows.append([share, str(line.number or ""), line.text])
    figure = Column(style=ColumnStyle.FIGURE)
    return [section.title, *_table(Table([figure, figure, Column()], rows, show_titles=False, indent=2))]


@_lines.register
def _intervals(section: Intervals) -> list[str]:
    return _name_value_table([[name, ratio(speedup)] for name, speedup in section.speedups])


@_lines.register
def _shares(section: Shares) -> list[str]:
    return _name_value_table([[name, f"{share:.0%}"] for name, share in section.shares])


def _name_value_table(rows: Sequence[Sequence[str]]) -> list[str]:
    return _table(Table([Column(), Column()], rows, show_titles=False, indent=2))


@_lines.register
def _table(section: Table) -> list[str]:
    rows = list(section.rows)
    row_notes = list(section.row_notes) or [() for _ in rows]
    if section.show_titles:
        rows.insert(0, [column.title for column in section.columns])
        row_notes.insert(0, ())
    margin = " " * section.indent
    lines = []
    for line, notes in zip(_aligned(section.columns, rows), row_notes, strict=True):
        lines.append(margin + line)
        for note in notes:
            lines += plain.wrapped(note, margin + 2 * _INDENT)
    return lines


def _aligned(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay the rows out with rich, one line each."""
    if not rows:
        return []
    # Imported here, so that `attach` does not load rich while it samples.
    import rich.console
    import rich.table
    import rich.text

    table = rich.table.Table(box=None, show_header=False, padding=(0, 2, 0, 0))
    for column in columns:
        table.add_column(justify="right" if column.style in _RIGHT_ALIGNED else "left", no_wrap=True)
    for row in rows:
        cells = [_one_line(cell, column) for cell, column in zip(row, columns, strict=True)]
        table.add_row(*map(rich.text.Text, cells))  # a Text is never read as markup
    buffer = io.StringIO()
    console = rich.console.Console(
        file=buffer, width=_UNLIMITED_WIDTH, height=len(rows), color_system=None, force_jupyter=False
    )
    console.print(table)
    return [line.rstrip() for line in buffer.getvalue().removesuffix("\n").split("\n")]


def _one_line(cell: str, column: Column) -> str:
    text = " ".join(printable(cell).splitlines())
    if column.terminal_width is None:
        return text
    return cut(text, column.terminal_width)
