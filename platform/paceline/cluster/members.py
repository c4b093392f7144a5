"""The nodes of a joined cluster that can run the workload, each with its agent; and the wait for those to come."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from paceline.cluster import autoscaling, needs, nodes, shipping, tasks
from paceline.cluster.nodes import Node
from paceline.cluster.runner.request import Resources
from paceline.core.errors import PacelineError, UsageError
from paceline.core.workload.program import Program

_SURVEY_SECONDS, _STARTING_SECONDS, _GROWING_SECONDS = 180, 600, 1200


def last_line(error: Exception) -> str:
    return (str(getattr(error, "cause", None) or error).strip().splitlines() or [type(error).__name__])[-1][:200]


def pinned_to(ray: Any, node: Node) -> Any:
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)


class Members:
    def __init__(
        self, ray: Any, programs: Sequence[Program], environment: dict[str, str], say: Callable[[str], None]
    ) -> None:
        self._ray, self._program, self._environment, self._say = ray, programs[0], environment, say
        self._parcel = ray.put(shipping.pack(programs))
        self._agents: dict[str, Any] = {}
        self._surveyed: set[str] = set()
        self.nodes: list[Node] = []
        self.notices: list[str] = []
        self.growth = autoscaling.Growth()
        self.waited_seconds = 0.0

    def gather(self) -> None:
        on_head = self._ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(autoscaling.read_growth)
        try:
            self.growth = self._ray.get(on_head.remote(), timeout=60)
        except self._ray.exceptions.RayError:  # it is then taken to be of a fixed size
            self.growth = autoscaling.Growth()

        def workers() -> int:
            return sum(one["Alive"] for one in self._ray.nodes()) - 1

        if workers() < (wanted := self.growth.starting):
            self._say(f"Waiting for the cluster's workers to start: {workers()} of {wanted} are up.")
            if not self._wait(lambda: workers() >= wanted, _STARTING_SECONDS):
                self.notices.append(f"Only {workers()} of the cluster's {wanted} workers came up.")
        self._survey()
        if not self.nodes and self.notices and self._surveyed:
            raise UsageError(" ".join([*self.notices, "No node is left. Files have to be there at the same path."]))
        if not (self.nodes or self.growth.nodes):
            raise PacelineError("No node of the Ray cluster has a CPU to offer. Start a worker, then try again.")

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        started = time.monotonic()
        while not (met := condition()) and time.monotonic() < started + seconds:
            time.sleep(1)
        self.waited_seconds += time.monotonic() - started
        return met

    def provide(self, need: Resources) -> None:
        """Have the autoscaler add what is lacking. A placement group that cannot be placed is what tells it to."""
        if not needs.is_met(need, self.nodes):
            self._survey()
        if needs.is_met(need, self.nodes):
            return
        if not needs.is_met(need, self.growth.nodes):
            grows = len(self.growth.nodes) > len(self.nodes)
            raise needs.refusal(need, self.growth.nodes if grows else self.nodes, grows=grows)
        self._say(f"Waiting for the autoscaler to provide {needs.described(need)}. The budget does not run meanwhile.")
        bundle = {"CPU": 1, **({"GPU": need.gpus} if need.gpus else {})}
        group = self._ray.util.placement_group([bundle] * need.nodes, "STRICT_SPREAD")
        try:
            self._wait(lambda: needs.is_met(need, nodes.from_ray(self._ray.nodes())), _GROWING_SECONDS)
        finally:
            self._ray.util.remove_placement_group(group)
        self._survey()
        if not needs.is_met(need, self.nodes):
            said = [f"The autoscaler did not provide {needs.described(need)} that can run it.", *self.notices]
            raise PacelineError(" ".join([*said, "`ray status` says why; `paceline resume` then goes on."]))

    def _survey(self) -> None:
        """Leave out the new nodes that cannot run the workload, and say how the rest differ."""
        new = [one for one in nodes.from_ray(self._ray.nodes()) if one.id not in self._surveyed]
        self._surveyed.update(one.id for one in new)
        ours = tasks.versions_of(self._program.python) if new else {}
        for node, answer in [(node, self.agent_on(node).survey.remote()) for node in new]:
            try:
                survey = self._ray.get(answer, timeout=_SURVEY_SECONDS)
                why_not, theirs = survey.objection, survey.versions if survey.versions["torch"] else ours
            except self._ray.exceptions.RayError as error:
                why_not, theirs = f"Paceline did not start there: {last_line(error)}", ours
            if why_not is None:
                self.notices += [f"Node {node.name}: {survey.sandbox}"] if survey.sandbox else []
                self.nodes.append(replace(node, cards=survey.cards, backend=survey.backend))
            else:
                self.notices.append(f"Node {node.name} is left out: {why_not}.")
            if unlike := [
                f"{key} {theirs[key]}, not {ours[key]}" for key in ours if ours[key] not in (None, theirs[key])
            ]:
                self.notices.append(f"Node {node.name} has {' and '.join(unlike)}.")

    def agent_on(self, node: Node) -> Any:
        if node.id not in self._agents:
            agent = self._ray.remote(num_cpus=0, scheduling_strategy=pinned_to(self._ray, node))(tasks.NodeAgent)
            self._agents[node.id] = agent.remote(self._program, self._parcel, self._environment)
        return self._agents[node.id]

    def forget_agent(self, node: Node) -> None:
        if (agent := self._agents.pop(node.id, None)) is not None:
            self._ray.kill(agent)

    def dismiss(self) -> None:
        if self._agents:
            closing = [agent.close.remote() for agent in self._agents.values()]
            self._ray.wait(closing, num_returns=len(closing), timeout=5)
            for agent in self._agents.values():
                self._ray.kill(agent)
