"""A block whose runs each span several nodes. A task with no resources of its own leads it, one run at a time."""

import io
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from paceline.cluster import tasks
from paceline.cluster.executor import Block
from paceline.cluster.nodes import Node
from paceline.cluster.runner import lost
from paceline.cluster.runner.request import Request
from paceline.core import files
from paceline.core.workload.launchers import Peer, Rendezvous
from paceline.storage.recording.info import RunInfo, Status
from paceline.storage.recording.layout import NODE_PREFIX

_GRACE_SECONDS = 3  # in which a failure on one node shows on the others by itself


@dataclass(frozen=True)
class NodeShare:
    """One bundle of the block's placement group."""

    node: Node
    agent: Any
    options: dict[str, Any]  # of a task that runs there


def _info(folder: Path) -> RunInfo:
    return files.read_json(folder / "run.json", RunInfo)


def _peers_of(number: int, nodes: Sequence[Peer], master_address: str, port: int) -> tuple[Peer, ...]:
    """An address that two machines both have, such as loopback, leads to neither's peer."""
    peers, own = [], nodes[number].addresses
    for other in (*nodes[:number], *nodes[number + 1 :]):
        if other.addresses != own:
            other = replace(other, addresses=tuple(address for address in other.addresses if address not in own))
        peers.append(other)
    # The others may know the first node by an address that a router translates.
    return (*peers, Peer(addresses=(master_address,), first_port=port, last_port=port, taken_ports=()))


def _attempt(
    request: Request, name: str, parts: Sequence[NodeShare], environment: dict[str, str], into: Path
) -> list[Path]:
    """The nodes' recordings, in the order of their ranks. Once one fails the rest are ended, and may be lacking."""
    ray, running, ended = sys.modules["ray"], {}, {}
    run_part, port = ray.remote(max_retries=0, max_calls=0)(tasks.run_block), ray.get(parts[0].agent.port.remote())
    sites = ray.get([part.agent.ready.remote() for part in parts])  # so that no node waits for another's template
    nodes = ray.get([part.agent.as_peer.remote() for part in parts])
    for number, (part, site) in enumerate(zip(parts, sites, strict=True)):
        rendezvous = Rendezvous(
            port=port, address=parts[0].node.address, node=number, nodes=len(parts), ranks=request.resources.ranks
        )
        rendezvous = replace(rendezvous, peers=_peers_of(number, nodes, rendezvous.address, port))
        own = replace(request, rendezvous=rendezvous, labels=replace(request.labels, node=part.node.name))
        running[run_part.options(**part.options).remote([(own, name)], environment, site, part.agent)] = number
    deadline = None
    try:
        while running and (
            done := ray.wait(list(running), timeout=deadline and max(0, deadline - time.monotonic()))[0]
        ):
            number = running.pop(done[0])
            with tarfile.open(fileobj=io.BytesIO(ray.get(done[0]))) as archive:
                archive.extractall(into / str(number), filter="data")
            ended[number] = into / str(number) / Path(name).name
            if _info(ended[number]).status != Status.FINISHED:
                deadline = deadline or time.monotonic() + _GRACE_SECONDS
    finally:
        for task in running:
            ray.cancel(task, force=True)
    return [ended[number] for number in sorted(ended)]


def _run(request: Request, name: str, parts: Sequence[NodeShare], environment: dict[str, str], scratch: Path) -> Path:
    for losses in range(lost.MOST_ATTEMPTS):  # noqa: B007
        folders = _attempt(request, name, parts, environment, Path(tempfile.mkdtemp(dir=scratch)))
        failed = [one for one in folders if _info(one).status != Status.FINISHED]
        if not failed or _info(failed[0]).status != Status.FAILED or not lost.lost_a_rank(folders):
            break
    # A failure is told by the node that it began on.
    top = max(failed, key=lambda one: (lost.has_own_error(one), _info(one).exit_code is None), default=folders[0])
    for number, folder in enumerate(folders):
        if folder != top:
            folder.rename(top / f"{NODE_PREFIX}{number}")
    lost.note(top, losses)
    return top


def run_block(runs: Block, parts: Sequence[NodeShare], environment: dict[str, str]) -> bytes:
    """The recordings go back as an archive. The death of a node ends the whole block."""
    sys.modules["ray"].get(parts[0].options["scheduling_strategy"].placement_group.ready())
    parts[0].agent.begin.remote(runs[0][1])
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=packed, mode="w") as archive:
        for request, name in tasks.sharing_their_time(runs):
            folder = _run(request, name, parts[: request.resources.nodes], environment, Path(scratch))
            archive.add(folder, Path(name).name)
    return packed.getvalue()
