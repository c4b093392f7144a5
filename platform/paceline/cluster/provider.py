"""The node provider behind cluster.yaml: `ray submit` on this machine, with no ssh and no `ray up`.

Ray composes shell commands for a remote head, among them `ray stop` and `sudo shutdown`. None of
them is ever run. The one thing that is run is the submitted script, with no shell.
"""

import os
import shlex
import signal
import subprocess
import sys
from typing import Any, NoReturn

import click
from ray.autoscaler.command_runner import CommandRunnerInterface
from ray.autoscaler.node_provider import NodeProvider
from ray.autoscaler.tags import NODE_KIND_HEAD, STATUS_UP_TO_DATE, TAG_RAY_NODE_KIND, TAG_RAY_NODE_STATUS

from paceline.core.children import dying_with_parent

_TAGS = {TAG_RAY_NODE_KIND: NODE_KIND_HEAD, TAG_RAY_NODE_STATUS: STATUS_UP_TO_DATE}
_USAGE_ERROR = 2
_SIGNAL_EXIT_BASE = 128  # shells report death by a signal as this plus its number
_WHY = "this cluster is the machine you are on, and each study starts and stops its own Ray"


def _say(text: str) -> None:
    print(f"paceline: {text}", file=sys.stderr, flush=True)


def _ray_command() -> tuple[str, dict[str, Any]]:
    """Return the `ray` command and its options. What Ray hands to the runner has lost the arguments' boundaries."""
    context = click.get_current_context(silent=True)
    if context is None:
        return "", {}
    return context.info_name or "", context.params


def _run_submitted(options: dict[str, Any]) -> NoReturn:
    for flag in ("start", "stop"):
        if options.get(flag):
            _say(f"--{flag} is not needed, and is ignored: {_WHY}.")
    if options.get("tmux") or options.get("screen"):
        _say("--tmux and --screen need a remote head. Run the same command inside tmux or screen instead.")
        sys.exit(_USAGE_ERROR)
    if not os.path.isfile(options["script"]):
        _say(f"No such script: {options['script']} (looked in {os.getcwd()}).")
        sys.exit(_USAGE_ERROR)
    arguments = options.get("script_args") or shlex.split(options.get("args") or "")
    script = subprocess.Popen([sys.executable, options["script"], *arguments], preexec_fn=dying_with_parent())
    signal.signal(signal.SIGTERM, lambda *_: script.terminate())
    while True:
        try:
            code = script.wait()
        except KeyboardInterrupt:  # the terminal has told the script too; let it tidy up
            continue
        sys.exit(code if code >= 0 else _SIGNAL_EXIT_BASE - code)


class _ScriptRunner(CommandRunnerInterface):
    def run_rsync_up(self, *args: Any, **kwargs: Any) -> None:
        """The script runs where it lies, so nothing is copied to the home folder."""

    def run(self, *args: Any, **kwargs: Any) -> NoReturn:
        _, options = _ray_command()
        _run_submitted(options)


class ThisMachine(NodeProvider):
    """A cluster whose only node is this machine. cluster.yaml names this class by its path."""

    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self._exit_unless_submitting()

    @staticmethod
    def _exit_unless_submitting() -> None:
        command, options = _ray_command()
        if command == "submit":
            if options.get("start"):  # Ray would go on to set up a head
                _run_submitted(options)
        elif command in ("up", "down", "create-or-update", "teardown"):
            _say(f"`ray {command}` is not needed, and did nothing: {_WHY}. Use: ray submit cluster.yaml SCRIPT")
            sys.exit(0)
        else:
            _say(f"Only `ray submit` works with this cluster file: {_WHY}.")
            sys.exit(_USAGE_ERROR)

    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        ThisMachine._exit_unless_submitting()
        return cluster_config

    def non_terminated_nodes(self, tag_filters: dict[str, str]) -> list[str]:
        return ["this-machine"] if tag_filters.get(TAG_RAY_NODE_KIND, NODE_KIND_HEAD) == NODE_KIND_HEAD else []

    def node_tags(self, node_id: str) -> dict[str, str]:
        return dict(_TAGS)

    def get_command_runner(self, *args: Any, **kwargs: Any) -> CommandRunnerInterface:
        return _ScriptRunner()
