"""One run as planned, and how it is put to the measured process."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paceline import files
from paceline.probe.spec import ENVIRONMENT_KEY, THREAD_VARIABLES, Spec
from paceline.probe.stream import clock
from paceline.settings import Settings
from paceline.workload import PLACEHOLDER, Program

BOOT_FOLDER = str(Path(__file__).parents[1] / "probe" / "boot")
LAUNCH = "import sys; from paceline.probe.launch import main; main(sys.argv[1])"
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True, kw_only=True)
class Request:
    program: Program
    arm: str
    settings: Settings = field(default_factory=dict)
    steps: int | None = None
    seconds: float | None = None  # of training, after which the probe ends the run
    timeout: float | None = None  # of wall time, after which the runner does
    hang_after: float | None = None  # seconds without a step
    max_memory: int | None = None
    node: str | None = None  # by name, if it must run there
    rounds: int = 1
    seed: int | None = None
    seed_offset: int = 0
    inspect: bool = False  # look closely at single steps, which are then not judged
    flips: dict[str, Any] | None = None  # the plan for testing switches inside the process
    labels: dict[str, Any] = field(default_factory=dict)  # what the study needs to read it back

    @property
    def overrides(self) -> Settings:
        """The settings that the probe applies. The others fill the workload's own placeholders."""
        return {name: value for name, value in self.settings.items() if name not in self.program.placeholders}


def filled_args(request: Request) -> list[str]:
    """Braces that name no setting are the script's own business, and stay."""
    return [PLACEHOLDER.sub(lambda m: str(request.settings.get(m[1], m[0])), arg) for arg in request.program.args]


def write_spec(request: Request, folder: Path, **extra: Any) -> str:
    program = request.program
    target = program.target
    if program.pickled is not None:
        target = str(folder / "function.pickle")
        Path(target).write_bytes(program.pickled)
    found = (importlib.util.find_spec(name) for name in ("threadpoolctl", "cloudpickle"))
    own = {name: value for name, value in request.settings.items() if name in program.placeholders}
    path = str(folder / "spec.json")
    Spec(
        folder=str(folder),
        kind=program.kind,
        target=target,
        args=filled_args(request),
        source=program.source,
        import_paths=list(program.import_paths),
        settings=request.overrides,
        keywords=own,
        cells=program.cells,
        conditions=program.conditions,
        steps=request.steps,
        seconds=request.seconds,
        rounds=request.rounds,
        seed=request.seed,
        seed_offset=request.seed_offset,
        inspect=request.inspect,
        flips=request.flips,
        libraries={spec.name: spec.origin for spec in found if spec and spec.origin},
        **extra,
    ).save(path)
    return path


def with_probe(environment: Mapping[str, str]) -> dict[str, str]:
    """The user's environment, plus the folder that makes Python load the probe."""
    paths = [BOOT_FOLDER, *filter(None, [environment.get("PYTHONPATH")])]
    clean = {key: value for key, value in environment.items() if key != ENVIRONMENT_KEY}
    return {**clean, "PYTHONPATH": os.pathsep.join(paths)}


def with_settings(environment: Mapping[str, str], settings: Settings) -> dict[str, str]:
    changed = dict(environment)
    if "threads" in settings:
        changed.update(dict.fromkeys(THREAD_VARIABLES, str(settings["threads"])))
    if settings.get("device") == "cpu":
        changed["CUDA_VISIBLE_DEVICES"] = ""
    if settings.get("release_memory"):
        changed.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    return changed


def dying_with_parent() -> Callable[[], None] | None:
    """A `preexec_fn` after which even kill -9 of this process leaves no child behind (Linux)."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl

    def ask() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    return ask


class RunFile:
    """run.json: written when the run starts, and again when it ends."""

    def __init__(self, request: Request, folder: Path, start: str) -> None:
        self._folder = folder
        self._clock = clock()
        self.content: dict[str, Any] = {
            "workload": request.program.name,
            "arm": request.arm,
            "settings": request.settings,
            "placeholders": request.program.placeholders,
            "imposed": request.program.imposed,
            "seed": request.seed,
            "labels": request.labels,
            "start": start,
            "started": time.time(),
            "clock": self._clock,
            "status": "running",
        }

    def update(self, **fields: Any) -> None:
        self.content.update(fields)
        files.write_json(self._folder / "run.json", self.content)

    def finish(self, status: str, exit_code: int | None, reason: str | None = None) -> None:
        for name in ("spec.json", "function.pickle"):
            (self._folder / name).unlink(missing_ok=True)
        self.update(status=status, exit_code=exit_code, reason=reason, seconds=clock() - self._clock)


def explain_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in signal.valid_signals() and -code < 32 else f"signal {-code}"
    return f"was killed by {name}" + (" (often the out-of-memory killer)" if name == "SIGKILL" else "")
