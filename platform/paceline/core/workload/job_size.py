"""Work out how many ranks and nodes a launcher's options ask for."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.core.workload.launchers import Launch, Tool
from paceline.core.workload.program import Program

MAX_RANKS = 65_536  # a larger number is taken for a typing error
_MAX_DIGITS = 6  # checked first, since int() refuses a text of thousands of digits
_RANK_FOR_EACH_DEVICE = ("auto", "gpu", "cpu", "xpu")  # values of torchrun's --nproc-per-node


def sized(launch: Launch) -> Launch:
    """Return the launch with `ranks` and `nodes` as its options give them."""
    if launch.tool == Tool.TORCHRUN:
        return _sized_for_torchrun(launch)
    return _sized_for_accelerate(launch)


def for_gpus(program: Program, gpus: int | None) -> Program:
    """Apply `--gpus`: a torchrun that was given no number of ranks starts one on each GPU."""
    launch = program.launch
    if not gpus or launch is None or launch.tool != Tool.TORCHRUN:
        return program
    if launch.value("nproc_per_node") is not None or not launch.ranks:
        return program
    return replace(program, launch=replace(launch, ranks=gpus))


def count(option: str, text: object) -> int:
    """Parse the value of an option that counts ranks or nodes."""
    digits = str(text)
    if not (digits.isdecimal() and len(digits) <= _MAX_DIGITS and 1 <= int(digits) <= MAX_RANKS):
        raise UsageError(f"{option} must be a whole number from 1 to {MAX_RANKS:,}, not {text!r:.40}.")
    return int(digits)


def _sized_for_torchrun(launch: Launch) -> Launch:
    ranks_text = launch.value("nproc_per_node") or "1"
    ranks = None if ranks_text in _RANK_FOR_EACH_DEVICE else count("--nproc-per-node", ranks_text)
    fewest_nodes = (launch.value("nnodes") or "1").partition(":")[0]  # an elastic job gives MIN:MAX
    return replace(launch, ranks=ranks, nodes=count("--nnodes", fewest_nodes))


def _sized_for_accelerate(launch: Launch) -> Launch:
    options = {**_read_accelerate_config(launch.value("config_file")), **launch.given}
    nodes = count("--num_machines", options.get("num_machines", 1))
    ranks = None
    if "num_processes" in options:  # it counts those of all nodes
        ranks = max(1, count("--num_processes", options["num_processes"]) // nodes)
    return replace(launch, ranks=ranks, nodes=nodes)


def _read_accelerate_config(file: str | None) -> Mapping[str, object]:
    """Read the file that was given, or else the one that `accelerate config` writes, if there is one."""
    import yaml  # at the top of the module, it would delay the start of every `run`

    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    path = Path(file or os.path.join(home, "accelerate", "default_config.yaml")).expanduser()
    try:
        if not file and not path.exists():
            return {}
        return dict(yaml.safe_load(path.read_bytes()) or {})
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        problem = " ".join(str(error).split())[:200]
        raise UsageError(f"Cannot read accelerate's file {path}: {problem}.") from None
