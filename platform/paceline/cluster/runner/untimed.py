"""Fail a trial in which most steps waited on a blocked network call, since such steps are left out of its timing."""

from dataclasses import replace
from pathlib import Path

from paceline.cluster.runner.lost_ranks import read_info
from paceline.core import files
from paceline.sandbox.network import blocked
from paceline.storage.recording.info import Status


def fail_if_untimed(folder: Path) -> None:
    """Mark the recording as failed if need be. Only the driver's machine may call this: a worker can lack pandas."""
    if not any(folder.rglob(blocked.FILE)):  # a job's further nodes have theirs in subfolders
        return
    from paceline.storage.recording.recording import Recording

    info = read_info(folder)
    if info.status == Status.FAILED:
        return
    waited = Recording(folder).steps["blocked"][1:]  # the first step holds the set-up, and is never judged
    if waited.sum() > len(waited) / 2:
        reason = f"could not be timed, since {waited.sum():,} of its steps waited on a blocked call"
        files.write_json(folder / "run.json", replace(info, status=Status.FAILED, reason=reason))
