"""What a study says about the attempts of its trials to reach a service."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from paceline.sandbox.network import blocked
from paceline.sandbox.network.allowed import OPTION, hub_host
from paceline.sandbox.network.blocked import Attempt
from paceline.storage.recording.layout import NODE_PREFIX
from paceline.storage.recording.recording import Recording

_MOST_SHOWN = 5
_SEARCHED_STDERR_LINES = 60  # enough for a chained traceback
_HUB_IS_OFFLINE = re.compile(r"OfflineModeIsEnabled|LocalEntryNotFoundError|HF_HUB_OFFLINE|offline[- ]mode", re.I)


def _first_attempts(attempts: Iterable[Attempt]) -> list[Attempt]:
    first: dict[str, Attempt] = {}
    for attempt in attempts:
        first.setdefault(attempt.destination, attempt)
    return list(first.values())[:_MOST_SHOWN]


def _describe(attempt: Attempt) -> str:
    lines = ", called from ".join(f"{os.path.basename(file)}:{number}" for file, number in attempt.lines)
    text = attempt.destination
    if attempt.program:
        text += f" by {attempt.program}"
    if attempt.in_background:
        text += " from a background thread"
    if not lines:
        return text
    if attempt.in_background:
        return f"{text}, while the script was at {lines}"
    return f"{text} at {lines}"


def _blocked(attempts: Sequence[Attempt]) -> str:
    values = dict.fromkeys(attempt.allowed_by for attempt in attempts)
    options = shlex.join(word for value in values for word in (OPTION, value))
    return (
        f"Paceline blocked the script's attempt to reach {'; '.join(map(_describe, attempts))}. "
        f"`{options}` allows that, and what each trial run writes there is then real."
    )


def on_failure(recording: Recording) -> str | None:
    """Say what the closed network may have to do with a run's failure."""
    if attempts := _first_attempts(recording.blocked):
        return _blocked(attempts)
    if not recording.is_real and _HUB_IS_OFFLINE.search(recording.stderr_tail(_SEARCHED_STDERR_LINES)):
        return (
            f"A trial run cannot reach {hub_host(os.environ)}, and takes models and data from the cache. Run the "
            f"script once by itself to fill that, or give `{OPTION} all`, which makes all its writes real."
        )
    return None


def on_runs(folders: Iterable[Path]) -> list[str]:
    """Return a note on what these runs tried to reach, on any of their nodes."""
    all_attempts: list[Attempt] = []
    for folder in folders:
        for node_folder in (folder, *folder.glob(f"{NODE_PREFIX}*")):
            all_attempts += blocked.read(node_folder)
    attempts = _first_attempts(all_attempts)
    if not attempts:
        return []
    return [f"{_blocked(attempts)} Steps that waited on it were left out, so what it costs was not measured."]
