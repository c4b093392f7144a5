"""What one recording shows: its shape, where the time went, and which lines grew."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from paceline.analysis.profile import LineTime, line_times
from paceline.analysis.shape import Floats, Mask, Pattern, Shape, classify
from paceline.analysis.steal import stolen_seconds
from paceline.core.policy import POLICY
from paceline.probe.stream import PHASES
from paceline.storage.recording.recording import Recording
from paceline.storage.recording.steps import Indices

_WARM_UP_STEPS = 10


@dataclass(frozen=True)
class MoreWork:
    of: str  # a column of the steps
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class Verdict:
    steps: int
    trainings: int
    shape: Shape
    slowdown: float | None
    onset_step: int | None
    lost_share: float | None
    step_ms: float | None  # the median
    mean_ms: float | None
    fast_ms: float | None
    slow_ms: float | None
    rate: float | None  # samples a second, stalls included
    phases: dict[str, float | None]  # shares of the time
    phase_growth_ms: dict[str, float]
    more_work: MoreWork | None  # why the slow steps are slow, if they simply do more
    overlapped_steps: int
    stolen_share: float  # of the time, by a virtual machine's host
    steal_discounted: bool
    # By step: the time that is judged, and which steps count as what.
    numbers: Indices
    seconds: Floats
    judged: Mask
    slow: Mask
    fast: Mask
    stalls: Mask

    @property
    def worsens(self) -> bool:
        return self.shape.worsens

    @property
    def changes(self) -> bool:
        return self.shape.changes


def judged_steps(steps: pd.DataFrame) -> Mask:
    """All but warm-up, the first step of each training, and steps that Paceline itself disturbed."""
    judged: Mask = ~steps["first"].to_numpy()
    judged[: min(_WARM_UP_STEPS, len(steps) // 10)] = False
    if judged.sum() < len(steps) / 4:  # trainings of a step each
        judged = np.arange(len(steps)) >= min(1, len(steps) - 1)
    clear = judged & ~steps["overlapped"].to_numpy() & ~steps["altered"].to_numpy()
    return clear if clear.any() else judged


def after_warm_up(steps: pd.DataFrame) -> Mask:
    """The steps that a rate covers. The first of a later training holds all the time since the one before."""
    timed: Mask = np.arange(len(steps)) >= max(1, min(_WARM_UP_STEPS, len(steps) // 10))
    clear = timed & ~steps["altered"].to_numpy()
    return clear if clear.any() else timed


def phase_seconds(recording: Recording) -> tuple[Floats, Floats]:
    """The phases that are judged, and the seconds of each step that the host stole.

    Occasional evaluation is work, not a stall; passing steal is the machine's noise.
    """
    steps = recording.steps
    phases: Floats = np.nan_to_num(np.array([steps[phase].to_numpy() for phase in PHASES]).T, copy=False)
    if len(steps) and recording.evaluates_occasionally:
        phases[:, PHASES.index("evaluation")] = 0
    stolen = stolen_seconds(steps, phases, recording.hardware)
    if 0 < stolen.sum() < POLICY.lasting_steal_seconds:
        # From the phases that stand above their usual time.
        above = (phases - np.quantile(phases, 0.08, axis=0)).clip(min=0)
        phases -= above * (stolen / np.maximum(above.sum(axis=1), 1e-12)).clip(max=1)[:, None]
    return phases, stolen


def judge(recording: Recording) -> Verdict:
    steps = recording.steps
    judged = judged_steps(steps)
    phases, stolen = phase_seconds(recording)
    seconds = phases.sum(axis=1)
    used, pattern = _shape_by_model(steps, seconds, phases, judged)
    at = np.flatnonzero(used)
    slow, fast, stalls = np.zeros((3, len(steps)), bool)
    stalls[at] = False if pattern.stalls is None else pattern.stalls
    slow[at[pattern.slow]], fast[at[pattern.fast]] = True, True

    kept = {name: steps[name].to_numpy()[judged] for name in ("seconds", "samples", *PHASES)}
    total = np.nansum(kept["seconds"])
    shares = {p: float(np.nansum(kept[p]) / total) if total and not np.isnan(kept[p]).all() else None for p in PHASES}
    growth = phases[slow].mean(axis=0) - phases[fast].mean(axis=0) if slow.any() else None
    counted = kept["samples"][~np.isnan(kept["samples"])]
    return Verdict(
        steps=recording.step_count,
        trainings=int(steps["training"].max()) + 1 if len(steps) else 0,
        shape=pattern.shape,
        slowdown=pattern.slowdown,
        onset_step=None if pattern.onset is None else int(steps.index[at[pattern.onset]]),
        lost_share=pattern.lost_share,
        step_ms=_ms(np.nanmedian(kept["seconds"])) if judged.any() else None,
        mean_ms=_ms(seconds[judged].mean()) if judged.any() else None,
        fast_ms=_ms(seconds[fast].mean()) if slow.any() else None,
        slow_ms=_ms(seconds[slow].mean()) if slow.any() else None,
        rate=float(counted.sum() / total) if len(counted) > judged.sum() / 2 else None,
        phases=shares,
        phase_growth_ms={} if growth is None else dict(zip(PHASES, map(_ms, growth), strict=True)),
        more_work=_more_work(steps[slow], steps[fast], pattern.slowdown or 1) if slow.any() else None,
        overlapped_steps=int(steps["overlapped"].sum()),
        stolen_share=float(stolen[judged].sum() / total) if total else 0.0,
        steal_discounted=bool(stolen.sum() < POLICY.lasting_steal_seconds),
        numbers=steps.index.to_numpy(),
        seconds=seconds,
        judged=judged,
        slow=slow,
        fast=fast,
        stalls=stalls,
    )


def _ms(seconds: float) -> float:
    return 1000 * float(seconds)


def _shape_by_model(steps: pd.DataFrame, seconds: Floats, phases: Floats, judged: Mask) -> tuple[Mask, Pattern]:
    """Different models are not compared: each is judged alone, and the worst stands for the run."""
    size = np.zeros(len(steps))
    if steps["training"].nunique() > 1:
        size = steps.groupby("training")["parameters"].transform("first").fillna(0).to_numpy()
    sizes, counts = np.unique(size[judged], return_counts=True)
    groups = [judged & (size == one) for one in sizes[counts >= POLICY.fewest_steps]]
    busy = None
    if "gpu_busy" in steps:  # an evaluation's part is left out, as it is of `seconds`
        busy = (steps["gpu_busy"] - steps["gpu_busy_evaluation"]).to_numpy()

    def shape_of(group: Mask) -> Pattern:
        return classify(seconds[group], phases[group], None if busy is None else busy[group])

    if len(groups) < 2:
        return judged, shape_of(judged)
    shapes = [(group, shape_of(group)) for group in groups]
    return max(shapes, key=lambda pair: (pair[1].lost_share or 1e-9) * seconds[pair[0]].sum())


def _more_work(slow: pd.DataFrame, fast: pd.DataFrame, slowdown: float) -> MoreWork | None:
    for column in ("samples", "elements", "parameters", "updates"):
        before, after = fast[column].mean(), slow[column].mean()
        # Attention and matrix products cost up to the square of their input.
        if before > 0 and after / before >= 1.2 and (after / before) ** 2 >= slowdown / 1.5:
            return MoreWork(column, before, after)
    return None


def telling_lines(recording: Recording, verdict: Verdict) -> list[LineTime]:
    """The lines whose time grew; or, if nothing changed, the lines that take the most."""
    if not verdict.slow.any():
        return line_times(recording, verdict.seconds, verdict.judged) if verdict.judged.any() else []
    return line_times(recording, verdict.seconds, *contrasted_steps(verdict))


def main_lines(recording: Recording, verdict: Verdict) -> list[LineTime]:
    """The few whose time grew; or, if nothing changed, that take the most."""
    lines = telling_lines(recording, verdict)
    return [line for line in lines if line.share >= 0.05 and (line.sure or not verdict.changes)][:5]


def contrasted_steps(verdict: Verdict) -> tuple[Mask, Mask]:
    """The slow and the fast steps whose profiles are compared."""
    slow, fast = verdict.slow, verdict.fast
    if verdict.shape == Shape.DECAY:
        # The two ends of a short run hold few samples, so take in more of the middle.
        position = np.cumsum(verdict.judged) / verdict.judged.sum()
        after_onset = verdict.numbers >= (verdict.onset_step or 0)
        slow = slow | (verdict.judged & after_onset & (position > 0.7))
        fast = (fast | (verdict.judged & (position < 0.25))) & ~slow
    return slow, fast
