"""One run, reduced to what `compare` and `tune` need. Thousands of these fit in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.analysis.shape import Floats
from paceline.analysis.verdict import judge
from paceline.probe.stream import PHASES
from paceline.recording import Recording

_POINTS = 400


@dataclass(frozen=True, kw_only=True)
class Measurement:
    run: str
    info: dict[str, Any]
    effect: dict[str, Any]
    cut: bool  # by the clock, before it had made its steps
    steps: int
    counted: bool  # whether samples were seen; if not, each step counts as one
    batch: float
    rate: float  # over the whole run, stalls and evaluation included
    sustained: float  # the same, or the rate at the end if it decays or falls off a cliff
    seconds: float  # of training, warm-up included
    shape: str
    slowdown: float | None
    bound: str | None
    phase_ms: dict[str, float | None]  # in the mean step
    peak_bytes: float | None
    quantiles: Floats  # of the step times
    curve: Floats  # rows: the step at which a window ends, its mean ms, the samples so far, its mean loss

    @property
    def labels(self) -> dict[str, Any]:
        return self.info["labels"]  # type: ignore[no-any-return]

    @property
    def samples(self) -> float:
        return float(self.curve[2, -1])

    def loss_at(self, samples: float) -> tuple[float, float] | None:
        """The mean loss over the last eighth of so many samples, and its standard error."""
        _, _, seen, losses = self.curve
        last = min(int(np.searchsorted(seen, samples)), len(seen) - 1)
        window = losses[min(int(np.searchsorted(seen, 0.875 * samples)), last) : last + 1]
        if np.isnan(losses).all():
            return None
        return float(window.mean()), float(window.std() / np.sqrt(len(window)))


def measure(recording: Recording) -> Measurement | None:
    """None if it failed, or made too few steps to have a rate."""
    steps = recording.steps
    if recording.info["status"] == "failed" or len(steps) < 2:
        return None
    verdict = judge(recording)
    counted = verdict.rate is not None
    work = steps["samples"].fillna(steps["samples"].median()).to_numpy() if counted else np.ones(len(steps))
    seconds = verdict.seconds + recording.evaluates_occasionally * steps["evaluation"].to_numpy()

    def rate(among: Any) -> float:
        return float(work[among].sum() / seconds[among].sum())

    first = int((steps["round"] == 0).sum())
    starts = np.unique(np.linspace(0, first, min(first, _POINTS), endpoint=False).astype(int))
    sizes = np.diff(starts, append=first)
    times, losses = (np.add.reduceat(one[:first], starts) / sizes for one in (seconds, steps["loss"].to_numpy()))
    kept, hardware = steps[verdict.judged], recording.hardware
    peaks = [recording.last("peak").get("rss_bytes"), hardware["rss_bytes"].max() if "rss_bytes" in hardware else None]
    fades = verdict.worsens and not verdict.more_work
    return Measurement(
        run=recording.folder.name,
        info=recording.info,
        effect=recording.last("effect"),
        cut=recording.cut_by_clock,
        steps=recording.step_count,
        counted=counted,
        batch=float(np.median(work)),
        rate=rate(verdict.judged),
        sustained=min(rate(verdict.judged), rate(verdict.slow if fades else verdict.judged)),
        seconds=float(steps["seconds"][1:].sum()),
        shape=verdict.shape,
        slowdown=verdict.slowdown,
        bound=verdict.bound,
        phase_ms={p: float(1000 * kept[p].mean()) if kept[p].notna().any() else None for p in PHASES},
        peak_bytes=max((peak for peak in peaks if peak and peak == peak), default=None),
        quantiles=np.quantile(verdict.seconds[verdict.judged], (np.arange(200) + 0.5) / 200),
        curve=np.array([starts + sizes, 1000 * times, np.cumsum(work)[starts + sizes - 1], losses]),
    )
