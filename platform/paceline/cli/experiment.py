"""The command line of a script in experiments/: its options, its errors and its answer."""

import json
import os
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import click

from paceline.cli.app import HELP_SETTINGS
from paceline.cli.entry import exiting_on_error
from paceline.cli.parameters import HOME, JSON, ClickCommand, switch
from paceline.core import files
from paceline.core.errors import UsageError
from paceline.core.serial import Json
from paceline.report.plain import WIDTH
from paceline.report.result import Result

_FULL = switch("--full", "the reported size, which can take hours")
_TUNE_FIELDS = ("best", "speedup", "trials", "settings_file", "importance")


class _ExperimentCommand(ClickCommand):
    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Show the script's docstring as it is written. click would refill the commands in it."""
        formatter.write(f"\n{(self.help or '').strip()}\n")


def experiment(main: Callable[..., tuple[str, Sequence[Result]]]) -> NoReturn:
    """Run `main(home=..., full=...)` as a command with --home, --json and --full, then exit.

    `main` returns its answer in words, and the results behind it. The JSON is the first result's,
    with the arms of all comparisons, the winner of a `tune`, and `answer`.
    """
    name = os.path.basename(sys.argv[0])
    command = _ExperimentCommand(name, HELP_SETTINGS, params=[HOME, JSON, _FULL], help=main.__globals__["__doc__"])
    with exiting_on_error():
        params = command.make_context(name, sys.argv[1:]).params
        try:
            files.check_writable(params["json"])
            answer, results = main(home=params["home"], full=params["full"])
        except OSError as error:
            raise UsageError(
                f"Cannot use {error.filename}: {error.strerror}. Give --home a folder that you can write to."
            ) from None
    answer = "\n".join(map(_filled, answer.splitlines()))
    folder = results[0].folder
    print(f"\nThe answer\n\n{answer}\n\nPlot: {folder / 'rate.png'}", flush=True)
    (folder / "answer.txt").write_text(answer + "\n", encoding="utf-8")
    if params["json"]:
        path = Path(params["json"])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(_merged_document(answer, results), indent=2) + "\n", encoding="utf-8")
    sys.exit(0)


def _filled(line: str) -> str:
    indent = "  " if line.startswith("- ") else ""
    return textwrap.fill(line, WIDTH, subsequent_indent=indent)


def _merged_document(answer: str, results: Sequence[Result]) -> Json:
    merged = results[0].to_dict()
    for result in results[1:]:
        document = result.to_dict()
        merged |= {name: document[name] for name in _TUNE_FIELDS if name in document}
        if document["command"] != "tune":
            merged["arms"] += document["arms"]
        merged["runs"] = {state: count + document["runs"][state] for state, count in merged["runs"].items()}
    return merged | {"answer": answer, "studies": [result.folder.name for result in results]}
