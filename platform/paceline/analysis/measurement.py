"""One run, reduced to what `compare` and `tune` need. Thousands of these fit in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paceline.analysis.account import Bound, account_of
from paceline.analysis.ranks import compare_ranks
from paceline.analysis.shape import Floats, Mask, Shape
from paceline.analysis.statistics import loss_difference
from paceline.analysis.verdict import after_warm_up, judge
from paceline.core.change import Change
from paceline.core.policy import POLICY
from paceline.core.values import StrEnum
from paceline.probe.events import Ended
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.probe.stream import PHASES
from paceline.storage.recording.info import RunInfo
from paceline.storage.recording.recording import Recording

_POINTS = 400


class Basis(StrEnum):
    """The unit of work by which two runs are compared."""

    SAMPLES = "samples"
    INPUTS = "inputs"  # the numbers that go into the model, over all ranks
    STEPS = "steps"
    WHOLE_RUNS = "whole runs"


@dataclass(frozen=True, kw_only=True)
class Measurement:
    run: str
    info: RunInfo
    effect: Change
    cut: bool  # by the clock, before it had made its steps
    steps: int
    whole: bool  # whether it ran to the script's own end
    counted: bool  # whether its samples are known; if not, each step counts as one
    guessed_rate: float | None  # as an earlier release showed it; never compared
    elements: float | None  # numbers in the model's input, in the mean step
    batch: float  # the work of the median step
    mean_work: float
    rate: float  # by the wall clock after the warm-up: stalls, evaluation and the time between trainings included
    sustained: float  # the same, or the rate at the end if it decays or falls off a cliff
    seconds: float  # of training, warm-up included
    outside_seconds: float | None  # set-up, warm-up and what follows the last step; None unless it is whole
    shape: Shape
    slowdown: float | None
    bound: Bound | None
    phase_ms: dict[str, float | None]  # in the mean step
    peak_bytes: float | None
    quantiles: Floats  # of the step times
    curve: Floats  # rows: the step at which a window ends, its mean ms, the samples so far, its mean loss
    has_blocked: bool = False  # calls, so that `outside_seconds` may hold a wait for one
    blocked_steps: int = 0  # that waited on a blocked call, and are in no rate
    ranks: int = 1
    batches: int | None = None  # in a pass over its loader
    communication_share: float | None = None
    waiting_share: float | None = None

    @property
    def samples(self) -> float:
        return float(self.curve[2, -1])

    def scaled(self, work: float) -> Measurement:
        """With each step counted as so much work."""
        factor, curve = work / self.mean_work, np.array([*self.curve[:2], self.curve[0] * work, self.curve[3]])
        return replace(
            self, curve=curve, rate=self.rate * factor, sustained=self.sustained * factor, batch=work, mean_work=work
        )

    def loss_gap(self, other: Measurement) -> float | None:
        """The largest relative difference between the two loss curves, over the work that both did."""
        shared = self.curve[:, self.curve[2] <= other.samples]
        return loss_difference(shared[3], np.interp(shared[2], other.curve[2], other.curve[3]))

    def loss_at(self, samples: float) -> tuple[float, float] | None:
        """The mean loss over the last eighth of so many samples, and its standard error."""
        _, _, seen, losses = self.curve
        last = min(int(np.searchsorted(seen, samples)), len(seen) - 1)
        window = losses[min(int(np.searchsorted(seen, 0.875 * samples)), last) : last + 1]
        if np.isnan(losses).all():
            return None
        return float(window.mean()), float(window.std() / np.sqrt(len(window)))


def input_ratio(first: Sequence[Measurement], second: Sequence[Measurement]) -> float | None:
    """How much more goes into the model in a step of the second: 1 if about the same, None if it is not seen."""
    if not all(one.elements for one in (*first, *second)):
        return None
    before, after = (float(np.mean([one.elements or 0 for one in side])) for side in (first, second))
    return 1.0 if 1 / POLICY.same_input < after / before < POLICY.same_input else after / before


def basis_for(first: Sequence[Measurement], second: Sequence[Measurement]) -> Basis:
    runs = [*first, *second]
    if all(one.counted for one in runs):
        return Basis.SAMPLES
    if len({one.ranks for one in runs}) > 1 and all(one.elements for one in runs):
        return Basis.INPUTS
    # Steps on unlike input, such as fewer and larger ones, have only the whole job in common.
    alike = input_ratio(first, second) == 1 or len({one.steps for one in runs}) == 1
    return Basis.WHOLE_RUNS if not alike and all(one.whole for one in runs) else Basis.STEPS


def seconds_for(run: Measurement, basis: Basis) -> float:
    if basis == Basis.INPUTS:
        return run.mean_work / (run.elements or 1) / run.rate
    return {Basis.SAMPLES: 1, Basis.STEPS: run.mean_work, Basis.WHOLE_RUNS: run.mean_work * run.steps}[basis] / run.rate


def measure(recording: Recording, *, with_bound: bool = False) -> Measurement | None:
    """None if it failed, or made too few steps to have a rate."""
    steps = recording.steps
    if recording.failed or len(steps) < 2:
        return None
    verdict = judge(recording)
    counted = bool(verdict.rate) and not recording.samples_are_guessed
    work = steps["samples"].fillna(0).to_numpy() if counted else np.ones(len(steps))
    seconds, timed = steps["seconds"].to_numpy(), after_warm_up(steps)
    whole, ended = not recording.cut_short, recording.events(Ended)
    end = ended[-1].time if ended else steps["done"].iloc[-1]
    outside = steps["done"].iloc[timed.argmax() - 1] - recording.info.clock + end - steps["done"].iloc[-1]

    def rate(among: Mask) -> float:
        return float(work[among].sum() / seconds[among].sum())

    first = int((steps["round"] == 0).sum())
    starts = np.unique(np.linspace(0, first, min(first, _POINTS), endpoint=False).astype(int))
    sizes = np.diff(starts, append=first)
    latest = np.maximum.accumulate(np.where(steps["detailed"], np.arange(len(steps)), 0))  # with a loss
    times, losses = (
        np.add.reduceat(one[:first], starts) / sizes for one in (seconds, steps["loss"].to_numpy()[latest])
    )
    kept, hardware = steps[timed], recording.hardware
    peaks = [*(one.rss_bytes for one in ended), hardware["rss_bytes"].max() if "rss_bytes" in hardware else None]
    fades = verdict.worsens and not verdict.more_work
    compared = compare_ranks(recording) if with_bound else None
    return Measurement(
        ranks=recording.process.ranks or 1,
        batches=next((one.batches for one in recording.events(TrainingLoader) if one.batches), None),
        communication_share=compared.communication_share if compared else None,
        waiting_share=compared.waiting_share if compared else None,
        run=recording.folder.name,
        info=recording.info,
        effect=recording.effect,
        cut=recording.cut_by_clock,
        steps=recording.step_count,
        whole=whole,
        counted=counted,
        guessed_rate=None if counted else verdict.rate,
        elements=float(steps["elements"].mean()) if steps["elements"].notna().any() else None,
        mean_work=float(work[timed].mean()),
        outside_seconds=float(outside) if whole else None,
        has_blocked=bool(recording.blocked),
        blocked_steps=int(steps["blocked"][1:].sum()),
        batch=float(np.median(work[work > 0])),
        rate=rate(timed),
        sustained=min(rate(timed), rate(verdict.slow if fades else timed)),
        seconds=float(steps["seconds"][1:].sum()),
        shape=verdict.shape,
        slowdown=verdict.slowdown,
        bound=account_of(recording, verdict.judged).bound if with_bound else None,
        phase_ms={p: float(1000 * kept[p].mean()) if kept[p].notna().any() else None for p in PHASES},
        peak_bytes=max((peak for peak in peaks if peak and peak == peak), default=None),
        quantiles=np.quantile(verdict.seconds[verdict.judged], (np.arange(200) + 0.5) / 200),
        curve=np.array([starts + sizes, 1000 * times, np.cumsum(work)[starts + sizes - 1], losses]),
    )
