"""The parts that a report is made of. Commands build these values, and `paceline.report.render` shows them.

Every string here is plain text. It may come from the user's script, so each renderer escapes it for its own medium.
This module imports nothing heavy, since `attach` builds a report beside a real training.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from paceline.core.serial import Json
from paceline.core.values import Interval


class Medium(enum.Flag):
    """Where a section is shown."""

    TERMINAL = enum.auto()
    MARKDOWN = enum.auto()
    HTML = enum.auto()
    IMAGE = enum.auto()  # a PNG file, for charts only
    TEXT = TERMINAL | MARKDOWN | HTML


@dataclass(frozen=True, kw_only=True)
class Section:
    """What all sections have in common."""

    media: Medium = Medium.TEXT
    joined: bool = False  # in the terminal, no blank line goes above it


def only_in(media: Medium, sections: Sequence[Section]) -> list[Section]:
    """Keep sections out of all other media."""
    return [replace(section, media=section.media & media) for section in sections]


@dataclass(frozen=True)
class Headline(Section):
    """The verdict that opens a report, and the sentences that go with it."""

    verdict: str
    details: Sequence[str] = ()
    wrap: bool = False  # the verdict, in the terminal


@dataclass(frozen=True)
class Heading(Section):
    """The title of the sections that follow. The terminal adds a colon."""

    text: str
    remark: str = ""  # shown only on the page


@dataclass(frozen=True)
class Paragraph(Section):
    """A few sentences. Leave `wrap` off where they hold a command to copy."""

    text: str
    wrap: bool = False
    indent: int = 0


@dataclass(frozen=True)
class Notes(Section):
    """Remarks of lesser weight: a line each in the terminal, and one paragraph in Markdown."""

    lines: Sequence[str]
    wrap: bool = False


@dataclass(frozen=True)
class Bullets(Section):
    """A list. Markdown puts `label` in bold before each item."""

    items: Sequence[str]
    label: str = ""


@dataclass(frozen=True)
class Footer(Section):
    """The machine and the versions that a report was made with."""

    text: str
    media: Medium = field(default=Medium.MARKDOWN | Medium.HTML, kw_only=True)


class ColumnStyle(enum.Enum):
    """What a column's cells hold, which decides how they are shown."""

    TEXT = "text"
    FIGURE = "figure"  # aligned to the right in the terminal
    SHARE = "share"  # a figure such as "12%", which the page also draws as a bar
    CODE = "code"
    REMARK = "remark"


@dataclass(frozen=True)
class Column:
    """One column of a `Table`."""

    title: str = ""
    style: ColumnStyle = ColumnStyle.TEXT
    terminal_width: int | None = None  # longer cells are cut


@dataclass(frozen=True)
class Table(Section):
    """Rows of cells, one cell for each column."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    _: KW_ONLY
    show_titles: bool = True  # Markdown always shows them, since its tables need a header
    indent: int = 0
    row_notes: Sequence[Sequence[str]] = ()  # for each row, the lines that go under it


@dataclass(frozen=True)
class Code(Section):
    """Source lines or commands, to be copied as they are."""

    lines: Sequence[str]


@dataclass(frozen=True)
class PatchSection(Section):
    """A unified diff, and the command that applies it."""

    diff: str
    apply_with: str


@dataclass(frozen=True)
class SourceLine:
    """One line of a `SourceListing`."""

    number: int | None  # None for the "..." between two excerpts
    text: str
    share: float = 0.0  # of the step time


@dataclass(frozen=True)
class SourceListing(Section):
    """Excerpts of one file, with each statement's share of the time."""

    title: str
    lines: Sequence[SourceLine]
    path: str = ""  # in full, for a tooltip
    media: Medium = field(default=Medium.HTML, kw_only=True)


@dataclass(frozen=True)
class FindingBlock(Section):
    """A finding or a proven change: its status, the statement, the evidence and the fix."""

    label: str  # such as "proven" or "small gain"
    title: str
    _: KW_ONLY
    status: str  # picks the colour on the page: proven, located, suspected or ruled_out
    statement: str = ""  # such as "train.py:12  loss.item()"
    source: SourceListing | None = None  # replaces `statement` on the page; lines with a share are highlighted
    evidence: str = ""
    fix: str = ""
    wrap_title: bool = True


@dataclass(frozen=True)
class Intervals(Section):
    """Named speedups with their 95% intervals. The page draws them on one logarithmic scale."""

    speedups: Sequence[tuple[str, Interval]]
    media: Medium = field(default=Medium.HTML, kw_only=True)


@dataclass(frozen=True)
class Shares(Section):
    """Named fractions of a whole. The page draws them as bars."""

    shares: Sequence[tuple[str, float]]
    media: Medium = field(default=Medium.HTML, kw_only=True)


class ChartStyle(enum.Enum):
    """How a chart's series are drawn."""

    LINES = "lines"
    STACKED = "stacked"
    DOTS = "dots"


@dataclass(frozen=True)
class Series:
    """One line of a `Chart`, in rising order of x. None marks a value that was not measured."""

    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    low: Sequence[float | None] | None = None  # with `high`, the extremes that each point stands for
    high: Sequence[float | None] | None = None
    colour: int | None = None  # an index into the palette; by default the series' own position


@dataclass(frozen=True)
class Chart(Section):
    """A chart, for the page and for a PNG file. Text cannot show it."""

    title: str
    series: Sequence[Series]
    _: KW_ONLY
    unit: str
    x_label: str
    group: str  # on the page, the charts of a group stand together and zoom together
    style: ChartStyle = ChartStyle.LINES
    band: bool = False  # shade the range between the extremes
    log_y: bool = False
    log_x: bool = False  # only in a PNG file
    onset: float | None = None  # where a vertical line marks the start of a slowdown
    height_px: int = 220  # on the page
    media: Medium = Medium.HTML


@dataclass(frozen=True)
class TimelineBar:
    """A stretch of one track in which one activity takes most of the time."""

    left: int
    width: int
    activity: str
    height: float  # the share of the stretch that is busy


@dataclass(frozen=True)
class TimelineSection(Section):
    """One step of a trace, as named tracks: the host above the GPU's streams. Text cannot show it."""

    tracks: Sequence[tuple[str, Sequence[TimelineBar]]]
    width: int  # of a track, in the bars' units
    media: Medium = field(default=Medium.HTML, kw_only=True)

    @property
    def activities(self) -> list[str]:
        return list(dict.fromkeys(bar.activity for _, bars in self.tracks for bar in bars))


@dataclass(frozen=True)
class Appendix(Section):
    """Another report, folded away under a title. `markdown` is not escaped, so it must come from a renderer."""

    title: str
    markdown: str
    media: Medium = field(default=Medium.MARKDOWN, kw_only=True)


@dataclass(frozen=True)
class Report:
    """All that a command has to say: sections for people, JSON fields for programs, and files to hand over."""

    title: str
    sections: Sequence[Section]
    fields: Json = field(default_factory=dict)
    _: KW_ONLY
    kicker: str = ""  # the small line above the page's headline
    preformatted: bool = False  # its Markdown is the terminal's text in a code block
    # By their names in the study's folder. None removes a file that an earlier report left there.
    files: Mapping[str, bytes | None] = field(default_factory=dict)

    def sections_for(self, medium: Medium) -> list[Section]:
        return [section for section in self.sections if medium in section.media]
