"""Print messages for the user."""

import contextlib
import sys
from typing import TextIO


def say(text: str, stream: TextIO | None = None) -> None:
    """Print a line, to stderr by default. Characters that the terminal cannot show are replaced."""
    stream = stream or sys.stderr
    encoding = stream.encoding or "utf-8"
    with contextlib.suppress(OSError):  # a closed pipe or terminal must not cost the recording
        print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
