"""Carry out what the command line asks, and end as it should."""

from __future__ import annotations

import argparse
import atexit
import functools
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, Protocol

import paceline
from paceline.cli import arguments
from paceline.core.errors import PacelineError, UsageError
from paceline.core.files import check_writable
from paceline.core.redaction import redact
from paceline.core.saying import say

if TYPE_CHECKING:
    from paceline.report.result import Result

_READ_HERE = ("command", "json", "markdown", "set", "settings", "impose", "python", "module", "quiet")


class _Answer(Protocol):
    def to_markdown(self) -> str: ...

    def save_json(self, path: str) -> None: ...


def _study(given: argparse.Namespace) -> Result:
    from paceline.core.workload import conditions
    from paceline.core.workload.program import PLACEHOLDER
    from paceline.probe.launch import exit_report
    from paceline.rules import parsing

    for option in arguments.misplaced(given) if given.command != "run" else ():  # which starts as python would
        print(f"paceline: {option} goes to the script. If it is meant for Paceline, put it first.", file=sys.stderr)
    own = PLACEHOLDER.findall(" ".join(given.script_args))
    chosen = parsing.parse(given.settings, own=own) | parsing.parse_pairs(given.set, own)
    options = {name: value for name, value in vars(given).items() if name not in _READ_HERE and "script" not in name}
    scripts = [given.script, *given.scripts]
    if given.command == "compare":
        pairs = [parsing.split_pair(pair, "--vary", "threads=1,2") for pair in given.vary]
        options["vary"] = dict(pairs)
        if len(options["vary"]) < len(pairs):
            raise UsageError("Give --vary once for each name, with all of its values: threads=1,2,4.")
    shared = {"args": given.script_args, "python": given.python, "conditions": conditions.parse_pairs(given.impose)}
    workloads = [paceline.Workload(**{"module" if given.module else "script": one}, **shared) for one in scripts]
    if given.command == "run" and exit_report.is_possible():
        from paceline.commands.run.command import run_in_place

        sys.stdout.flush()
        options |= {"settings": chosen, "quiet": given.markdown}
        run_in_place(workloads[0], functools.partial(_deliver, given), options, notices=not given.quiet)  # type: ignore[arg-type]
    command = getattr(paceline, given.command)
    return command(  # type: ignore[no-any-return]
        workloads if given.scripts else workloads[0],
        settings=chosen,
        quiet=given.markdown or getattr(given, "quiet", False),
        **options,
    )


def _result(given: argparse.Namespace) -> _Answer:
    if given.command == "report":
        from paceline.commands import load
        from paceline.commands.traces import command as traces

        out = None if given.markdown else sys.stdout
        if traces.are_traces(given.names, given.home):
            return traces.report(given.names, given.home, out)
        return load.report(next(iter(given.names), None), given.home, out)
    if given.command == "attach":  # its CPU time is the training's, and collections would free next to nothing
        gc.disable()
        atexit.register(gc.freeze)
    if given.command in ("attach", "status"):
        asked = (given.pid, given.seconds) if given.command == "attach" else (given.home,)
        answer: _Answer = getattr(importlib.import_module(f"paceline.commands.{given.command}.command"), given.command)(
            *asked
        )
        if not given.markdown:
            say(str(answer), sys.stdout)
        return answer
    if given.command == "resume":
        options = {
            name: getattr(given, name) for name in ("home", "address", "budget", "trials", "storage", "allow_hosts")
        }
        return paceline.resume(given.study, quiet=given.markdown, **options)
    return _study(given)


def _deliver(given: argparse.Namespace, result: _Answer) -> None:
    if given.markdown:
        print(result.to_markdown(), file=sys.stderr if given.command == "run" else sys.stdout, flush=True)
    if given.json:
        result.save_json(given.json)


def _dispatch(words: list[str]) -> int:
    given = arguments.parse(words)
    if given.command in ("init", "gpu-check"):
        return int(
            importlib.import_module(f"paceline.commands.{given.command.replace('-', '_')}.command").main(given.folder)
        )
    if given.command == "ui":
        from paceline.report.tracking import ui
        from paceline.storage.study import DEFAULT_HOME, Study

        study = Study.find(given.home or DEFAULT_HOME, given.study)
        ui.serve(study, given.port, optuna=given.optuna, storage=given.storage, browser=not given.no_browser)
        return 0
    check_writable(given.json)
    try:
        result = _result(given)
    except KeyboardInterrupt:
        if given.json and given.command not in ("attach", "status"):
            print(f"paceline: {given.json} was not written. Give --json to `resume` or `report`.", file=sys.stderr)
        raise
    _deliver(given, result)
    return 0 if given.command == "report" else int(getattr(result, "exit_code", None) or 0)


def main(argv: Sequence[str] | None = None) -> NoReturn:
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv) or ["--help"])
    except PacelineError as error:
        print(f"paceline: {redact(str(error))}", file=sys.stderr)
        code = error.exit_code
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    if code < 0:
        _end_by_signal(-code)
    sys.exit(code)


def _end_by_signal(number: int) -> None:
    """As the script did, so that a shell loop or a scheduler sees what it would have seen."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout.flush()
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
