"""The launcher in front of a distributed job's script: which words are its own, and where its ranks meet."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from paceline.core.errors import UsageError
from paceline.core.values import StrEnum


class Tool(StrEnum):
    TORCHRUN = "torchrun"
    ACCELERATE = "accelerate launch"

    @property
    def module(self) -> str:
        return "torch.distributed.run" if self == Tool.TORCHRUN else "accelerate.commands.launch"


# Their options that take no value.
_FLAGS = {
    Tool.TORCHRUN: "standalone m module no_python run_path virtual_local_rank h help",
    Tool.ACCELERATE: "q quiet cpu multi_gpu tpu enable_cpu_affinity dynamo_use_fullgraph dynamo_use_dynamic "
    "dynamo_use_regional_compilation use_deepspeed use_fsdp use_parallelism_config use_megatron_lm same_network m "
    "module no_python tpu_cluster no_tpu_cluster tpu_use_sudo downcast_bf16 fp8_use_autocast_during_eval debug "
    "ipex use_xpu h help",
}


@dataclass(frozen=True, kw_only=True)
class Launch:
    tool: Tool
    options: tuple[str, ...] = ()  # as they were typed
    ranks: int | None = None  # on each node; None for one on each GPU, or on each core
    nodes: int = 1

    @property
    def given(self) -> dict[str, str]:
        """The options by name, however they were spelt."""
        return _named(self.tool, self.options)[0]

    def value(self, name: str) -> str | None:
        """torchrun also takes the start of a name, and a variable."""
        if self.tool == Tool.ACCELERATE:
            return self.given.get(name)
        typed = (value for key, value in self.given.items() if len(key) > 2 and name.startswith(key))
        return next(typed, os.environ.get(f"PET_{name.upper()}"))

    @property
    def of_module(self) -> bool:
        return not self.given.keys().isdisjoint(("m", "module"))


@dataclass(frozen=True, kw_only=True)
class Peer:
    """Another node of a trial. Its ranks listen at ports that the kernel picks while the trial runs."""

    addresses: tuple[str, ...]
    first_port: int  # of those that the kernel picks from
    last_port: int
    taken_ports: tuple[int, ...]  # by other programs, before the trial began

    def is_rank_at(self, address: str, port: int) -> bool:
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
    """With the words that follow its name."""
    name = os.path.basename(script or "")
    if name == "accelerate" and list(args[:1]) == ["launch"]:
        return Tool.ACCELERATE, args[1:]
    if name == "torchrun" or module == Tool.TORCHRUN.module:
        return Tool.TORCHRUN, args
    return (Tool.ACCELERATE, args) if name == "accelerate-launch" or module == Tool.ACCELERATE.module else None


def _named(tool: Tool, words: Sequence[str]) -> tuple[dict[str, str], int]:
    named, at = {}, 0
    while at < len(words) and words[at].startswith("-") and words[at] != "--":
        option, equals, value = words[at].partition("=")
        name = option.lstrip("-").replace("-", "_")
        joined = not option.startswith("--") and len(option) > 2  # as in -r3
        takes_next = not (equals or joined or name in _FLAGS[tool].split())
        named[name] = "".join(words[at + 1 : at + 2]) if takes_next else value
        at += 1 + takes_next
    return named, at


def split(tool: Tool, words: Sequence[str]) -> tuple[Launch, Sequence[str]]:
    """The launcher's part, and the script with its arguments."""
    at = _named(tool, words)[1]
    if not (rest := words[at + (list(words[at : at + 1]) == ["--"]) :]):
        raise UsageError(f"{tool} needs a script after its options, as in: {tool} train.py.")
    return Launch(tool=tool, options=tuple(words[:at])), rest
