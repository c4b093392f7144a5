"""The launcher in front of a distributed job's script: which arguments are its own, and where its ranks meet."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.core.errors import UsageError
from paceline.core.values import StrEnum


class Tool(StrEnum):
    """A launcher that Paceline knows, by the command that starts it."""

    TORCHRUN = "torchrun"
    ACCELERATE = "accelerate launch"

    @property
    def module(self) -> str:
        return "torch.distributed.run" if self == Tool.TORCHRUN else "accelerate.commands.launch"


_SHORTEST_ABBREVIATION = 3  # letters. A shorter name is an option of its own, such as -m or -r

# Each launcher's options that take no value.
_FLAGS = {
    Tool.TORCHRUN: "standalone m module no_python run_path virtual_local_rank h help",
    Tool.ACCELERATE: "q quiet cpu multi_gpu tpu enable_cpu_affinity dynamo_use_fullgraph dynamo_use_dynamic "
    "dynamo_use_regional_compilation use_deepspeed use_fsdp use_parallelism_config use_megatron_lm same_network m "
    "module no_python tpu_cluster no_tpu_cluster tpu_use_sudo downcast_bf16 fp8_use_autocast_during_eval debug "
    "ipex use_xpu h help",
}


@dataclass(frozen=True, kw_only=True)
class Launch:
    """A launcher's command, less the script: its options, and the size of the job that they ask for."""

    tool: Tool
    options: tuple[str, ...] = ()  # as they were typed
    ranks: int | None = None  # on each node; None for one on each GPU, or on each core
    nodes: int = 1

    @property
    def given(self) -> dict[str, str]:
        """The options by name, however they were spelt."""
        return _parse_options(self.tool, self.options)[0]

    def value(self, name: str) -> str | None:
        """Look an option up. torchrun also accepts an abbreviated name, and a PET_* environment variable."""
        if self.tool == Tool.ACCELERATE:
            return self.given.get(name)
        for typed_name, value in self.given.items():
            if len(typed_name) >= _SHORTEST_ABBREVIATION and name.startswith(typed_name):
                return value
        return os.environ.get(f"PET_{name.upper()}")

    @property
    def runs_module(self) -> bool:
        return "m" in self.given or "module" in self.given


@dataclass(frozen=True, kw_only=True)
class Peer:
    """Another node of a trial. Its ranks listen at ports that the kernel picks while the trial runs."""

    addresses: tuple[str, ...]
    first_port: int  # of the range that the kernel picks from
    last_port: int
    taken_ports: tuple[int, ...]  # by other programs, before the trial began

    def is_rank_at(self, address: str, port: int) -> bool:
        """Whether a rank of this node, and no other program, can be listening there."""
        is_new = self.first_port <= port <= self.last_port and port not in self.taken_ports
        return is_new and address in self.addresses


@dataclass(frozen=True, kw_only=True)
class Rendezvous:
    """Where one node's part of a trial meets the others. A trial never goes to the address of the user's real job."""

    port: int
    address: str = "127.0.0.1"
    node: int = 0
    nodes: int = 1
    ranks: int | None = None
    peers: tuple[Peer, ...] = ()


def tool_named(script: str | None, module: str | None, args: Sequence[str]) -> tuple[Tool, Sequence[str]] | None:
    """Recognise a launcher. Returns it with the arguments that follow its name, or None for any other workload."""
    name = os.path.basename(script or "")
    if name == "accelerate" and args and args[0] == "launch":
        return Tool.ACCELERATE, args[1:]
    if name == "torchrun" or module == Tool.TORCHRUN.module:
        return Tool.TORCHRUN, args
    if name == "accelerate-launch" or module == Tool.ACCELERATE.module:
        return Tool.ACCELERATE, args
    return None


def split(tool: Tool, arguments: Sequence[str]) -> tuple[Launch, Sequence[str]]:
    """Split a launcher's arguments into its own options, and the script with its arguments."""
    _, option_count = _parse_options(tool, arguments)
    script_command = arguments[option_count:]
    if script_command and script_command[0] == "--":
        script_command = script_command[1:]
    if not script_command:
        raise UsageError(f"{tool} needs a script after its options, as in: {tool} train.py.")
    return Launch(tool=tool, options=tuple(arguments[:option_count])), script_command


def _parse_options(tool: Tool, arguments: Sequence[str]) -> tuple[dict[str, str], int]:
    """Parse the options at the start. Returns them by name, and the number of arguments that they take up."""
    options = {}
    position = 0
    while position < len(arguments) and arguments[position].startswith("-") and arguments[position] != "--":
        option, equals_sign, value = arguments[position].partition("=")
        position += 1
        name = option.lstrip("-").replace("-", "_")
        has_attached_value = not option.startswith("--") and len(name) > 1  # as in -r3
        if not equals_sign and not has_attached_value and name not in _FLAGS[tool].split():
            value = arguments[position] if position < len(arguments) else ""
            position += 1
        options[name] = value
    return options, position
