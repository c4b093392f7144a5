"""Hypotheses and experiments that fit any costly statement, for the rules that go by the account."""

from paceline.analysis.account import Row
from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.core.change import Edit, Experiment
from paceline.probe.experiments import ONCE_IN
from paceline.rules.hypothesis import Hypothesis, Intervention


def blame_hotspot(hotspot: Hotspot, summary: str, fix: str, *interventions: Intervention) -> Hypothesis:
    """Make the hypothesis that these statements cost more than they need to, from the first step to the last."""
    where = hotspot.top.where
    return Hypothesis(
        summary,
        fix,
        where,
        interventions,
        key=str(where),
        share=hotspot.share,
        constant=True,
        lines=hotspot.lines,
        wall_steps=0,
        hotspot=hotspot,
    )


def run_less_often(evidence: Evidence, row: Row, fix: str | None = None) -> tuple[Intervention, ...]:
    """Return tests that throttle a row's work: first the whole call in the training loop, then the statement alone."""
    if row.via is not None:
        edits = [Edit(Experiment.THROTTLE, row.via.module, function=row.via.function)]
    else:
        outermost_and_innermost = dict.fromkeys([*row.path[:1], *row.path[-1:]])
        edits = [evidence.edit(Experiment.THROTTLE, where) for where in outermost_and_innermost]
    return tuple(
        Intervention({}, f"With the work at {edit.place} done once in {ONCE_IN} times", fix, edits=(edit,))
        for edit in edits
    )
