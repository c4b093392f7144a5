"""How many ranks and nodes a launcher's options ask for."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.core.workload.launchers import Launch, Tool
from paceline.core.workload.program import Program

MOST_RANKS = 65_536


def sized(launch: Launch) -> Launch:
    """With the numbers that its options give."""
    if launch.tool == Tool.TORCHRUN:
        ranks, nodes = launch.value("nproc_per_node") or "1", (launch.value("nnodes") or "1").partition(":")[0]
        each = None if ranks in ("auto", "gpu", "cpu", "xpu") else count("--nproc-per-node", ranks)
        return replace(launch, ranks=each, nodes=count("--nnodes", nodes))
    given = {**_accelerate_defaults(launch.value("config_file")), **launch.given}
    machines = count("--num_machines", given.get("num_machines", 1))
    each = max(1, count("--num_processes", given["num_processes"]) // machines) if "num_processes" in given else None
    return replace(launch, ranks=each, nodes=machines)


def for_gpus(program: Program, gpus: int | None) -> Program:
    """A torchrun that was given no number starts a rank on each."""
    launch = program.launch
    if not gpus or launch is None or launch.tool != Tool.TORCHRUN or launch.value("nproc_per_node") is not None:
        return program
    return replace(program, launch=replace(launch, ranks=launch.ranks and gpus))


def _accelerate_defaults(file: str | None) -> Mapping[str, object]:
    import yaml  # which would delay the start of every `run`

    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    path = Path(file or os.path.join(home, "accelerate", "default_config.yaml")).expanduser()
    try:
        return dict(yaml.safe_load(path.read_bytes()) or {}) if file or path.exists() else {}
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise UsageError(f"Cannot read accelerate's file {path}: {' '.join(str(error).split())[:200]}.") from None


def count(option: str, text: object) -> int:
    if not (str(text).isdecimal() and len(str(text)) < 7 and 1 <= int(str(text)) <= MOST_RANKS):
        raise UsageError(f"{option} must be a whole number from 1 to {MOST_RANKS:,}, not {text!r:.40}.")
    return int(str(text))
