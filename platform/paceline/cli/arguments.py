"""The command line: which words are Paceline's, and what they mean."""

import argparse
import os
from pathlib import Path
from typing import Any, NoReturn

import paceline
from paceline.core.errors import UsageError

ON_A_WORKLOAD = {
    "run": "run a training once, as python would, then say how it went",
    "retrain": "compare retraining in one process with fresh ones, and say how often to restart",
    "diagnose": "name the cause and the line, and prove it by experiment",
    "fix": "write a patch that makes it faster, and prove it",
    "tune": "search for settings that keep it fast to the end",
    "compare": "is A really faster than B, and if not, why not?",
}
_FLAGS = ("--help", "--markdown", "--quiet", "--same-result")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def _add_allow_host(parser: argparse.ArgumentParser) -> None:
    purpose = "let trial runs really reach HOST, HOST:PORT, a Unix socket's path, or all"
    parser.add_argument("--allow-host", dest="allow_hosts", metavar="HOST", action="append", default=[], help=purpose)


def _add_shared(parser: argparse.ArgumentParser, name: str) -> None:
    add, many = parser.add_argument, {"metavar": "NAME=VALUE", "action": "append", "default": []}
    add("--set", **many, help="a setting, such as threads=1 or quiet_gc=on")  # type: ignore[arg-type]
    add("--settings", metavar="FILE", help="settings from a TOML file; --set wins")
    add("--steps", metavar="N", type=int, help="cut each run short after N steps")
    add("--budget", metavar="SECONDS", type=float, help="time for the whole study")
    add("--impose", **many, help="a condition: cores, from_step, neighbours, neighbour_seconds, cold_files")  # type: ignore[arg-type]
    add("--python", metavar="PATH", help="the script's own interpreter; it needs only torch")
    add("--address", help="a Ray cluster to join (default: RAY_ADDRESS, else this machine)")
    if name != "run":
        add("--gpus", metavar="N", type=int, help="on each node of a trial (one for each of a launcher's ranks, or 1)")
        add("--nodes", metavar="N", type=int, help="that a trial spans (the launcher's own number)")
        add("--max-memory", metavar="SIZE", help="a run that uses more, such as 8GB, fails")
        add("--hang-after", metavar="SECONDS", type=float, help="a run that makes no step for so long fails (600)")
        _add_allow_host(parser)
    add("-m", dest="module", action="store_true", help="SCRIPT is a module's name")
    add("script", metavar="SCRIPT", help="everything after it belongs to the script")


def _add_own(parsers: dict[str, argparse.ArgumentParser]) -> None:
    parsers["run"].add_argument("--quiet", action="store_true", help="give no notice while it trains")
    add = parsers["attach"].add_argument
    add("--seconds", metavar="N", type=float, help="how long to look (8)")
    add("pid", metavar="PID", type=int, nargs="?", help="any of its processes; without one, yours are listed")
    add = parsers["retrain"].add_argument
    add("--times", metavar="N", type=int, default=20, help="retrainings (20)")
    add("--repeats", metavar="N", type=int, help="runs of the one-process sequence (3, or 1 if it takes over a minute)")
    add = parsers["diagnose"].add_argument
    add("--from", dest="from_run", metavar="STUDY", help="take the onset and the suspects from an earlier `run`")
    add = parsers["fix"].add_argument
    add("--try", dest="patches", metavar="FILE", action="append", default=[], help="test this patch of your own")
    add("--from", dest="from_run", metavar="STUDY", help="start from an earlier `run` or `diagnose`")
    add("--same-result", action="store_true", help="admit only changes that give the same weights")
    add = parsers["tune"].add_argument
    add("--trials", metavar="N", type=int, default=20, help="the most settings to try (20)")
    add("--space", metavar="FILE", help="what to search, as TOML: threads = [1, 2, 4]")
    add("--same-result", action="store_true", help="leave out settings that change the arithmetic")
    add("--times", metavar="N", type=int, help="make each trial N retrainings, and search restart_every")
    add("--storage", metavar="URL", help="an Optuna storage (default: optuna.db in the home)")
    add = parsers["compare"].add_argument
    add(
        "--vary",
        metavar="NAME=A,B",
        action="append",
        default=[],
        help="a setting, {placeholder}, device, node or ranks",
    )
    add("--commits", metavar=("A", "B"), nargs=2, help="two git revisions of SCRIPT; the work tree is not touched")
    add("--repeats", metavar="N", type=int, help="so many blocks (default: until the answer is clear)")
    add(
        "--fail-if-slower",
        metavar="PERCENT",
        type=_percent,
        help="exit with 1 if an arm is that much slower, 3 if unsure",
    )
    add = parsers["resume"].add_argument
    add("--address", help="the Ray cluster, if it ran on one")
    add("--budget", metavar="SECONDS", type=float, help="a new total")
    add("--trials", metavar="N", type=int, help="a new total, for a tune")
    add("--storage", metavar="URL", help="a tune's Optuna storage, if its URL has a password")
    _add_allow_host(parsers["resume"])
    add = parsers["ui"].add_argument
    add("--optuna", action="store_true", help="open optuna-dashboard instead")
    add("--storage", metavar="URL", help="the Optuna storage, if its URL has a password")
    add("--port", type=int, help="default: the first free one from 5000")
    add("--no-browser", action="store_true", help="only print the address")


def _percent(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"it takes a percentage, such as 10, not {text!r}") from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="paceline", description=paceline.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"paceline {paceline.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers: dict[str, argparse.ArgumentParser] = {}

    def command(name: str, purpose: str, **more: Any) -> argparse.ArgumentParser:
        one = parsers[name] = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False, **more)
        if name not in ("init", "gpu-check", "attach"):
            one.add_argument("--home", metavar="DIR", help="where studies and stores are kept (./.paceline)")
        if name not in ("init", "gpu-check", "ui"):
            one.add_argument("--json", metavar="FILE", help="also write the result there")
            one.add_argument("--markdown", action="store_true", help="print the result as Markdown, to paste")
        return one

    for name, purpose in ON_A_WORKLOAD.items():
        _add_shared(command(name, purpose, usage=f"paceline {name} [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]"), name)
    command("attach", "look at a training that is already running, and leave it as it is")
    command("status", "list the running and the latest studies")
    for name, purpose in (
        ("resume", "finish an interrupted study"),
        ("ui", "open MLflow, or the Optuna dashboard, on this home's store"),
    ):
        command(name, purpose).add_argument("study", metavar="STUDY", nargs="?", help="its name or folder (the latest)")
    report = command("report", "explain torch.profiler traces; or analyse a study again, and send MLflow what it lacks")
    report.add_argument(
        "names", metavar="STUDY | TRACE", nargs="*", help="a study (the latest); or traces, or a folder"
    )
    for name, purpose, usual in (
        ("init", "write cluster.yaml and the experiments into a folder", "."),
        ("gpu-check", "check Paceline on a real GPU in five minutes; needs no Ray, MLflow or Optuna", ".paceline"),
    ):
        command(name, purpose).add_argument("folder", metavar="FOLDER", nargs="?", default=usual, help=f"({usual})")
    _add_own(parsers)
    return parser


def parse(words: list[str]) -> argparse.Namespace:
    """With `script_args`, and `scripts` for the others of a comparison."""
    ours, script_args = _split(words)
    given = _parser().parse_args(ours)
    given.scripts = []
    if given.command == "compare":
        # `compare SCRIPT --vary ...` and `compare OLD.py NEW.py` can mean nothing else, and a check must not be lost.
        late = ["--fail-if-slower", *([] if given.vary else ["--vary"])]
        at = next((n for n, word in enumerate(script_args) if word.partition("=")[0] in late), len(script_args))
        given = _parser().parse_args([ours[0], *script_args[at:], *ours[1:]])
        script_args, given.scripts = script_args[:at], []
        if not (
            given.vary
            or given.commits
            or given.module
            or given.script.endswith(".py")
            or given.script in ("torchrun", "accelerate")
            or os.path.isfile(given.script)
        ):
            given = _parser().parse_args([ours[0], *script_args[1:], *ours[1:]])  # stored runs, which take no arguments
            given.scripts, script_args = script_args[:1], []
        launched = os.path.basename(given.script) in ("torchrun", "accelerate") or given.module
        while (
            not (given.vary or launched)
            and script_args
            and script_args[0].endswith(".py")
            and not os.path.isdir(script_args[0])
        ):
            given.scripts.append(script_args.pop(0))
    given.script_args = script_args
    return given


def misplaced(given: argparse.Namespace) -> list[str]:
    """Paceline's options among the script's arguments, if the script shows no sign of taking them."""
    names = {f"--{name.replace('_', '-')}" for name in vars(given)}
    names |= {"--allow-host"}
    names |= {"--try"} if given.command == "fix" else set()
    found = [name for word in given.script_args if (name := word.partition("=")[0]) in names]
    try:
        source = Path(given.script).read_text(errors="replace") if found and not given.module else None
    except OSError:  # reported when the workload is checked
        return []
    return [] if source is None else [name for name in found if name[2:] not in source.replace("_", "-")]


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Paceline's words, up to SCRIPT, and the script's. argparse would swallow a `--` among those."""
    if not words or words[0] not in ON_A_WORKLOAD:
        return words, []
    at = 1
    while at < len(words) and words[at].startswith("-") and words[at] != "--":
        takes_value = words[at].startswith("--") and "=" not in words[at] and words[at] not in _FLAGS
        at += 3 if words[at] == "--commits" else 2 if takes_value else 1
    at += words[at : at + 1] == ["--"]
    return words[: at + 1], words[at + 1 :]
