"""Turn a placed block into a Ray task, and bring its recordings back."""

import io
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from paceline.cluster import multi_node, tasks
from paceline.cluster.contention import Contention
from paceline.cluster.executor import Block
from paceline.cluster.members import Members
from paceline.cluster.placement import Placement
from paceline.cluster.ray_support import bundle, pinned_to, valid_cpus
from paceline.cluster.runner.fork_server import ForkServer
from paceline.cluster.runner.untimed import fail_if_untimed

_CPU_STEPS = 1000  # a slot's share is rounded down to thousandths, so that the shares never exceed the node


class Submitter:
    """Submits blocks to a joined cluster through its `Members`, or to a private Ray with its `ForkServer`."""

    def __init__(
        self, ray: Any, host: Members | ForkServer, environment: dict[str, str], contention: Contention
    ) -> None:
        self._ray = ray
        self._host = host
        self._environment = environment
        self._contention = contention
        remote = ray.remote(max_retries=0, max_calls=0)  # a lost run is not tried again behind the study's back
        self._run_block = remote(tasks.run_block)
        self._run_in_slot = remote(tasks.run_in_slot)
        self._run_multi_node = remote(multi_node.run_block)

    def submit(self, placement: Placement) -> tuple[Any, Placement]:
        """Return the task, and the placement with the placement group that it may have been given."""
        if isinstance(self._host, Members) and len(placement.nodes) > 1:
            return self._submit_multi_node(placement, self._host)
        return self._submit_single_node(placement), placement

    def _gpus_for(self, placement: Placement) -> int:
        node = placement.nodes[0]
        default = self._contention.usable_gpus(node) if placement.slot.is_whole_node else min(1, node.gpus)
        requested = [request.resources.gpus for request, _ in placement.block]
        return max(default if gpus is None else gpus for gpus in requested)

    def _submit_single_node(self, placement: Placement) -> Any:
        node, slot = placement.nodes[0], placement.slot
        if isinstance(self._host, Members):
            agent = self._host.agent_on(node)
            site = agent.ready.remote()
        else:
            agent = None
            site = tasks.NodeSite(self._host.ready())
        runs = [(tasks.labelled_with(request, node), folder) for request, folder in placement.block]
        cpus = int(_CPU_STEPS * self._contention.usable_cpus(node) / slot.total) / _CPU_STEPS
        options = {
            "num_cpus": valid_cpus(cpus),
            "num_gpus": self._gpus_for(placement),
            "scheduling_strategy": pinned_to(self._ray, node),
        }
        if slot.is_whole_node:
            return self._run_block.options(**options).remote(runs, self._environment, site, agent)
        return self._run_in_slot.options(**options).remote(runs, slot, self._environment, site, agent)

    def _submit_multi_node(self, placement: Placement, members: Members) -> tuple[Any, Placement]:
        """Reserve all the nodes together or not at all, so that two studies cannot each hold half."""
        cpus = [valid_cpus(self._contention.usable_cpus(node)) for node in placement.nodes]
        gpus = self._gpus_for(placement)
        group = self._ray.util.placement_group(
            [bundle(count, gpus) for count in cpus],
            "STRICT_SPREAD",
            bundle_label_selector=[{"ray.io/node-id": node.id} for node in placement.nodes],
        )
        shares = []
        for number, node in enumerate(placement.nodes):
            strategy = self._ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group, number)
            options = {"num_cpus": cpus[number], "num_gpus": gpus, "scheduling_strategy": strategy}
            shares.append(multi_node.NodeShare(node, members.agent_on(node), options))
        leader = self._run_multi_node.options(num_cpus=0, scheduling_strategy=pinned_to(self._ray, placement.nodes[0]))
        return leader.remote(placement.block, shares, self._environment), replace(placement, group=group)


def unpack_recordings(packed: bytes, block: Block) -> None:
    """Put the recordings from a worker's archive into their folders. Each appears whole or not at all."""
    folders = [Path(folder) for _, folder in block]
    with (
        tarfile.open(fileobj=io.BytesIO(packed)) as archive,
        tempfile.TemporaryDirectory(dir=folders[0].parent) as staging,
    ):
        archive.extractall(staging, filter="data")
        for folder in folders:
            unpacked = Path(staging, folder.name)
            fail_if_untimed(unpacked)
            unpacked.rename(folder)
