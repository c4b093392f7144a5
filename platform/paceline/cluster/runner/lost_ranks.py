"""Tell a trial that has lost a rank, which is run again, from one whose script has failed."""

import re
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from paceline.core import files
from paceline.storage.recording import layout
from paceline.storage.recording.info import EXCEPTION_NAME, RunInfo

MAX_ATTEMPTS = 3
# What the other ranks, or a launcher, say when a rank has gone.
_PEER_GONE = re.compile(r"SIGKILL|Connection (closed|reset) by peer|Broken pipe|remote process exited|ncclRemoteError")
_EXCEPTION_LINE = re.compile(rf"^{EXCEPTION_NAME}\b.*", re.MULTILINE)


def read_stderr(folder: Path) -> str:
    path = folder / "stderr.txt"
    return path.read_text(errors="replace") if path.exists() else ""


def read_info(folder: Path) -> RunInfo:
    return files.read_json(folder / "run.json", RunInfo)


def has_own_error(folder: Path) -> bool:
    """Whether the run raised an exception that does not just report the loss of another rank."""
    for match in _EXCEPTION_LINE.finditer(read_stderr(folder)):
        if not _PEER_GONE.search(match[0]) and "ChildFailedError" not in match[0]:
            return True
    return False


def lost_a_rank(folders: Sequence[Path]) -> bool:
    """Whether a distributed run failed only because a rank was killed. `folders` hold its recordings, one a node."""
    if not any(map(layout.is_of_a_job, folders)) or any(map(has_own_error, folders)):
        return False
    if any(read_info(folder).exit_code == -signal.SIGKILL for folder in folders):
        return True
    return any(_PEER_GONE.search(read_stderr(folder)) for folder in folders)


def record_losses(folder: Path, losses: int) -> None:
    if losses:
        files.write_json(folder / "run.json", replace(read_info(folder), lost=losses))
