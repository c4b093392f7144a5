"""Tell a trial that has lost a rank, which is run again, from one whose script has failed."""

import re
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from paceline.core import files
from paceline.storage.recording import layout
from paceline.storage.recording.info import RunInfo

MOST_ATTEMPTS = 3
# What the other ranks, or a launcher, say when one has gone.
_GONE = re.compile(r"SIGKILL|Connection (closed|reset) by peer|Broken pipe|remote process exited|ncclRemoteError")
_RAISED = re.compile(r"^(\[rank\d+\]: ?)?[\w.]*(Error|Exception)\b.*", re.MULTILINE)


def _stderr(folder: Path) -> str:
    return (folder / "stderr.txt").read_text(errors="replace") if (folder / "stderr.txt").exists() else ""


def has_own_error(folder: Path) -> bool:
    raised = (found[0] for found in _RAISED.finditer(_stderr(folder)))
    return any(not _GONE.search(line) and "ChildFailedError" not in line for line in raised)


def lost_a_rank(folders: Sequence[Path]) -> bool:
    """Each is one node's part of a run that has failed."""
    if not any(layout.is_of_a_job(one) for one in folders) or any(map(has_own_error, folders)):
        return False
    killed = any(files.read_json(one / "run.json", RunInfo).exit_code == -signal.SIGKILL for one in folders)
    return killed or any(_GONE.search(_stderr(one)) for one in folders)


def note(folder: Path, losses: int) -> None:
    if losses:
        files.write_json(folder / "run.json", replace(files.read_json(folder / "run.json", RunInfo), lost=losses))
