"""Run a command line, and turn however it ends into a message and an exit code."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

import click

from paceline.cli.app import app
from paceline.core.errors import PacelineError, UsageError

_INTERRUPTED_EXIT_CODE = 130  # 128 + SIGINT, as in a shell


def main(argv: Sequence[str] | None = None) -> NoReturn:
    # click's own `main` is not used: it would turn Ctrl+C into exit code 1, and print errors in its own form.
    words = list(sys.argv[1:] if argv is None else argv)
    with exiting_on_error():
        context = parse(words)
        exit_code = context.command.invoke(context) or 0
    if exit_code < 0:
        _die_by_signal(-exit_code)
    sys.exit(exit_code)


def parse(words: Sequence[str]) -> click.Context:
    """Parse the words after `paceline`, and run nothing. The context has the `command` and its `params`."""
    words = list(words) or ["--help"]
    root = app.make_context("paceline", words[:1])  # answers --help and --version
    with root.scope(cleanup=False):
        name, command, arguments = app.resolve_command(root, words)
    assert command is not None
    return command.make_context(name, arguments, parent=root)


@contextlib.contextmanager
def exiting_on_error() -> Iterator[None]:
    """Exit with one line on stderr, and no traceback, for each error that a user can cause."""
    try:
        yield
    except click.exceptions.Exit as request:
        sys.exit(request.exit_code)
    except click.UsageError as error:
        _fail(UsageError(_with_pointer_to_help(error)))
    except PacelineError as error:
        _fail(error)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_CODE)


def _with_pointer_to_help(error: click.UsageError) -> str:
    message = error.format_message()
    if not message.endswith((".", "?", "?)")):
        message += "."
    command = error.ctx.command_path if error.ctx else "paceline"
    return f"{message} See: {command} --help"


def _fail(error: PacelineError) -> NoReturn:
    from paceline.core.redaction import redact

    print(f"paceline: {redact(str(error))}", file=sys.stderr)
    sys.exit(error.exit_code)


def _die_by_signal(number: int) -> None:
    """Die as the script did, so that a shell loop or a scheduler sees what it would have seen."""
    import resource
    import signal

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout.flush()
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
