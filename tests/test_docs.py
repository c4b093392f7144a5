"""The manual's links lead somewhere, and its generated tables are current."""

import re
import subprocess
import sys

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "tests/simulated_gpu/README.md", *ROOT.glob("docs/**/*.md")]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in anchors_of(target), f"{path}#{anchor}"


def test_every_page_that_the_source_names_exists():
    for module in (ROOT / "platform").rglob("*.py"):
        for page in re.findall(r"docs/[\w/-]+\.md", module.read_text()):
            assert (ROOT / page).exists(), module


def test_the_benchmarks_tables_are_those_of_the_saved_results():
    # In a process of its own, since the benchmarks' modules have short names that could hide others.
    code = """
import all, harness
page = harness.PAGE.read_text()
print([benchmark.name for benchmark in all.BENCHMARKS if benchmark.written_into(page) != page])
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
