"""The same value computed again: in every step, for a sample in every epoch, or in the backward pass."""

from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.analysis.kinds import Kind
from paceline.core.change import Experiment
from paceline.core.units import ms
from paceline.probe.frameworks import FrameworkPart
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.rules.cause import Cause, Hypothesis, Intervention, cost_of, on_statements
from paceline.rules.slow_conversion.detect import reads_a_frame


def _iterator(evidence: Evidence) -> list[Hypothesis]:
    loaders, steps = evidence.events(TrainingLoader), evidence.verdict.steps
    loading = Hotspot(tuple(row for row in evidence.steady_rows if row.loading))
    if not loaders or loading.share < evidence.policy.worth_testing:
        return []
    loader = max(loaders, key=lambda one: one.passes)
    if loader.passes < max(10, 0.5 * loader.step) or (loader.batches or 0) < 4 * loader.step / loader.passes:
        return []
    summary = (
        f"A new pass over the DataLoader is begun for each batch, {loader.passes:,} times "
        f"in {min(loader.step, steps):,} steps, "
        f"though one pass has {loader.batches:,} batches. "
        f"Loading takes {ms(loading.ms)} a step, {loading.share:.0%} of the time."
    )
    fix = "Call iter(loader) once, keep the iterator and take next() from it; begin another when it runs out."
    intervention = Intervention({"keep_iterators": True}, "With the iterator kept", other_data=True)
    return [replace(on_statements(loading, summary, fix, intervention), where=loader.asked_at, key="iterator")]


def _checkpointing(evidence: Evidence) -> list[Hypothesis]:
    again = Hotspot(tuple(row for row in evidence.steady_rows if row.via and row.via.part == FrameworkPart.RECOMPUTING))
    if again.share < 0.05:
        return []
    summary = (
        f"Gradient checkpointing runs the forward pass again inside the backward pass: {ms(again.ms)} a step, "
        f"{again.share:.0%} of the time."
    )
    fix = "Turn gradient checkpointing off if the activations fit in memory."
    intervention = Intervention({"keep_activations": True}, "Without it")
    return [replace(on_statements(again, summary, fix, intervention), key="checkpointing")]


def _samples(evidence: Evidence, hotspot: Hotspot) -> list[Hypothesis]:
    """Only a later epoch can show it."""
    loaders = evidence.events(TrainingLoader)
    inside = [where for where in hotspot.top.path if where.function == "__getitem__"]
    if not inside or not loaders or loaders[-1].passes < 2 or reads_a_frame(hotspot.top):
        return []
    summary = f"{cost_of(hotspot)} Each sample is prepared again in every epoch, with the same result."
    fix = "Prepare the samples once: in __init__, or in a dict that __getitem__ fills and looks in."
    own = "Keep this statement's result for each sample, in a dict or on disk; what is random can stay after it."
    tries = [(Experiment.KEEP_CALLS, "each sample", fix), (Experiment.KEEP, "its value", own)]
    if any(one.top.loading and one.share > hotspot.share for one in evidence.hotspots):
        del tries[0]  # that would save the costlier statement's time too, and credit it to this one
    interventions = [
        Intervention({}, f"With {what} kept", cure, edits=(evidence.edit(how, inside[0]),)) for how, what, cure in tries
    ]
    steps = min(evidence.verdict.steps, 4 * (loaders[-1].batches or evidence.verdict.steps))
    return [replace(on_statements(hotspot, summary, fix, *interventions), speculative=True, wall_steps=steps)]


def _values(evidence: Evidence, hotspot: Hotspot) -> list[Hypothesis]:
    path = hotspot.top.path
    interventions = [
        Intervention(
            {},
            f"With the value of {where} kept",
            f"Compute {where} ({where.text[:60]}) once, before the loop; or cache it by its arguments.",
            edits=(evidence.edit(Experiment.KEEP, where),),
        )
        for where in dict.fromkeys([*path[:2], *path[-1:]])
    ]
    summary = f"{cost_of(hotspot)} It gives the same value again and again."
    return [replace(on_statements(hotspot, summary, "Compute it once.", *interventions), speculative=True)]


def _without_gradient(evidence: Evidence) -> list[Hotspot]:
    """Arithmetic that no gradient passes through may be a constant, such as a mask or a table."""
    lines = {row.where: None for row in evidence.steady_rows if set(row.passes) == {"forward"} and not row.via}
    found = [Hotspot(tuple(row for row in evidence.steady_rows if row.where == where)) for where in lines]
    constant = [one for one in found if (work := evidence.work_at(one.top.where)) and not any(w.nodes for w in work)]
    # Statements of one helper count together.
    helpers = {one.top.path[:1] if len(one.top.path) < 3 else one.top.path[:-1] for one in constant}
    groups = [[row for one in constant for row in one.rows if one.top.path[: len(start)] == start] for start in helpers]
    return [one for one in map(Hotspot, map(tuple, groups)) if one.share >= evidence.policy.locating_share][:2]


class RepeatedWork(Cause):
    title = "repeated work"
    within = (
        "straggler",
        "costly_line",
        "side_work",
        "tiny_operations",
        "slow_conversion",
        "data_loading",
        "worker_restart",
        "blocking_call",
    )
    general = True

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        found = [*_iterator(evidence), *_checkpointing(evidence)]
        for hotspot in [*evidence.hotspots, *_without_gradient(evidence)]:
            if hotspot.top.loading:
                found += _samples(evidence, hotspot)
            elif hotspot.top.kind not in (Kind.UPKEEP, Kind.WAITING) and hotspot.top.path:
                found += _values(evidence, hotspot)
        return list({one.key: one for one in found}.values())
