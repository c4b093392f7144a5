"""Turn the parameters of a command that takes a script into a call of its Python function."""

import functools
import sys
from typing import Any, cast

import click

import paceline
from paceline.cli.output import Output, exit_code_of
from paceline.cli.script_commands import misplaced_options
from paceline.core.change import Change
from paceline.core.errors import UsageError
from paceline.core.workload import conditions
from paceline.core.workload.prepare import Workload
from paceline.core.workload.program import PLACEHOLDER
from paceline.rules import parsing


def run_trials(function_name: str, params: dict[str, Any]) -> int:
    """Call `paceline.<function_name>`, and return the exit code. Its own options are passed on by their names."""
    output = Output(params.pop("json"), params.pop("markdown"))
    for flag in misplaced_options(click.get_current_context()):
        print(f"paceline: {flag} goes to the script. If it is meant for Paceline, put it first.", file=sys.stderr)
    with output.advising_on_interrupt():
        settings = _take_settings(params)
        workloads = _take_workloads(params)
        workload = workloads if len(workloads) > 1 else workloads[0]
        function = getattr(paceline, function_name)
        result = function(workload, settings=settings, quiet=output.markdown, **params)
    output.deliver(result)
    return exit_code_of(result)


def run_training(params: dict[str, Any]) -> int:
    """Carry out `paceline run`. Where it can, this process becomes the training, and the call never returns."""
    from paceline.commands.options import SharedOptions
    from paceline.commands.run.command import run_in_place
    from paceline.probe.launch import exit_report

    output = Output(params.pop("json"), params.pop("markdown"))
    deliver = functools.partial(output.deliver, markdown_stream=sys.stderr)  # stdout is the script's own
    no_notices = params.pop("quiet")
    with output.advising_on_interrupt():
        settings = _take_settings(params)
        (workload,) = _take_workloads(params)
        if exit_report.is_possible():
            sys.stdout.flush()
            options = cast(SharedOptions, params | {"settings": settings, "quiet": output.markdown})
            run_in_place(workload, deliver, options, notices=not no_notices)
        result = paceline.run(workload, settings=settings, quiet=output.markdown or no_notices, **params)
    deliver(result)
    return exit_code_of(result)


def parse_vary(pairs: list[str]) -> dict[str, str]:
    values = dict(parsing.split_pair(pair, "--vary", "threads=1,2") for pair in pairs)
    if len(values) < len(pairs):
        raise UsageError("Give --vary once for each name, with all of its values: threads=1,2,4.")
    return values


def _take_settings(params: dict[str, Any]) -> Change:
    """Remove --settings and --set from `params`, and return what they say together."""
    placeholders = PLACEHOLDER.findall(" ".join(params["script_args"]))
    from_file = parsing.parse(params.pop("settings"), own=placeholders)
    return from_file | parsing.parse_pairs(params.pop("set"), placeholders)


def _take_workloads(params: dict[str, Any]) -> list[Workload]:
    """Remove all that describes the workloads from `params`, and return them."""
    targets = [params.pop("script"), *params.pop("scripts", [])]
    kind = "module" if params.pop("module") else "script"
    shared = {
        "args": params.pop("script_args"),
        "python": params.pop("python"),
        "conditions": conditions.parse_pairs(params.pop("impose")),
    }
    return [Workload(**{kind: target}, **shared) for target in targets]
