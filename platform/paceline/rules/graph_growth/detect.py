"""Detect a tensor that is carried from step to step with its history."""

from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.instruments.graph import Graph, GraphSize
from paceline.rules.cause import Cause
from paceline.rules.hypothesis import Hypothesis, Intervention

_MIN_GROWTH_NODES = 50  # a small graph can double by taking another branch


class GraphGrowth(Cause):
    """Reports an autograd graph that has doubled, at the line that carries it across steps."""

    title = "a growing autograd graph"
    instrument = Graph
    spreads_as = Kind.MODEL
    within = ("growing_work", "memory_pressure")

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        readings, verdict = evidence.events(GraphSize), evidence.verdict
        if not readings:
            return []
        first, most = readings[0].nodes, max(reading.nodes for reading in readings)
        if most < max(2 * first, first + _MIN_GROWTH_NODES):
            return []
        carrier = next((reading for reading in readings if reading.site), None)
        if carrier is None and (verdict.more_work or not evidence.worsens):
            return []  # longer sequences or episodes, or a deeper second model

        summary = f"The autograd graph behind the loss grows: {first:,} -> {most:,} nodes."
        fix = "Call .detach() on the tensor that is kept from one step to the next."
        where, share = None, None
        if carrier is not None:
            summary += f" `{carrier.name}` carries it from step to step."
            fix = f"Use {carrier.name}.detach() where it passes to the next step."
            where = carrier.site
            if evidence.worsens:
                share = verdict.phase_growth_ms.get("backward", 0) / (verdict.slow_ms or 1)
        elif not evidence.recording.is_real:
            # `run` does not look at a function's variables, so its finding no carrier says nothing.
            where = evidence.top_line()
        fix += " That changes the gradients: they stop at the start of the step."
        intervention = Intervention({"cut_graph": True}, "With the graph cut", decisive=False)
        return [Hypothesis(summary, fix, where, (intervention,), share=share, grows=True)]
