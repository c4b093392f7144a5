"""`paceline report TRACE`: read the trace files that torch.profiler exports, and report on them."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from paceline.analysis.trace.evidence import TraceEvidence
from paceline.commands.traces.sections import Read, TraceReport, summed_up
from paceline.core.saying import say
from paceline.report import hints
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


def report(words: Sequence[str], home: str | None, out: TextIO | None) -> TraceReport:
    """Analyse the traces that the arguments name, print the result to `out`, and write it as a web page."""
    result = TraceReport([_summarise(path) for path in trace_files.files_in(words)])
    if out is not None:
        say(f"{result}\n", out)
    name = Path(result.lead.file).name.removesuffix(".gz").removesuffix(".json").strip(".")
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


def _summarise(path: Path) -> Read:
    # The reader's estimate of the memory needed holds only for traces as profilers write them. The error is raised
    # outside the handler, so that the memory is free again by then.
    with contextlib.suppress(MemoryError):
        return summed_up(TraceEvidence(trace_files.read(path)))
    raise trace_files.too_large(path)
