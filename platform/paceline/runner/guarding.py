"""Which guard this machine allows, found by trying."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from paceline.errors import UsageError
from paceline.probe.guard import INTERCEPTION, OVERLAY, landlock

ENVIRONMENT_KEY = "PACELINE_GUARD"
_TRY = "import sys; from paceline.probe.guard.overlay import try_out; try_out(sys.argv[1])"


@functools.cache
def overlay_works() -> bool:
    if sys.platform != "linux":
        return False
    folder = Path(tempfile.mkdtemp())
    try:
        (folder / "witness").touch()
        tried = subprocess.run([sys.executable, "-P", "-c", _TRY, folder], cwd=folder, capture_output=True)
        return tried.returncode == 0 and not (folder / "witness").read_text()
    finally:
        remove_scratch(folder)


def choose(environment: Mapping[str, str]) -> str:
    asked = environment.get(ENVIRONMENT_KEY, "").strip().lower()
    if asked not in ("", OVERLAY, INTERCEPTION):
        raise UsageError(f"{ENVIRONMENT_KEY} must be {OVERLAY} or {INTERCEPTION}, not {asked!r}.")
    if asked != INTERCEPTION and overlay_works():
        return OVERLAY
    if asked == OVERLAY:
        raise UsageError(f"{ENVIRONMENT_KEY}={OVERLAY}, but this system permits no overlay. Unset it.")
    return INTERCEPTION


def announce(guard: str | None) -> str:
    """`guard` is None if the nodes choose for themselves."""
    uncovered = "remote services, the real disk's speed"
    if guard == OVERLAY:
        return f"Trial runs write to a throwaway overlay. Not covered: other running programs, {uncovered}."
    if guard is None:
        return f"Trial runs write to an overlay, or else by interception. Not covered: other programs, {uncovered}."
    if landlock.version():
        return (
            "Trial runs' writes are redirected by interception, and any it cannot see are refused. "
            f"Not covered: other running programs, {uncovered}."
        )
    return f"Trial runs' writes are redirected by interception. Not covered: other programs, C extensions, {uncovered}."


def remove_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # the overlay's work folders, and the script's own, may deny their owner
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
