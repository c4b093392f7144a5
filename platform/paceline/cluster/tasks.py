"""What runs on a Ray worker."""

import collections
import contextlib
import dataclasses
import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from paceline.cluster import nodes, shipping
from paceline.cluster.environment import on_this_node, with_gpus
from paceline.cluster.runner.fork_server import ForkServer, ForkServerAddress
from paceline.cluster.runner.gpus import Card, visible_cards
from paceline.cluster.runner.request import Request, free_port
from paceline.cluster.runner.trial import run_trial
from paceline.core.cgroups import read_text
from paceline.core.files import short_temporary_folder
from paceline.core.workload.launchers import Peer
from paceline.core.workload.program import Program
from paceline.sandbox import choice
from paceline.sandbox.network import support
from paceline.sandbox.network.addresses import parse_ip
from paceline.sandbox.plan import Method

_LEAST_SECONDS = 2.0  # for a run whose partner has used the time up: it shows whose fault that was
_TOGETHER_SECONDS = 30
_VERSIONS = "import importlib.metadata as m, platform; print(platform.python_version())"
_VERSIONS += "; print(m.version('torch').split('+')[0])"


@dataclass(frozen=True)
class NodeSite:
    """A node that is ready for runs."""

    warm: ForkServerAddress | None
    prefix: str | None = None  # of the driver's paths there; None on the driver's own private Ray


@dataclass(frozen=True, kw_only=True)
class NodeSurvey:
    """What a node of a joined cluster has."""

    versions: Mapping[str, str | None]
    missing: Sequence[str]  # paths that the workload names
    sandbox: str | None  # what it cannot cover, if it is no overlay
    cards: tuple[Card, ...] = ()
    backend: str = "cuda"
    open_network: str | None = None  # what to say if it cannot keep a trial from the network

    @property
    def objection(self) -> str | None:
        if not self.versions["torch"]:
            return "it has no torch" if self.versions["Python"] else "it lacks the interpreter given with --python"
        return f"it lacks {', '.join(self.missing[:5])}" if self.missing else self.open_network


def versions_of(python: str) -> dict[str, str | None]:
    try:
        found = subprocess.run([python, "-c", _VERSIONS], capture_output=True, text=True, cwd=os.sep).stdout.split()
    except OSError:
        found = []
    return dict(zip(("Python", "torch"), [*found, None, None], strict=False))


class NodeAgent:
    """An actor that keeps the workload's files and a template on a node of a joined cluster."""

    def __init__(self, program: Program, parcel: shipping.Parcel, environment: dict[str, str]) -> None:
        folder = short_temporary_folder()  # the template removes it, however this actor ends
        self._prefix = shipping.unpack(parcel, os.path.join(folder, "files"))
        self._program, self._needed = shipping.relocated(program, self._prefix), parcel.needed
        self._environment, self._begun = on_this_node(environment), collections.deque[str](maxlen=1024)
        self._versions = versions_of(self._program.python)
        self._template = ForkServer(self._program if self._versions["torch"] else None, self._environment, folder)

    def survey(self) -> NodeSurvey:
        overlay = choice.choose(self._environment, self._program) == Method.OVERLAY
        return NodeSurvey(
            versions=self._versions,
            missing=[path for path in self._needed if not os.path.exists(path)],
            sandbox=None if overlay else choice.announce(self._environment, self._program),
            cards=visible_cards(self._program.python, self._environment) if self._versions["torch"] else (),
            backend=nodes.backend_here(),
            open_network=support.objection(self._program.allowed_hosts),
        )

    def ready(self) -> NodeSite:
        return NodeSite(self._template.ready(), self._prefix)

    def begin(self, block: str) -> None:
        self._begun.append(block)

    def has_begun(self, block: str) -> bool:
        """Whether Ray has found room for it here."""
        return block in self._begun

    def port(self) -> int:
        return free_port()

    def as_peer(self) -> Peer:
        """This node, as the other nodes of a trial that is about to start may reach it."""
        internet = (socket.AF_INET, socket.AF_INET6)
        addresses = [entry for card in psutil.net_if_addrs().values() for entry in card if entry.family in internet]
        first, last = map(int, (read_text("/proc/sys/net/ipv4/ip_local_port_range") or "1024 65535").split())
        servers = [entry for entry in psutil.net_connections() if entry.laddr and not entry.raddr]
        return Peer(
            addresses=tuple(sorted({str(parse_ip(entry.address)) for entry in addresses})),
            first_port=first,
            last_port=last,
            taken_ports=tuple(sorted({entry.laddr[1] for entry in servers if entry.laddr})),
        )

    def close(self) -> None:
        self._template.close()


def sharing_their_time(runs: Iterable[tuple[Request, str]]) -> Iterator[tuple[Request, str]]:
    """Each was given what is left of the budget, and what one uses the next no longer has."""
    started = time.monotonic()
    for request, folder in runs:
        left = request.timeout and max(_LEAST_SECONDS, request.timeout - (time.monotonic() - started))
        yield dataclasses.replace(request, timeout=left), folder


def cores_of_part(number: int, parts: int) -> tuple[int, ...]:
    """The threads of one physical core, and the cores of one package, stay together."""

    def place(cpu: int) -> list[int]:
        names = (f"/sys/devices/system/cpu/cpu{cpu}/topology/{name}" for name in ("physical_package_id", "core_id"))
        return [*(int(read_text(name).strip() or 0) for name in names), cpu]

    cpus = sorted(os.sched_getaffinity(0), key=place)
    size = max(1, len(cpus) // parts)
    size -= size % 2 * (size > 1)
    return tuple(cpus[number * size % len(cpus) :][:size])


def _start_together(word: str, part: tuple[int, int], folder: Path) -> None:
    """Ray can take seconds to find each a worker."""
    (folder / f"{word}-{part[0]}").touch()
    deadline = time.monotonic() + _TOGETHER_SECONDS
    while len(list(folder.glob(f"{word}-*"))) < part[1] and time.monotonic() < deadline:
        time.sleep(0.01)


def run_beside(
    runs: list[tuple[Request, str]], part: tuple[int, int], environment: dict[str, str], site: NodeSite, agent: Any
) -> bytes | None:
    """`run_block` on one of so many parts of the node."""
    cores = cores_of_part(*part)
    if (word := runs[0][0].resources.together) and site.warm is not None:
        _start_together(word, part, Path(site.warm.address).parent)
    with contextlib.ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))  # Ray uses this worker again
        os.sched_setaffinity(0, cores)
        confined = [(dataclasses.replace(request, cores=cores), folder) for request, folder in runs]
        return run_block(confined, environment, site, agent)


def run_block(runs: list[tuple[Request, str]], environment: dict[str, str], site: NodeSite, agent: Any) -> bytes | None:
    """Run one after another. On a joined cluster the recordings go back as an archive."""
    if site.prefix is not None:
        agent.begin.remote(runs[0][1])
        environment = on_this_node(environment)
    granted = sys.modules["ray"].get_gpu_ids()

    def environment_of(request: Request) -> dict[str, str]:
        return with_gpus(environment, request, granted, own_machine=site.prefix is None)

    if site.prefix is None:
        for request, folder in sharing_their_time(runs):
            run_trial(request, Path(folder), environment_of(request), site.warm)
        return None
    packed = io.BytesIO()
    beside_template = os.path.dirname(site.warm.address) if site.warm else None
    with (
        tempfile.TemporaryDirectory(dir=beside_template) as scratch,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        for request, folder in sharing_their_time(runs):
            here = Path(scratch, Path(folder).name)
            program = shipping.relocated(request.program, site.prefix)
            run_trial(dataclasses.replace(request, program=program), here, environment_of(request), site.warm)
            # Lines are reported by the names that the user knows.
            for path in [*here.rglob("*.jsonl"), *here.glob("*.txt")] if site.prefix else []:
                prefix = json.dumps(site.prefix)[1:-1] if path.suffix == ".jsonl" else site.prefix
                path.write_bytes(path.read_bytes().replace(prefix.encode(), b""))
            archive.add(here, here.name)
    return packed.getvalue()
