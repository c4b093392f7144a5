"""Read what a trial that crashed or hung left behind: stderr.txt, and faulthandler's dump in stack.txt."""

import re
from pathlib import Path

from paceline.storage import migrate
from paceline.storage.recording.info import EXCEPTION_NAME

STDERR_TAIL_LINES = 15

_EXCEPTION_WITH_MESSAGE = re.compile(EXCEPTION_NAME + ": ")
_PACKAGES_IN_TRIALS = "|".join(("core", "sandbox", "probe", "rules", *migrate.FORMER_PACKAGES))
_PACELINE_FRAME = re.compile(rf"paceline[/\\]({_PACKAGES_IN_TRIALS})|\"<string>\", line 1 in <module>")
# What still fits in an error message.
_MAX_FRAMES = 12
_MAX_LINE_CHARACTERS = 300


def read_stack(folder: Path) -> list[str]:
    """List the main thread's frames, innermost first, without Paceline's own."""
    threads = _read_text(folder / "stack.txt").split("\n\n")
    for thread in reversed(threads):  # faulthandler dumps the main thread last
        if "most recent call first" in thread:
            frames = [line for line in thread.splitlines() if line.startswith("  File")]
            return [frame for frame in frames if not _PACELINE_FRAME.search(frame)][:_MAX_FRAMES]
    return []


def read_stderr_tail(folder: Path, line_count: int = STDERR_TAIL_LINES) -> str:
    lines = _read_text(folder / "stderr.txt").splitlines()[-line_count:]
    return "\n".join(line[:_MAX_LINE_CHARACTERS] for line in lines)


def summarize_failure(folder: Path) -> str:
    """Pick the line that best tells why a run failed: its innermost frame, its exception, or its last output."""
    stack = read_stack(folder)
    if stack:
        return stack[0].strip()
    lines = read_stderr_tail(folder).splitlines()
    for line in reversed(lines):  # CUDA follows its errors with lines of advice
        if _EXCEPTION_WITH_MESSAGE.match(line):
            return line.strip()
    return lines[-1].strip() if lines else ""


def _read_text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.exists() else ""
