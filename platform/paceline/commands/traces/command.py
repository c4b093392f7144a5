"""`report` on the traces that torch.profiler exports."""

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
    """If not, they name a study."""
    if len(words) != 1:
        return bool(words)
    path, studies = Path(words[0]), Path(os.path.expanduser(home or DEFAULT_HOME), "studies")
    if any(map(os.path.exists, (studies / path / "study.json", path / "study.json", path / "studies"))):
        return False
    return (os.path.exists(path) and path.resolve().parent.name != "studies") or words[0].endswith(trace_files.SUFFIXES)


def _summary(path: Path) -> Read:
    with contextlib.suppress(MemoryError):  # the estimate is for traces as profilers write them
        return summed_up(TraceEvidence(trace_files.read(path)))
    raise trace_files.too_large(path)


def report(words: Sequence[str], home: str | None, out: TextIO | None) -> TraceReport:
    result = TraceReport([_summary(path) for path in trace_files.files_in(words)])
    name = Path(result.lead.file).name.removesuffix(".gz").removesuffix(".json").strip(".") or "trace"
    page = Path(os.path.expanduser(home or DEFAULT_HOME), "traces", name, "report.html")
    if out is not None:
        say(f"{result}\n", out)
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(result.to_html(), encoding="utf-8")
    except OSError as error:
        say(f"paceline: cannot write {page}: {error.strerror}. Give --home a folder that you can write to.")
    else:
        if out is not None:
            say(f"Report: {hints.shown(page)}", out)
    return result
