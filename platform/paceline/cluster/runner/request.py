"""One run as planned, and how it is put to the measured process."""

import importlib.util
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from paceline.core import serial
from paceline.core.change import NO_CHANGE, Change
from paceline.core.redaction import unseal
from paceline.core.workload.launchers import Rendezvous, Tool
from paceline.core.workload.program import PLACEHOLDER, Program
from paceline.probe.spec import ENVIRONMENT_KEY, FUNCTION_FILE, SPEC_FILE, Spec, TogglePlan, TracePlan
from paceline.rules.setting import all_settings, does_something
from paceline.sandbox.network.allowed import offline_variables
from paceline.storage.recording.info import Labels

_SITE_FOLDER = str(Path(__file__).parents[2] / "probe" / "launch" / "site")
LAUNCH = "import sys; from paceline.probe.launch.main import main; main(sys.argv[1])"


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a run needs besides the cores of its nodes, all of which it has to itself unless it is given a part."""

    gpus: int | None = None  # on each node. None: all that the node has, as the user's own run would see them
    card: str | None = None  # the UUID of the one GPU that it is to see, on a node with unlike ones
    one_kind_of_gpu: bool = False  # it keeps to the nodes with one kind, if the cluster has any
    nodes: int = 1
    ranks: int | None = None  # that its launcher starts on each
    placement: tuple[str, ...] = ()  # its nodes by name, in the order of their ranks, if that matters
    parts: Mapping[str, int] = field(default_factory=dict)  # by node: so many such runs may go side by side there
    together: str = ""  # those with the same word here wait for each other to start, one on each part
    memory_bytes: int | None = None  # beyond which it fails
    node: str | None = None  # by name, if it must run there


@dataclass(frozen=True, kw_only=True)
class Request:
    program: Program
    arm: str
    change: Change = NO_CHANGE
    resources: Resources = field(default_factory=Resources)
    steps: int | None = None
    check_step: int | None = None  # at which the weights are noted, if not at the last of `steps`
    seconds: float | None = None  # of training, after which the probe ends the run
    epoch_seconds: float | None = None  # it goes on past `seconds` for an epoch's end, until so many
    timeout: float | None = None  # of wall time, after which the runner does
    hang_after: float | None = None  # seconds without a step
    stall_limit: float | None = None  # the same, for the budget's sake: it ends the run, but does not fail it
    rounds: int = 1
    seed: int | None = None
    seed_offset: int = 0
    inspect: bool = False  # look closely at single steps, which are then not judged
    bare: bool = False  # record only the steps, losses and weights, which disturbs a short step far less
    toggles: TogglePlan | None = None
    trace: TracePlan | None = None
    labels: Labels = field(default_factory=Labels)
    secrets: Change = NO_CHANGE  # the real values of settings that are masked
    # Filled in where it is placed.
    rendezvous: Rendezvous | None = None  # if it spans nodes
    cores: tuple[int, ...] = ()  # if it has only a part of its node

    def with_secrets(self) -> Self:
        """To be called in the process that read the settings, which alone knows them."""
        texts = {name: unseal(value) for name, value in self.change.items() if isinstance(value, str)}
        return replace(self, secrets=Change(texts).beyond(self.change))

    @property
    def overrides(self) -> Change:
        """The settings that the probe applies. The others fill the workload's own placeholders."""
        return replace(self.change.without(*self.program.placeholders), text_edits=())


def spec_for(request: Request, folder: Path) -> Spec:
    program, own = request.program, (request.change | request.secrets).only(request.program.placeholders)
    found = (importlib.util.find_spec(name) for name in ("threadpoolctl", "cloudpickle"))
    return Spec(
        folder=str(folder),
        kind=program.kind,
        cwd=program.cwd,
        target=program.target if program.pickled is None else str(folder / FUNCTION_FILE),
        # Braces that name no setting are the script's own business, and stay.
        args=tuple(PLACEHOLDER.sub(lambda match: str(own.get(match[1], match[0])), arg) for arg in program.args),
        source=program.source,
        import_paths=program.import_paths,
        change=request.overrides,
        keywords=own,
        cells=program.cells,
        conditions=program.conditions,
        steps=request.steps,
        check_step=request.check_step,
        seconds=request.seconds,
        epoch_seconds=request.epoch_seconds,
        rounds=request.rounds,
        seed=request.seed,
        seed_offset=request.seed_offset,
        inspect=request.inspect,
        bare=request.bare,
        toggles=request.toggles,
        trace=request.trace,
        libraries={spec.name: spec.origin for spec in found if spec and spec.origin},
    )


def hand_over(spec: Spec, program: Program) -> str:
    """Write what the launcher reads, and removes at once. Returns its argument."""
    path = os.path.join(spec.folder, SPEC_FILE)
    for name, content in ((path, serial.dumps(spec).encode()), (spec.target, program.pickled)):
        if content is not None:
            with open(name, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(content)
    return path


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def as_launched(program: Program, given: Mapping[str, str]) -> dict[str, str]:
    """A trial's environment, as far as its template has to have it too."""
    # torchrun leaves each of several ranks one thread. Here that holds for one rank too, so that arms are alike.
    several = program.launch is not None and program.launch.tool == Tool.TORCHRUN and program.launch.ranks != 1
    return {**({"OMP_NUM_THREADS": "1"} if several else {}), **given, **offline_variables(program.allowed_hosts, given)}


def environment_for(given: Mapping[str, str], change: Change = NO_CHANGE) -> dict[str, str]:
    """The user's, with what the settings need, and the folder that makes Python load the probe."""
    environment = {key: value for key, value in given.items() if key != ENVIRONMENT_KEY}
    for name, value in change.items():
        environment |= all_settings()[name].environment(value, given) if does_something(name, value) else {}
    return environment | {"PYTHONPATH": os.pathsep.join([_SITE_FOLDER, *filter(None, [given.get("PYTHONPATH")])])}
