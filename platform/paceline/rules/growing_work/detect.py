"""A line whose time per step rises. It catches any decay or cliff that no other cause explains."""

import re

from paceline.analysis import gil
from paceline.analysis.evidence import Evidence
from paceline.analysis.kinds import Kind
from paceline.probe.instruments.conversions import Warned
from paceline.rules.cause import Cause, Hypothesis, context_of, thinning

_FIX = "Make this line's work independent of how long the run has been going: "
_USUAL_ADVICE = "bound or reset whatever it goes through."
_SAME_WORK = (
    "Unless the optimizer is given more weights, its work stays the same, so look at its numbers: "
    "a CPU is slow on a state that has decayed to nearly zero."
)
_ADVICE = (
    (("cat(", "concat", "stack(", "np.append", "vstack"), "append to a list, and join it once at the end."),
    ((" in ",), "test membership in a set, not a list."),
    (
        ("sum(", "mean(", "median(", "max(", "min(", "sorted(", ".sort("),
        "keep a running value, or use only the latest entries.",
    ),
    (("dump", "save", "to_csv", "write"), "append the new entries to the file, not all of them again."),
)


def _kernels_grow(evidence: Evidence) -> bool:
    """Whether most of a slow step's extra time is time in which a GPU works."""
    verdict, steps = evidence.verdict, evidence.recording.steps
    if "gpu_busy" not in steps:
        return False
    busy_ms = 1000 * (steps["gpu_busy"][verdict.slow].mean() - steps["gpu_busy"][verdict.fast].mean())
    return bool(busy_ms > sum(verdict.phase_growth_ms.values()) / 2)


class GrowingWork(Cause):
    title = "a line whose time grows"
    within = ("costly_line", "straggler")
    general = True

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        if evidence.trend is not None:
            line = evidence.trending_line()
            summary = "One line's share of the step is growing." if line else "Steps are slowly getting slower."
            where = line.where if line else None
            return [Hypothesis(summary, _FIX + _USUAL_ADVICE, where, grows=True)]
        if not evidence.worsens or evidence.verdict.more_work:
            return []
        found, holder = [], gil.holder_in(evidence)
        for entry in evidence.culprits(evidence.changed_lines):
            if holder and holder.stretches(entry):
                continue
            code = re.sub(r"\bfor\b.*?\bin\b", "", entry.where.text)
            advice = next((words for marks, words in _ADVICE if any(mark in code for mark in marks)), _USUAL_ADVICE)
            fix, kept = _FIX + advice, evidence.growing_container()
            if kept and kept.type == "deque" and f"{str(kept.name).rpartition('.')[2]}[" in code:
                fix = f"Make `{kept.name}` a list or an array: a deque is walked from one end to reach an index."
            summary = (
                f"This line's time grows from {entry.fast_ms:.2f} to {entry.slow_ms:.2f} ms a step"
                f"{context_of(entry)}: {min(entry.share, 1):.0%} of a slow step."
            )
            if entry.phase == "backward" and not entry.callers:
                summary += " That time is spent in the backward pass, on what this line has left there."
                summary += "".join(
                    f' Torch warns: "{one.text}"' for one in evidence.events(Warned) if "autograd" in one.text
                )
                fix = "Run it under torch.no_grad() or on .detach(), unless it is meant to be differentiated."
            if entry.phase == "optimizer" and not entry.callers and not entry.on_device:
                fix = _SAME_WORK
            chore = [row for row in evidence.account.rows if row.where == entry.where and row.kind == Kind.UPKEEP]
            interventions = (
                thinning(evidence, chore[0], f"Run it less often. Not tested: {advice}")[:1]
                if chore and chore[0].purpose and chore[0].purpose.plain
                else ()
            )
            found.append(
                Hypothesis(
                    summary,
                    fix,
                    entry.where,
                    interventions,
                    key=str(entry.where),
                    share=entry.share,
                    lines=frozenset([entry.where]),
                )
            )
        summary = f"Steps get {evidence.verdict.slowdown:.1f}x slower, but no one line stands out from the rest."
        fix = "Look at what all lines share: clocks, temperature and memory are in the run's hardware metrics."
        growth = evidence.verdict.phase_growth_ms
        phase = max(growth, key=growth.__getitem__)
        if _kernels_grow(evidence) and not evidence.owners.work:
            summary = (
                f"Steps get {evidence.verdict.slowdown:.1f}x slower, as the GPU's work in the {phase} phase grows."
            )
            fix = "Find the statement that launches it: `paceline diagnose` times the kernels of each."
            return found or [Hypothesis(summary, fix, share=evidence.slow_excess)]
        if phase == "backward" and not evidence.owners.work:
            summary = f"Steps get {evidence.verdict.slowdown:.1f}x slower, mostly in the backward pass."
            fix = "Find the statement that adds to it: `paceline diagnose` times each node of the graph."
        return found or [Hypothesis(summary, fix)]
