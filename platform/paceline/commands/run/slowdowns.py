"""Whether a training that is still running has turned slow. A wrong alarm costs more trust than a late one."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceline.analysis.evidence import Evidence
from paceline.analysis.profile import unplaced_share
from paceline.core.policy import POLICY
from paceline.core.values import Location
from paceline.probe.events import Stacks
from paceline.probe.stream import EVALUATION, PHASES
from paceline.rules.finding import Finding, ranked, suspects_in
from paceline.storage.recording.layout import main_process
from paceline.storage.recording.profile import Place
from paceline.storage.recording.recording import Recording
from paceline.storage.recording.rows import Since, count_rows, read_rows, read_settled_rows
from paceline.storage.recording.steps import boundaries

_WINDOW_SECONDS, _WINDOW_STEPS = 0.25, 3  # at least
_RECENT_WINDOWS, _MOST_WINDOWS = 100, 512
# With no line to show for it, a slowdown has to be so large, for so many seconds. A busy machine makes lesser ones.
_WITH_NO_LINE = (3.0, 5.0), (20.0, 2.0)
_FEWEST_SECONDS, _FEWEST_SAMPLES, _EXPLAINED = 1.5, 10, 0.7  # with a line
_DEVIATIONS = 3.5  # it is judged many times, and each is a chance to be wrong
# A step is stuck if it has taken this long, and so many times as long as any before it.
_STUCK_SECONDS, _STUCK_FACTOR = 30.0, 10.0


@dataclass(frozen=True)
class Slowed:
    evidence: Evidence
    finding: Finding | None


@dataclass(frozen=True)
class Stuck:
    step: int
    seconds: float
    where: Location | None


class _Window(NamedTuple):
    since: Since
    mean: float
    seconds: float
    stalls: int
    stalled_seconds: float


class Pace:
    """Reads only the rows that are new, to tell when the recording is worth judging, and from where on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._process: Path | None = None
        self._read = Since()
        self._means: list[float] = []
        self._recent: deque[_Window] = deque(maxlen=_RECENT_WINDOWS)
        self._longest = 0.0
        self._last_end: float | None = None

    @property
    def rows(self) -> int:
        return self._read.row

    def _take_in(self) -> None:
        self._process = self._process or main_process(self._folder)
        if len(latest := read_rows(self._process, max(0, count_rows(self._process) - 1))):
            self._last_end = float(latest["end"][-1])
        new = read_settled_rows(self._process, self._read.row)[0]
        if not len(new):
            return
        ends = boundaries(new, {})[0][:-1]  # the last may be unfinished
        if new["end"][-1] - new["end"][0] < _WINDOW_SECONDS or len(ends) < _WINDOW_STEPS:
            return
        spent = (sum(new[name].astype(float) for name in names) for names in (PHASES, ["evaluation"]))
        whole, evaluation = (np.diff(np.cumsum(one)[ends], prepend=0)[not self._means :] for one in spent)
        seconds = whole - evaluation * ((evaluation > 0).mean() <= 0.5)
        stalls = seconds[seconds > POLICY.stall * np.median(seconds)]
        self._recent.append(_Window(self._read, seconds.mean(), seconds.sum(), len(stalls), stalls.sum()))
        self._means = [*self._means[:: 1 + (len(self._means) > _MOST_WINDOWS)], float(seconds.mean())]
        host_pause = float(np.diff(new["end"]).max())  # on a GPU the host can wait for many steps at once
        self._longest = max(self._longest, float(whole.max()), host_pause)
        self._read = Since(self._read.row + int(ends[-1]) + 1, self._read.step + len(ends))

    def worsening(self) -> tuple[float, Since]:
        """How far it is towards a slowdown, where 1 is enough; and the steps that would show that."""
        self._take_in()
        if not self._recent:
            return 0.0, Since()
        _, means, seconds, stalls, stalled = zip(*self._recent, strict=True)
        # One long pause, or the window that holds it, is no slowdown.
        recurring = sum(stalls) >= 3 and sum(map(bool, stalled)) > 1
        by_stalls = recurring * sum(sorted(stalled)[:-1]) / (sum(seconds) - max(stalled)) / POLICY.costly_share
        latest = means[-1] * (1 - (stalls[-1] < 3) * stalled[-1] / seconds[-1])
        lately, ever = (latest / sorted(one)[len(one) // 10] / POLICY.beyond_noise for one in (means, self._means))
        return max(by_stalls, lately, ever), self._recent[0].since if max(by_stalls, lately) >= 1 else Since()

    def is_stuck(self, now: float) -> bool:
        patience = max(_STUCK_SECONDS, _STUCK_FACTOR * self._longest)
        return bool(self._means) and self._last_end is not None and now - self._last_end > patience

    @property
    def latest(self) -> Since:
        return self._recent[-1].since


def _guilty_lines(evidence: Evidence) -> set[Location]:
    """If they account for most of the change. A busy machine stretches all lines, and one is first by chance."""
    lines = evidence.culprits(evidence.changed_lines if evidence.worsens else evidence.stall_lines[0])
    verdict, samples = evidence.verdict, sum(one.samples for one in lines)
    placed = evidence.slow_excess * (1 - unplaced_share(evidence.recording))
    if samples < _FEWEST_SAMPLES or sum(one.share for one in lines) < _EXPLAINED * placed:
        return set()
    fast_ms, slow_ms = sum(one.fast_ms for one in lines), sum(one.slow_ms for one in lines)
    before = np.clip(fast_ms / (verdict.fast_ms or np.inf), 0.1, 0.9)
    after = np.clip(slow_ms / (verdict.slow_ms or np.inf), 0.1, 1)
    beyond_chance = after - before >= _DEVIATIONS * np.sqrt(before * (1 - before) * after / samples)
    return {one.where for one in lines} if beyond_chance or lines[0].place != Place.MAIN else set()


def slowed(recording: Recording) -> Slowed | None:
    evidence = Evidence(recording)
    verdict = evidence.verdict
    since = verdict.judged & (verdict.numbers >= (verdict.onset_step or 0))
    seconds = verdict.seconds[since if verdict.worsens else verdict.slow].sum()
    if not verdict.changes or verdict.more_work or seconds < _FEWEST_SECONDS:
        return None
    lines = _guilty_lines(evidence)
    suspects = ranked(suspects_in(evidence))
    # That a line grows says less than a specific cause at the same line does.
    for one in [*(one for one in suspects if not one.is_general and one.hypothesis.where in lines), *suspects]:
        found, on_lines = one.hypothesis, bool(lines & {one.hypothesis.where, *one.hypothesis.lines})
        # Waiting for a core stretches whichever line computes most.
        fits = on_lines and not evidence.waits_more_when_slow
        if (
            found.where
            and not evidence.may_only_wait(found.where)
            and not found.constant
            and (fits if one.is_general else on_lines or found.grows or found.explains)
        ):
            return Slowed(evidence, one)
    if any(seconds >= long and (verdict.slowdown or 0) >= large for large, long in _WITH_NO_LINE):
        return Slowed(evidence, next((one for one in suspects if one.hypothesis.explains), None))
    return None


def stuck(recording: Recording, now: float) -> Stuck | None:
    """None if it is evaluating, or moving from line to line: then the training may simply be over."""
    if recording.steps.empty:
        return None
    since, events = float(recording.steps["end"].iloc[-1]), recording.events(Stacks)
    known = {new.id: new for event in events for new in event.new}
    samples = [pair for event in events for pair in zip(event.samples[::3], event.samples[2::3], strict=False)]
    seen = [known[int(n)] for at, n in samples if at > since + 1 and n in known and not known[int(n)].place]
    if len({one.lines for one in seen}) > 1 or any(one.phase == EVALUATION for one in seen):
        return None
    return Stuck(recording.step_count, now - since, seen[-1].lines[-1] if seen and seen[-1].lines else None)
