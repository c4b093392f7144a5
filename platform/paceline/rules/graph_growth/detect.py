"""A tensor that is carried from step to step with its history, so each backward pass is longer."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.instruments.graph import Graph, GraphSize
from paceline.rules.cause import Cause, Hypothesis, Intervention

_GROWTH_NODES = 50


class GraphGrowth(Cause):
    title = "a growing autograd graph"
    instrument = Graph
    spreads_as = Kind.MODEL
    within = ("growing_work", "memory_pressure")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        nodes = [reading.nodes for reading in evidence.events(GraphSize)]
        if len(nodes) < 2 or max(nodes) < max(2 * nodes[0], nodes[0] + _GROWTH_NODES):
            return []
        carrier = next((reading for reading in evidence.events(GraphSize) if reading.site), None)
        if carrier is None and (evidence.verdict.more_work or not evidence.worsens):
            return []  # longer sequences or episodes, or a deeper second model
        summary = f"The autograd graph behind the loss grows: {nodes[0]:,} -> {max(nodes):,} nodes."
        fix = "Call .detach() on the tensor that is kept from one step to the next."
        if carrier is not None:
            summary += f" `{carrier.name}` carries it from step to step."
            fix = f"Use {carrier.name}.detach() where it passes to the next step."
        fix += " That changes the gradients: they stop at the start of the step."
        # `run` does not look at a function's variables, so its finding no carrier says nothing.
        where = carrier.site if carrier else None if evidence.recording.is_real else evidence.top_line()
        grown = evidence.verdict.phase_growth_ms.get("backward", 0) / (evidence.verdict.slow_ms or 1)
        intervention = Intervention({"cut_graph": True}, "With the graph cut", decisive=False)
        return [
            Hypothesis(
                summary, fix, where, (intervention,), share=grown if evidence.worsens and carrier else None, grows=True
            )
        ]
