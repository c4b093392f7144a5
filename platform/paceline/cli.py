"""The `paceline` command. It imports nothing heavy until it knows what is asked."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import paceline
from paceline.errors import PacelineError, UsageError

if TYPE_CHECKING:
    from paceline.result import Result

_ON_A_WORKLOAD = {
    "run": "run a training once, as python would, then say how it went",
    "retrain": "compare retraining in one process with fresh ones, and say how often to restart",
}
_FLAGS = ("--help",)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="paceline", description=paceline.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"paceline {paceline.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, **more: Any) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False, **more)
        one.add_argument("--home", metavar="DIR", help="where studies and stores are kept (./.paceline)")
        if name != "ui":
            one.add_argument("--json", metavar="FILE", help="also write the result there")
        return one

    studies = {}
    for name, purpose in _ON_A_WORKLOAD.items():
        one = studies[name] = command(name, purpose, usage=f"paceline {name} [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]")
        one.add_argument(
            "--set",
            metavar="NAME=VALUE",
            action="append",
            default=[],
            help="override the script: threads, dtype, batch_size, workers, device (repeatable)",
        )
        one.add_argument("--settings", metavar="FILE", help="settings from a TOML file; --set wins")
        one.add_argument("--steps", metavar="N", type=int, help="cut each run short after N steps")
        one.add_argument("--budget", metavar="SECONDS", type=float, help="time for the whole study")
        one.add_argument("--address", help="a Ray cluster to join (default: RAY_ADDRESS, else this machine)")
        one.add_argument("--python", metavar="PATH", help="the script's own interpreter; it needs only torch")
        one.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module's name")
        one.add_argument("script", metavar="SCRIPT", help="everything after it belongs to the script")
    studies["retrain"].add_argument("--times", metavar="N", type=int, default=20, help="retrainings (20)")
    studies["retrain"].add_argument(
        "--repeats",
        metavar="N",
        type=int,
        help="runs of the one-process sequence (3, or 1 if it takes over a minute)",
    )

    report = command("report", "analyse a stored study again, and send MLflow what it lacks")
    ui = command("ui", "open MLflow on this home's store")
    for one in (report, ui):
        one.add_argument("study", metavar="STUDY", nargs="?", help="its name or folder (default: the latest)")
    ui.add_argument("--port", type=int, help="default: the first free one from 5000")
    ui.add_argument("--no-browser", action="store_true", help="only print the address")
    return parser


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Paceline's words, up to SCRIPT, and the script's. argparse would swallow a `--` among those."""
    if not words or words[0] not in _ON_A_WORKLOAD:
        return words, []
    at = 1
    while at < len(words) and words[at].startswith("-") and words[at] != "--":
        takes_value = words[at].startswith("--") and "=" not in words[at] and words[at] not in _FLAGS
        at += 2 if takes_value else 1
    at += words[at : at + 1] == ["--"]
    return words[: at + 1], words[at + 1 :]


def _check_writable(path: str | None) -> None:
    """Before the study, not after hours of it."""
    if path is None:
        return
    nearest = os.path.abspath(path)
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    is_target = nearest == os.path.abspath(path)
    if os.path.isdir(nearest) == is_target or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write {path}. Give --json a file in a folder that you can write to.")


def _study(given: argparse.Namespace, script_args: list[str]) -> Result:
    from paceline import settings

    chosen = settings.parse(given.settings) | settings.parse_pairs(given.set)
    target = {"module" if given.module else "script": given.script}
    workload = paceline.Workload(**target, args=script_args, python=given.python)
    shared = ("command", "json", "set", "settings", "python", "module", "script")
    options = {name: value for name, value in vars(given).items() if name not in shared}
    return getattr(paceline, given.command)(workload, settings=chosen, **options)  # type: ignore[no-any-return]


def _dispatch(words: list[str]) -> int:
    ours, script_args = _split(words)
    given = _parser().parse_args(ours)
    if given.command == "ui":
        from paceline.tracking import ui
        from paceline.tracking.study import DEFAULT_HOME, Study

        ui.serve(Study.find(given.home or DEFAULT_HOME, given.study), given.port, browser=not given.no_browser)
        return 0
    _check_writable(given.json)
    if given.command == "report":
        from paceline.studies.load import report

        result = report(given.study, given.home)
    else:
        result = _study(given, script_args)
    if given.json:
        result.save_json(given.json)
    return int(result.exit_code or 0) if given.command == "run" else 0


def main(argv: Sequence[str] | None = None) -> NoReturn:
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv) or ["--help"])
    except PacelineError as error:
        print(f"paceline: {error}", file=sys.stderr)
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
