"""Run a block whose runs each span several nodes. A Ray task without resources leads it, one run at a time."""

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
from paceline.cluster.runner import lost_ranks
from paceline.cluster.runner.request import Request
from paceline.core.workload.launchers import Peer, Rendezvous
from paceline.storage.recording.info import Status
from paceline.storage.recording.layout import NODE_PREFIX

_GRACE_SECONDS = 3  # within which a failure on one node shows on the others by itself


@dataclass(frozen=True)
class NodeShare:
    """One node's bundle of the block's placement group."""

    node: Node
    agent: Any
    options: dict[str, Any]  # for a Ray task that runs there


def run_block(runs: Block, shares: Sequence[NodeShare], environment: dict[str, str]) -> bytes:
    """Return the runs' recordings as a tar archive. The death of a node ends the whole block."""
    sys.modules["ray"].get(shares[0].options["scheduling_strategy"].placement_group.ready())
    _, first_folder = runs[0]
    shares[0].agent.begin.remote(first_folder)
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=packed, mode="w") as archive:
        for request, folder in tasks.with_remaining_time(runs):
            recording = _run(request, folder, shares[: request.resources.nodes], environment, scratch)
            archive.add(recording, Path(folder).name)
    return packed.getvalue()


def _run(request: Request, folder: str, shares: Sequence[NodeShare], environment: dict[str, str], scratch: str) -> Path:
    """Make one run, and repeat it if it loses a rank. Return one node's recording, with the others' inside it."""
    losses = 0
    while True:
        running = _start(request, folder, shares, environment)
        recordings = _gather(running, Path(tempfile.mkdtemp(dir=scratch)), Path(folder).name)
        unfinished = [recording for recording in recordings if _status(recording) != Status.FINISHED]
        has_failed = bool(unfinished) and _status(unfinished[0]) == Status.FAILED
        if not has_failed or losses + 1 == lost_ranks.MAX_ATTEMPTS or not lost_ranks.lost_a_rank(recordings):
            break
        losses += 1
    # A failure is reported by the node on which it began.
    main = max(unfinished, key=_blame, default=recordings[0])
    for number, recording in enumerate(recordings):
        if recording != main:
            recording.rename(main / f"{NODE_PREFIX}{number}")
    lost_ranks.record_losses(main, losses)
    return main


def _status(recording: Path) -> Status:
    return lost_ranks.read_info(recording).status


def _blame(recording: Path) -> tuple[bool, bool]:
    """Rank a node as the origin of a failure: first by an error of its own, then by being stopped by the watchdog."""
    return lost_ranks.has_own_error(recording), lost_ranks.read_info(recording).exit_code is None


def _start(request: Request, folder: str, shares: Sequence[NodeShare], environment: dict[str, str]) -> dict[Any, int]:
    """Start the run on each node. Return the node's number by Ray task."""
    ray = sys.modules["ray"]
    run_on_node = ray.remote(max_retries=0, max_calls=0)(tasks.run_block)
    address = shares[0].node.address
    port = ray.get(shares[0].agent.port.remote())
    sites = ray.get([share.agent.ready.remote() for share in shares])  # so that none waits for another's fork server
    nodes = ray.get([share.agent.as_peer.remote() for share in shares])
    running = {}
    for number, (share, site) in enumerate(zip(shares, sites, strict=True)):
        rendezvous = Rendezvous(
            port=port,
            address=address,
            node=number,
            nodes=len(shares),
            ranks=request.resources.ranks,
            peers=peers_of(number, nodes, address, port),
        )
        node_request = replace(tasks.labelled_with(request, share.node), rendezvous=rendezvous)
        task = run_on_node.options(**share.options).remote([(node_request, folder)], environment, site, share.agent)
        running[task] = number
    return running


def _gather(running: dict[Any, int], into: Path, name: str) -> list[Path]:
    """Return the nodes' recordings in rank order. Once one fails the others are ended, and theirs may be missing."""
    ray = sys.modules["ray"]
    recordings = {}
    deadline: float | None = None
    try:
        while running:
            timeout = None if deadline is None else max(0, deadline - time.monotonic())
            ended, _ = ray.wait(list(running), timeout=timeout)
            if not ended:
                break
            number = running.pop(ended[0])
            with tarfile.open(fileobj=io.BytesIO(ray.get(ended[0]))) as archive:
                archive.extractall(into / str(number), filter="data")
            recordings[number] = into / str(number) / name
            if _status(recordings[number]) != Status.FINISHED and deadline is None:
                deadline = time.monotonic() + _GRACE_SECONDS
    finally:
        for task in running:
            ray.cancel(task, force=True)
    return [recordings[number] for number in sorted(recordings)]


def peers_of(number: int, nodes: Sequence[Peer], master_address: str, port: int) -> tuple[Peer, ...]:
    """Return where the ranks on node `number` may reach the other ranks and the rendezvous."""
    own_addresses = nodes[number].addresses
    peers = []
    for other in (*nodes[:number], *nodes[number + 1 :]):
        if other.addresses == own_addresses:  # two nodes on one machine
            peers.append(other)
        else:
            # An address that both machines have, such as loopback, does not lead to the other.
            distinct = tuple(address for address in other.addresses if address not in own_addresses)
            peers.append(replace(other, addresses=distinct))
    # The others may know the first node by an address that a router translates.
    rendezvous = Peer(addresses=(master_address,), first_port=port, last_port=port, taken_ports=())
    return (*peers, rendezvous)
