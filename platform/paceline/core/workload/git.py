"""Run git. Paceline leaves it to git to read repositories and other people's patches."""

import os
import subprocess
from collections.abc import Mapping

from paceline.core.errors import UsageError


class GitError(Exception):
    """A git command failed. The message is git's own."""


def ask(folder: str, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = os.environ) -> bytes:
    """Run a git command in `folder`, with `given` as its input, and return its output."""
    try:
        process = subprocess.run(["git", *arguments], cwd=folder, input=given, capture_output=True, env=environment)
    except FileNotFoundError:
        raise UsageError("This needs git, which is not on the PATH. Install it.") from None
    if process.returncode:
        error_lines = process.stderr.decode(errors="replace").strip().splitlines()
        message = error_lines[0] if error_lines else "it failed"
        raise GitError(message.removeprefix("error: ").removeprefix("fatal: "))
    return process.stdout


def top_of(folder: str) -> str:
    """Find the root of the work tree that holds `folder`."""
    return os.fsdecode(ask(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n"))
