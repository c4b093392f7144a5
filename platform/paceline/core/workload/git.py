"""Ask git, which is the only reader of repositories and of other people's patches here."""

import os
import subprocess
from collections.abc import Mapping

from paceline.core.errors import UsageError


class Refused(Exception):
    """With git's own words."""


def ask(folder: str, *words: str, given: bytes = b"", environment: Mapping[str, str] = os.environ) -> bytes:
    try:
        done = subprocess.run(["git", *words], cwd=folder, input=given, capture_output=True, env=environment)
    except FileNotFoundError:
        raise UsageError("This needs git, which is not on the PATH. Install it.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines() or ["it failed"]
        raise Refused(said[0].removeprefix("error: ").removeprefix("fatal: "))
    return done.stdout


def top_of(folder: str) -> str:
    return os.fsdecode(ask(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n"))
