"""The same value computed again: in every step, for a sample in every epoch, or in the backward pass."""

from collections.abc import Iterable
from dataclasses import replace

from paceline import rewriting
from paceline.analysis.costly import Costly
from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.causes import Cause, Remedy, Suspicion, cost_of, on_statements
from paceline.causes.slow_conversion import reads_a_frame
from paceline.core.change import Experiment
from paceline.core.units import ms
from paceline.probe.frameworks import Part
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.rewriting import Patch


def _iterator(evidence: Evidence) -> list[Suspicion]:
    loaders, steps = evidence.events(TrainingLoader), evidence.verdict.steps
    loading = Costly(tuple(row for row in evidence.steady_rows if row.loading))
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
    remedy = Remedy({"keep_iterators": True}, "With the iterator kept", other_data=True)
    return [replace(on_statements(loading, summary, fix, remedy), where=loader.asked_at, key="iterator")]


def _checkpointing(evidence: Evidence) -> list[Suspicion]:
    again = Costly(tuple(row for row in evidence.steady_rows if row.via and row.via.part == Part.RECOMPUTING))
    if again.share < 0.05:
        return []
    summary = (
        f"Gradient checkpointing runs the forward pass again inside the backward pass: {ms(again.ms)} a step, "
        f"{again.share:.0%} of the time."
    )
    fix = "Turn gradient checkpointing off if the activations fit in memory."
    remedy = Remedy({"keep_activations": True}, "Without it")
    return [replace(on_statements(again, summary, fix, remedy), key="checkpointing")]


def _samples(evidence: Evidence, costly: Costly) -> list[Suspicion]:
    """Only a later epoch can show it."""
    loaders = evidence.events(TrainingLoader)
    inside = [where for where in costly.top.path if where.function == "__getitem__"]
    if not inside or not loaders or loaders[-1].passes < 2 or reads_a_frame(costly.top):
        return []
    summary = f"{cost_of(costly)} Each sample is prepared again in every epoch, with the same result."
    fix = "Prepare the samples once: in __init__, or in a dict that __getitem__ fills and looks in."
    own = "Keep this statement's result for each sample, in a dict or on disk; what is random can stay after it."
    tries = [(Experiment.KEEP_CALLS, "each sample", fix), (Experiment.KEEP, "its value", own)]
    if any(one.top.loading and one.share > costly.share for one in evidence.costly):
        del tries[0]  # that would save the costlier statement's time too, and credit it to this one
    remedies = [
        Remedy({}, f"With {what} kept", cure, edits=(evidence.edit(how, inside[0]),)) for how, what, cure in tries
    ]
    steps = min(evidence.verdict.steps, 4 * (loaders[-1].batches or evidence.verdict.steps))
    return [replace(on_statements(costly, summary, fix, *remedies), speculative=True, wall_steps=steps)]


def _values(evidence: Evidence, costly: Costly) -> list[Suspicion]:
    path = costly.top.path
    remedies = [
        Remedy(
            {},
            f"With the value of {where} kept",
            f"Compute {where} ({where.text[:60]}) once, before the loop; or cache it by its arguments.",
            edits=(evidence.edit(Experiment.KEEP, where),),
        )
        for where in dict.fromkeys([*path[:2], *path[-1:]])
    ]
    summary = f"{cost_of(costly)} It gives the same value again and again."
    return [replace(on_statements(costly, summary, "Compute it once.", *remedies), speculative=True)]


def _without_gradient(evidence: Evidence) -> list[Costly]:
    """Arithmetic that no gradient passes through may be a constant, such as a mask or a table."""
    lines = {row.where: None for row in evidence.steady_rows if set(row.passes) == {"forward"} and not row.via}
    found = [Costly(tuple(row for row in evidence.steady_rows if row.where == where)) for where in lines]
    constant = [one for one in found if (work := evidence.work_at(one.top.where)) and not any(w.nodes for w in work)]
    # Statements of one helper count together.
    helpers = {one.top.path[:1] if len(one.top.path) < 3 else one.top.path[:-1] for one in constant}
    groups = [[row for one in constant for row in one.rows if one.top.path[: len(start)] == start] for start in helpers]
    return [one for one in map(Costly, map(tuple, groups)) if one.share >= evidence.policy.locating_share][:2]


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

    def patches(self, suspicion: Suspicion, project: "rewriting.Project") -> Iterable[Patch]:
        yield from super().patches(suspicion, project)
        if suspicion.speculative and suspicion.costly is not None:
            path = suspicion.costly.top.path
            for where in [one for one in path if one.function == "__getitem__"][:1]:
                yield from rewriting.caching.keep_samples(project, where)
            yield from rewriting.caching.compute_once(project, path)
            yield from rewriting.lookups.by_hash(project, suspicion.costly.top.where)

    def suspect(self, evidence: Evidence) -> list[Suspicion]:
        found = [*_iterator(evidence), *_checkpointing(evidence)]
        for costly in [*evidence.costly, *_without_gradient(evidence)]:
            if costly.top.loading:
                found += _samples(evidence, costly)
            elif costly.top.kind not in (Kind.UPKEEP, Kind.WAITING) and costly.top.path:
                found += _values(evidence, costly)
        return list({one.key: one for one in found}.values())
