"""`paceline report TRACE`: read the trace files that torch.profiler exports, and report on them."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.commands.traces import sections
from paceline.commands.traces.summary import TraceSet, TraceSummary, summarise
from paceline.core.saying import say
from paceline.report import hints, timeline
from paceline.report.rendered import RenderedReport
from paceline.storage.recording import trace_files
from paceline.storage.study import DEFAULT_HOME


def are_traces(words: Sequence[str], home: str | None) -> bool:
    """Whether the arguments of `report` name trace files rather than a study."""
    if len(words) != 1:
        return bool(words)
    path = Path(words[0])
    signs_of_a_study = (_home_folder(home) / "studies" / path / "study.json", path / "study.json", path / "studies")
    if any(os.path.exists(sign) for sign in signs_of_a_study):
        return False
    if words[0].endswith(trace_files.SUFFIXES):
        return True
    return os.path.exists(path) and path.resolve().parent.name != "studies"


def report(words: Sequence[str], home: str | None, out: TextIO | None) -> RenderedReport:
    """Analyse the traces that the arguments name, print the result to `out`, and write it as a web page."""
    given = TraceSet([_read(path) for path in trace_files.files_in(words)])
    result = RenderedReport(sections.build_report(given))
    if out is not None:
        say(f"{result}\n", out)
    name = Path(given.lead.file).name.removesuffix(".gz").removesuffix(".json").strip(".")
    page = _home_folder(home) / "traces" / (name or "trace") / "report.html"
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(result.to_html(), encoding="utf-8")
    except OSError as error:
        say(f"paceline: cannot write {page}: {error.strerror}. Give --home a folder that you can write to.")
        return result
    if out is not None:
        say(f"Report: {hints.shown(page)}", out)
    return result


def _home_folder(home: str | None) -> Path:
    return Path(os.path.expanduser(home or DEFAULT_HOME))


def _read(path: Path) -> TraceSummary:
    # The reader's estimate of the memory needed holds only for traces as profilers write them. The error is raised
    # outside the handler, so that the memory is free again by then.
    with contextlib.suppress(MemoryError):
        return _summarise(TraceEvidence(trace_files.read(path)))
    raise trace_files.too_large(path)


def _summarise(trace: TraceEvidence) -> TraceSummary:
    return summarise(trace, sections.on_trace(trace), timeline.of_a_usual_step(trace))
