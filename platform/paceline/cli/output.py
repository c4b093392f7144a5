"""What --json and --markdown do with a command's result."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Protocol, TextIO


class Deliverable(Protocol):
    """Any command's result."""

    def to_markdown(self) -> str: ...

    def save_json(self, path: str) -> None: ...


class Output:
    """Where a result goes. Create it before the work starts: it refuses a JSON file that cannot be written."""

    def __init__(self, json_path: str | None, markdown: bool) -> None:
        from paceline.core.files import check_writable

        check_writable(json_path)
        self._json_path = json_path
        self.markdown = markdown

    @property
    def text_stream(self) -> TextIO | None:
        """Where a command prints its plain text: nowhere, if Markdown takes its place."""
        return None if self.markdown else sys.stdout

    def deliver(self, result: Deliverable, markdown_stream: TextIO | None = None) -> None:
        """Write the Markdown and the JSON, for a command that has printed its plain text itself."""
        if self.markdown:
            print(result.to_markdown(), file=markdown_stream or sys.stdout, flush=True)
        if self._json_path:
            result.save_json(self._json_path)

    def show(self, result: Deliverable) -> None:
        """Print the plain text too."""
        from paceline.core.saying import say

        if not self.markdown:
            say(str(result), sys.stdout)
        self.deliver(result)

    @contextlib.contextmanager
    def advising_on_interrupt(self) -> Iterator[None]:
        """On Ctrl+C during a study, say how its JSON can still be had."""
        try:
            yield
        except KeyboardInterrupt:
            if self._json_path:
                advice = "Give --json to `resume` or `report`."
                print(f"paceline: {self._json_path} was not written. {advice}", file=sys.stderr)
            raise


def exit_code_of(result: object) -> int:
    """Return the script's exit code after `run`, that of the check after --fail-if-slower, and otherwise 0."""
    return getattr(result, "exit_code", None) or 0
