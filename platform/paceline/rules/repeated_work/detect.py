"""Detect a value that is computed again: in every step, for a sample in every epoch, or in the backward pass."""

from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.analysis.kinds import Kind
from paceline.core.change import Experiment
from paceline.core.units import ms
from paceline.core.values import Location
from paceline.probe.frameworks import FrameworkPart
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.rules.cause import Cause
from paceline.rules.hypothesis import Hypothesis, Intervention
from paceline.rules.slow_conversion.detect import reads_a_frame
from paceline.rules.statements import blame_hotspot
from paceline.rules.wording import cost_of

# A loader is restarted for each batch if all three hold.
_MIN_PASSES = 10
_MIN_PASSES_PER_STEP = 0.5
_MIN_BATCHES_PER_BATCH_USED = 4  # or the loader is simply short

_MIN_RECOMPUTING_SHARE = 0.05  # less is a fair price for the memory saved
_TESTED_EPOCHS = 4  # kept samples gain nothing in the first
_MAX_CONSTANT_HOTSPOTS = 2  # each is a guess that costs an experiment
_HELPER_DEPTH = 2  # a longer path of calls is inside a helper that the model calls
_QUOTED_CHARACTERS = 60


class RepeatedWork(Cause):
    """Reports restarted loaders and checkpointing. For other hotspots it only guesses, and an experiment decides."""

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
        hypotheses = _restarted_loader(evidence) + _checkpointing(evidence)
        for hotspot in [*evidence.hotspots, *_hotspots_without_gradient(evidence)]:
            if hotspot.top.loading:
                hypotheses += _same_samples(evidence, hotspot)
            elif hotspot.top.kind not in (Kind.UPKEEP, Kind.WAITING) and hotspot.top.path:
                hypotheses.append(_same_value(evidence, hotspot))
        last_by_statement = {hypothesis.key: hypothesis for hypothesis in hypotheses}
        return list(last_by_statement.values())


def _restarted_loader(evidence: Evidence) -> list[Hypothesis]:
    loaders = evidence.events(TrainingLoader)
    loading = Hotspot(tuple(row for row in evidence.steady_rows if row.loading))
    if not loaders or loading.share < evidence.policy.worth_testing:
        return []
    loader = max(loaders, key=lambda loader: loader.passes)
    if loader.passes < max(_MIN_PASSES, _MIN_PASSES_PER_STEP * loader.step):
        return []
    if (loader.batches or 0) < _MIN_BATCHES_PER_BATCH_USED * loader.step / loader.passes:
        return []
    summary = (
        f"A new pass over the DataLoader is begun for each batch, {loader.passes:,} times "
        f"in {min(loader.step, evidence.verdict.steps):,} steps, though one pass has {loader.batches:,} batches. "
        f"Loading takes {ms(loading.ms)} a step, {loading.share:.0%} of the time."
    )
    fix = "Call iter(loader) once, keep the iterator and take next() from it; begin another when it runs out."
    intervention = Intervention({"keep_iterators": True}, "With the iterator kept", other_data=True)
    return [replace(blame_hotspot(loading, summary, fix, intervention), where=loader.asked_at, key="iterator")]


def _checkpointing(evidence: Evidence) -> list[Hypothesis]:
    rows = [row for row in evidence.steady_rows if row.via and row.via.part == FrameworkPart.RECOMPUTING]
    recomputing = Hotspot(tuple(rows))
    if recomputing.share < _MIN_RECOMPUTING_SHARE:
        return []
    summary = (
        f"Gradient checkpointing runs the forward pass again inside the backward pass: {ms(recomputing.ms)} a step, "
        f"{recomputing.share:.0%} of the time."
    )
    fix = "Turn gradient checkpointing off if the activations fit in memory."
    intervention = Intervention({"keep_activations": True}, "Without it")
    return [replace(blame_hotspot(recomputing, summary, fix, intervention), key="checkpointing")]


def _same_samples(evidence: Evidence, hotspot: Hotspot) -> list[Hypothesis]:
    """Guess that a dataset makes the same samples in every epoch. Only a second epoch can show that."""
    loader = evidence.loader
    where = next((where for where in hotspot.top.path if where.function == "__getitem__"), None)
    if where is None or loader is None or loader.passes <= 1 or reads_a_frame(hotspot.top):
        return []
    summary = f"{cost_of(hotspot)} Each sample is prepared again in every epoch, with the same result."
    fix = "Prepare the samples once: in __init__, or in a dict that __getitem__ fills and looks in."

    interventions = []
    # Keeping whole samples would save a costlier statement's time too, and credit it to this one.
    if not any(other.top.loading and other.share > hotspot.share for other in evidence.hotspots):
        keep_samples = evidence.edit(Experiment.MEMOIZE_CALLS, where)
        interventions.append(Intervention({}, "With each sample kept", fix, edits=(keep_samples,)))
    value_fix = "Keep this statement's result for each sample, in a dict or on disk; what is random can stay after it."
    keep_value = evidence.edit(Experiment.MEMOIZE, where)
    interventions.append(Intervention({}, "With its value kept", value_fix, edits=(keep_value,)))

    steps = evidence.verdict.steps
    if loader.batches:
        steps = min(steps, _TESTED_EPOCHS * loader.batches)
    return [replace(blame_hotspot(hotspot, summary, fix, *interventions), speculative=True, wall_steps=steps)]


def _same_value(evidence: Evidence, hotspot: Hotspot) -> Hypothesis:
    """Guess that the costly statement, or one of the two outermost calls that lead to it, always gives one value."""
    path = hotspot.top.path
    interventions = []
    for where in dict.fromkeys([*path[:2], *path[-1:]]):
        fix = (
            f"Compute {where} ({where.text[:_QUOTED_CHARACTERS]}) once, before the loop; or cache it by its arguments."
        )
        edit = evidence.edit(Experiment.MEMOIZE, where)
        interventions.append(Intervention({}, f"With the value of {where} kept", fix, edits=(edit,)))
    summary = f"{cost_of(hotspot)} It gives the same value again and again."
    return replace(blame_hotspot(hotspot, summary, "Compute it once.", *interventions), speculative=True)


def _hotspots_without_gradient(evidence: Evidence) -> list[Hotspot]:
    """Find costly arithmetic that no gradient passes through. It may be a constant, such as a mask or a table."""
    rows = evidence.steady_rows
    statements = []
    for where in dict.fromkeys(row.where for row in rows if set(row.passes) == {"forward"} and not row.via):
        work = evidence.work_at(where)
        if work and not any(call.nodes for call in work):
            statements.append(Hotspot(tuple(row for row in rows if row.where == where)))

    # The statements of one helper count together.
    hotspots = []
    for helper in dict.fromkeys(_helper_of(statement.top.path) for statement in statements):
        inside = [statement for statement in statements if statement.top.path[: len(helper)] == helper]
        hotspot = Hotspot(tuple(row for statement in inside for row in statement.rows))
        if hotspot.share >= evidence.policy.locating_share:
            hotspots.append(hotspot)
    return hotspots[:_MAX_CONSTANT_HOTSPOTS]


def _helper_of(path: tuple[Location, ...]) -> tuple[Location, ...]:
    """Return the calls that lead to the function in which a statement stands."""
    return path[:-1] if len(path) > _HELPER_DEPTH else path[:1]
