"""The Ray tasks that run a block on one node, and the descriptions of a node that its agent gives."""

import io
import json
import os
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from paceline.cluster import shipping, slots
from paceline.cluster.environment import on_this_node, with_gpus
from paceline.cluster.executor import Block
from paceline.cluster.nodes import Node
from paceline.cluster.runner.fork_server import ForkServerAddress
from paceline.cluster.runner.gpus import Card
from paceline.cluster.runner.request import Request
from paceline.cluster.runner.trial import record_trial, run_trial

_MIN_TIMEOUT_SECONDS = 2.0  # for a run whose partner has used the time up: it shows whose fault that was
_MAX_NAMED_PATHS = 5  # to keep a notice short


@dataclass(frozen=True)
class NodeSite:
    """A node that is ready for runs."""

    fork_server: ForkServerAddress | None
    prefix: str | None = None  # that the driver's paths have there; None on the driver's private Ray


@dataclass(frozen=True, kw_only=True)
class NodeSurvey:
    """What a node of a joined cluster has."""

    versions: Mapping[str, str | None]
    missing: Sequence[str]  # paths that the workload names
    sandbox: str | None  # what its sandbox covers, if that is no overlay
    cards: tuple[Card, ...] = ()
    backend: str = "cuda"
    open_network: str | None = None  # what to say if it cannot keep a trial from the network

    @property
    def objection(self) -> str | None:
        """Why the node cannot run the workload, if it cannot."""
        if not self.versions["Python"]:
            return "it lacks the interpreter given with --python"
        if not self.versions["torch"]:
            return "it has no torch"
        if self.missing:
            return f"it lacks {', '.join(self.missing[:_MAX_NAMED_PATHS])}"
        return self.open_network


def labelled_with(request: Request, node: Node) -> Request:
    return replace(request, labels=replace(request.labels, node=node.name))


def with_remaining_time(runs: Block) -> Iterator[tuple[Request, str]]:
    """Yield the runs, with each timeout less the time since the first. All were given the whole remaining budget."""
    started = time.monotonic()
    for request, folder in runs:
        timeout = request.timeout
        if timeout:
            timeout = max(_MIN_TIMEOUT_SECONDS, timeout - (time.monotonic() - started))
        yield replace(request, timeout=timeout), folder


def run_block(runs: Block, environment: dict[str, str], site: NodeSite, agent: Any) -> bytes | None:
    """Run a block's runs in turn. On a joined cluster, return their recordings as a tar archive."""
    granted_gpus = sys.modules["ray"].get_gpu_ids()
    if site.prefix is None:
        for request, folder in with_remaining_time(runs):
            run_environment = with_gpus(environment, request, granted_gpus, own_machine=True)
            run_trial(request, Path(folder), run_environment, site.fork_server)
        return None

    _, first_folder = runs[0]
    agent.begin.remote(first_folder)
    environment = on_this_node(environment)
    packed = io.BytesIO()
    parent = site.fork_server.folder if site.fork_server else None
    with tempfile.TemporaryDirectory(dir=parent) as scratch, tarfile.open(fileobj=packed, mode="w") as archive:
        for request, folder in with_remaining_time(runs):
            recording = Path(scratch, Path(folder).name)
            relocated = replace(request, program=shipping.relocated(request.program, site.prefix))
            run_environment = with_gpus(environment, request, granted_gpus, own_machine=False)
            record_trial(relocated, recording, run_environment, site.fork_server)
            if site.prefix:
                _strip_prefix(recording, site.prefix)
            archive.add(recording, recording.name)
    return packed.getvalue()


def run_in_slot(runs: Block, slot: slots.Slot, environment: dict[str, str], site: NodeSite, agent: Any) -> bytes | None:
    """Like `run_block`, on the cores of one slot."""
    cores = slots.cores_of(slot)
    first_request, _ = runs[0]
    if first_request.resources.together and site.fork_server is not None:
        slots.wait_for_other_slots(first_request.resources.together, slot, Path(site.fork_server.folder))
    all_cores = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, cores)
        confined = [(replace(request, cores=cores), folder) for request, folder in runs]
        return run_block(confined, environment, site, agent)
    finally:
        os.sched_setaffinity(0, all_cores)  # Ray uses this worker again


def _strip_prefix(recording: Path, prefix: str) -> None:
    """Rewrite the paths in a recording, so that lines are reported by the file names that the user knows."""
    escaped_for_json = json.dumps(prefix)[1:-1]
    for paths, text in ((recording.rglob("*.jsonl"), escaped_for_json), (recording.glob("*.txt"), prefix)):
        for path in list(paths):
            path.write_bytes(path.read_bytes().replace(text.encode(), b""))
