"""The renderers, on reports that belong to no command."""

import math
import subprocess
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from paceline.core.values import Interval
from paceline.report import sections as model
from paceline.report.render import html, image, markdown, terminal
from paceline.report.rendered import RenderedReport
from paceline.report.sections import Column, ColumnStyle, Medium, Report

HOSTILE = "</script></pre><img src=x onerror=alert(1)> ``` {{ 7 * 7 }} [red]:smile:[/red] $x^$ \x1b[31m"
STEPS = list(range(1, 1000))
CHART = model.Chart(
    HOSTILE,
    [model.Series(HOSTILE, STEPS, [1.0 + step // 700 for step in STEPS])],
    unit="ms",
    x_label="step",
    group="recording",
    onset=700,
)
LISTING = model.SourceListing(HOSTILE, [model.SourceLine(3, HOSTILE, 0.5), model.SourceLine(None, "...")], HOSTILE)
TEXT_SECTIONS = [
    model.Headline(HOSTILE, [HOSTILE]),
    model.Heading(HOSTILE, HOSTILE),
    model.Paragraph(HOSTILE),
    model.Notes([HOSTILE]),
    model.Bullets([HOSTILE], "left out"),
    model.Table([Column(HOSTILE, style) for style in ColumnStyle], [[HOSTILE] * 5], row_notes=[[HOSTILE]]),
    model.Code([HOSTILE]),
    model.PatchSection(f"+{HOSTILE}", HOSTILE),
    LISTING,
    model.FindingBlock("proven", HOSTILE, status="proven", statement=HOSTILE, source=LISTING, fix=HOSTILE),
    model.Intervals([(HOSTILE, Interval(2, 1.5, 2.5)), ("one pair", Interval(2, math.nan, math.nan))]),
    model.Shares([(HOSTILE, 0.4)]),
    model.Footer(HOSTILE),
]
TIMELINE = model.TimelineSection([(HOSTILE, [model.TimelineBar(0, 5, HOSTILE, 0.5)])], 900)
APPENDIX = model.Appendix(HOSTILE, "**inner**")


def report_of(*sections):
    return Report(HOSTILE, sections, kicker=HOSTILE)


def terminal_lines(*sections):
    return terminal.render(report_of(*sections)).split("\n")


def kind(section):
    return type(section).__name__


def test_every_kind_of_section_has_an_example_here():
    examples = [*TEXT_SECTIONS, CHART, TIMELINE, APPENDIX]
    assert {type(section) for section in examples} == set(model.Section.__subclasses__())


@pytest.mark.parametrize("section", TEXT_SECTIONS, ids=kind)
def test_the_terminal_shows_markup_as_typed_but_no_escape_code(section):
    text = terminal.render(report_of(replace(section, media=Medium.TEXT)))
    assert "[red]:smile:[/red]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("section", TEXT_SECTIONS, ids=kind)
def test_markdown_escapes_text_outside_code_blocks(section):
    text = markdown.render(report_of(replace(section, media=Medium.TEXT)))
    outside_code = "".join(text.split("````")[::2])
    assert "img src" in text
    assert "<img" not in outside_code.replace(r"\<", "")


def test_the_title_of_an_appendix_is_escaped():
    assert "<img" not in markdown.render(report_of(APPENDIX))


def test_blank_lines_part_sections_unless_they_are_joined_or_follow_a_heading():
    lines = terminal_lines(
        model.Headline("It is slow.", ["9 steps."]),
        model.Heading("In your own code"),
        model.Code(["x = 1"]),
        model.Paragraph("Or not.", joined=True),
        model.Notes([]),
        model.Paragraph("Only on the page.", media=Medium.HTML),
        model.Notes(["A note."]),
    )
    assert lines == ["It is slow.", "9 steps.", "", "In your own code:", "  x = 1", "Or not.", "", "A note."]


def test_a_table_aligns_figures_to_the_right_and_keeps_empty_columns():
    columns = [Column("ms", ColumnStyle.FIGURE), Column(), Column("where", terminal_width=8), Column("kind")]
    rows = [["5", "", "a_long_name.py", "model"], ["120", "", "训练.py", ""]]
    assert terminal_lines(model.Table(columns, rows, indent=2, row_notes=[["A note."], []])) == [
        "   ms    where     kind",
        "    5    a_lon...  model",
        "      A note.",
        "  120    训练.py",
    ]


def test_a_wide_row_is_never_folded(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "dumb")
    cell = "word " * 200 + "end"
    assert terminal_lines(model.Table([Column(), Column()], [["a", cell]], show_titles=False)) == [f"a  {cell}"]


def test_a_finding_hangs_beside_its_label():
    finding = model.FindingBlock(
        "small gain", "Hooks pile up.", status="suspected", statement="a.py:3  f()", evidence="1.1x.", fix="Remove it."
    )
    assert terminal_lines(model.Heading("What is left"), finding) == [
        "What is left:",
        "",
        "SMALL GAIN Hooks pile up.",
        "           a.py:3  f()",
        "           1.1x.",
        "           Fix: Remove it.",
    ]


def test_a_long_patch_is_cut_in_the_terminal():
    lines = terminal_lines(model.PatchSection("+x\n" * 100, "git apply fix.patch"))
    assert lines[79:] == ["  +x", "  ... and 20 more lines", "", "Apply it:  git apply fix.patch"]


def test_a_preformatted_report_is_pasted_as_a_code_block():
    report = Report("status", [model.Paragraph("a_b")], preformatted=True)
    assert RenderedReport(report).to_markdown() == "```\na_b\n```"


def test_the_json_has_the_schema_and_rounded_fields():
    report = Report("status", [], {"rate": 1 / 3, "shape": math.nan})
    assert RenderedReport(report).to_dict() == {"schema": 1, "rate": 0.333333, "shape": None}


def test_rich_and_jinja_load_only_when_they_are_used():
    code = "import sys, paceline.report.rendered; print(*{'rich', 'jinja2', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_the_page_shows_text_as_typed_and_draws_the_charts_of_a_group_together(page):
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog))
    stacked = replace(CHART, style=model.ChartStyle.STACKED)
    page.set_content(html.render(report_of(*TEXT_SECTIONS, TIMELINE, CHART, stacked)))
    expect(page.locator("h1")).to_contain_text("<img src=x onerror=alert(1)> ``` {{ 7 * 7 }}")
    expect(page.locator(".guilty")).to_contain_text("</script></pre>")
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("#recording")).to_have_count(1)
    expect(page.locator("#recording canvas").nth(1)).to_have_attribute("data-view", "1 999")
    assert not problems


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    "changes", [{"log_x": True, "log_y": True}, {"style": model.ChartStyle.STACKED}, {"style": model.ChartStyle.DOTS}]
)
def test_the_same_chart_is_saved_as_an_image(tmp_path, changes):
    image.save(replace(CHART, **changes), tmp_path / "rate.png", subject=HOSTILE, font_cache=tmp_path / "cache")
    assert (tmp_path / "rate.png").read_bytes().startswith(b"\x89PNG")
