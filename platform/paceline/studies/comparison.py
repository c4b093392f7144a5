"""Read the recordings of a `compare` into arms and answers, and say whether more rounds would help."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from paceline.analysis import statistics
from paceline.analysis.headroom import Headroom, from_inspection, headroom
from paceline.analysis.measurement import Measurement
from paceline.analysis.statistics import Interval
from paceline.analysis.verdict import judge
from paceline.errors import PacelineError
from paceline.outcome import Arm, Outcome
from paceline.probe.stream import PHASES
from paceline.recording import Recording
from paceline.report.comparing import describe_answer
from paceline.report.words import listed
from paceline.studies import reading
from paceline.studies.compare import PILOT
from paceline.tracking.study import Study

FASTER, SLOWER, SAME, UNDECIDED = "faster", "slower", "the same", "undecided"
LOOKS = (3, 4, 6, 9, 14, 22, 35, 55, 90, 150)
ALIKE = 1.05  # within this factor two rates are the same
# A clear answer with an interval wider than this is refined, while that is cheap.
_VAGUE, _CHEAP_SECONDS = 1.5, 45
_SLOW_STEP, _SLOW_RUN_SHARE = 3, 0.2


def answer_for(speedup: Interval | None) -> str:
    if speedup is None:
        return UNDECIDED
    if speedup.low >= 1 / ALIKE and speedup.high <= ALIKE:
        return SAME
    return FASTER if speedup.low > 1.01 else SLOWER if speedup.high < 1 / 1.01 else UNDECIDED


class Comparison:
    def __init__(self, study: Study) -> None:
        self._study, self._plan = study, study.plan["options"]
        self.arms: list[dict[str, Any]] = study.decided().get("arms", [])
        self.runs: list[dict[int, Measurement]] = [{} for _ in self.arms]  # by round
        self.cut: list[Measurement] = []  # first runs that were too long, and serve only to set a length
        self._seen: set[str] = set()
        self._rounds: Counter[int] = Counter()
        self._failures: Counter[int] = Counter()
        self._spent = 0.0
        self.update()

    def update(self) -> None:
        for folder in self._study.usable_folders():
            if folder.name in self._seen:
                continue
            self._seen.add(folder.name)
            recording = Recording(folder)
            arm, number = recording.labels["arm"], recording.labels["round"]
            if number == PILOT:
                continue
            self._rounds[number] += 1
            self._spent += recording.info.get("seconds") or 0
            if (found := self._study.measured(recording)) is None:
                self._failures[arm] += 1
            elif not found.cut:
                self.runs[arm][number] = found
            elif number == 0:
                self.cut.append(found)
        for runs in self.runs if self.cut else ():
            runs.pop(0, None)

    @property
    def hopeless(self) -> set[int]:
        return {arm for arm, count in self._failures.items() if count >= 2 and not self.runs[arm]}

    def common_steps(self) -> int | None:
        return max(12, int(0.9 * min(one.steps for one in self.cut))) if self.cut else None

    def speedup(self, arm: int) -> Interval | None:
        rounds = sorted(self.runs[0].keys() & self.runs[arm].keys())
        # If either's samples were not seen, steps are all that the two have in common.
        counted = all(self.runs[side][number].counted for side in (0, arm) for number in rounds)
        before, after = (
            [(1 if counted else one.batch) / one.rate for one in map(self.runs[side].__getitem__, rounds)]
            for side in (0, arm)
        )
        family = max(1, len(self.arms) - 1)
        if self._plan["repeats"]:
            return statistics.speedup(before, after, 0.05 / family)
        return statistics.sequential_speedup(before, after, family, LOOKS)

    def idle_settings(self, arm: int) -> list[str]:
        """What sets an arm apart from the first, if none of that took effect."""
        first, plan = self.arms[0], self.arms[arm]
        if not (self.runs[0] and self.runs[arm]) or any(plan[key] != first[key] for key in ("program", "node")):
            return []
        before, after = (next(iter(self.runs[side].values())) for side in (0, arm))
        names = [name for name, value in plan["settings"].items() if value != first["settings"].get(name)]
        watched = reading.NO_EFFECT.keys() - set(after.info["placeholders"])
        return names if all(n in watched and before.effect.get(n) == after.effect.get(n) for n in names) else []

    def _is_clear(self, arm: int) -> bool:
        speedup, percent = self.speedup(arm), self._plan["fail_if_slower"]
        if self.idle_settings(arm):
            return True
        if speedup is None:
            return arm in self.hopeless
        if percent is not None:
            return not speedup.low <= 1 / (1 + percent / 100) <= speedup.high or answer_for(speedup) == SAME
        vague = speedup.high > _VAGUE * speedup.low and self._spent < _CHEAP_SECONDS
        return answer_for(speedup) != UNDECIDED and not vague

    def rounds_to_add(self, seconds_left: float, nodes: int) -> list[int]:
        """The rounds up to the next look, if they are needed and there is time."""
        others = [arm for arm in range(1, len(self.arms)) if arm not in self.hopeless]
        if not others or 0 in self.hopeless:
            return []
        begun = max(self._rounds, default=-1) + 1
        unfinished = [number for number in range(begun) if self._rounds[number] < len(self.arms) - len(self.hopeless)]
        if repeats := self._plan["repeats"]:
            return [*unfinished, *range(begun, repeats + bool(self.cut))] if seconds_left > 0 else []
        unclear = [arm for arm in others if not self._is_clear(arm)]
        pairs = min((len(self.runs[0].keys() & self.runs[arm].keys()) for arm in unclear), default=LOOKS[-1])
        wanted = statistics.pairs_to_next_look(pairs, LOOKS)
        affordable = wanted * 1.05 * self._spent / begun / nodes < seconds_left and begun < 2 * LOOKS[-1]
        return [*unfinished, *range(begun, begun + wanted)] if wanted and affordable else []


def _mean_phases(runs: list[Measurement]) -> dict[str, float | None]:
    known = {phase: [ms for one in runs if (ms := one.phase_ms[phase]) is not None] for phase in PHASES}
    return {phase: float(np.mean(values)) if values else None for phase, values in known.items()}


def _explaining_phase(baseline: list[Measurement], runs: list[Measurement], speedup: Interval) -> tuple[str, float]:
    """The phase whose time for one sample changed most in the direction of the whole, and its share of that."""
    before, after = _mean_phases(baseline), _mean_phases(runs)
    sign = 1 if speedup.value > 1 else -1
    changes = {p: sign * ((before[p] or 0) / baseline[0].batch - (after[p] or 0) / runs[0].batch) for p in PHASES}
    phase = max(changes, key=lambda name: changes[name])
    return phase, changes[phase] / max(sum(max(0.0, change) for change in changes.values()), 1e-12)


def _slowness(runs: list[Measurement]) -> tuple[Interval, Interval | None]:
    """The shares of runs and of steps that are slow against the arm's own good pace."""
    limit = _SLOW_STEP * min(one.quantiles[20] for one in runs)
    lost = [one.quantiles[one.quantiles > limit].sum() / one.quantiles.sum() for one in runs]
    steps = statistics.mean_interval([float((one.quantiles > limit).mean()) for one in runs])
    bounded = steps and Interval(steps.value, max(0.0, steps.low), min(1.0, steps.high))
    return statistics.proportion(sum(share >= _SLOW_RUN_SHARE for share in lost), len(runs)), bounded


def _arm(comparison: Comparison, index: int) -> Arm:
    plan, runs = comparison.arms[index], list(comparison.runs[index].values())
    speedup = comparison.speedup(index) if index and not comparison.idle_settings(index) else None
    answer = answer_for(speedup) if index else None
    shape = Counter(one.shape for one in runs).most_common(1)[0][0]
    slowdowns = [one.slowdown for one in runs if one.shape == shape and one.slowdown is not None]
    phases = _mean_phases(runs)
    total = sum(filter(None, phases.values()))
    explained = None
    if speedup is not None and answer in (FASTER, SLOWER):
        explained = _explaining_phase(list(comparison.runs[0].values()), runs, speedup)
    slow_runs, slow_steps = _slowness(runs)
    length = Counter(one.curve.shape[1] for one in runs).most_common(1)[0][0]
    curves = np.array([one.curve[:2] for one in runs if one.curve.shape[1] == length])
    idle = comparison.idle_settings(index)
    return Arm(
        name=plan["name"],
        verdict=f"{plan['name']} was not compared, since {listed(idle)} had no effect on this script." if idle else "",
        runs=len(runs),
        shape=shape,
        slowdown=float(np.median(slowdowns)) if slowdowns else None,
        rate=statistics.geometric_mean([one.rate for one in runs]) if runs[0].counted else None,
        step_ms=total,
        speedup=speedup,
        answer=answer,
        settings=plan["settings"],
        batch_size=runs[0].batch if runs[0].counted else None,
        bound=Counter(one.bound for one in runs).most_common(1)[0][0],
        phases={phase: None if ms is None else ms / total for phase, ms in phases.items()},
        explained_by=explained and explained[0],
        explained_share=explained and explained[1],
        slow_runs=slow_runs,
        slow_steps=slow_steps,
        step_curve=tuple(map(tuple, np.median(curves, axis=0).tolist())),
    )


def _headroom(comparison: Comparison, pilot: Recording | None) -> Headroom | None:
    def others(arm: dict[str, Any]) -> Any:
        return arm["program"], arm["node"], {k: v for k, v in arm["settings"].items() if k != "batch_size"}

    def but_for_device(arm: dict[str, Any]) -> Any:
        return arm["program"], {k: v for k, v in arm["settings"].items() if k != "device"}

    # The question is what lies beyond the best device there is.
    measured = [(arm, runs) for arm, runs in zip(comparison.arms, comparison.runs, strict=True) if runs]
    rivals = [pair for pair in measured if but_for_device(pair[0]) == but_for_device(comparison.arms[0])]
    first = others(max(rivals, key=lambda pair: np.median([one.rate for one in pair[1].values()]))[0])
    sweep = [list(runs.values()) for arm, runs in measured if others(arm) == first]
    events = pilot.events("inspected") if pilot else []
    updates = [event["arithmetic"].get("optimizer", 0.0) for event in events if "arithmetic" in event]
    swept = headroom(sweep, 0, 1000 * float(np.median(updates)) if updates else 0.0)
    return swept or (from_inspection(pilot) if pilot else None)


def _notes(study: Study, comparison: Comparison, arms: list[Arm]) -> list[str]:
    notes = []
    hardships: dict[str, dict[str, None]] = {}
    for plan, runs in zip(comparison.arms, comparison.runs, strict=True):
        for one in list(runs.values())[:1]:
            notes += reading.without_effect(one.info, one.effect)
            if imposed := one.info.get("imposed"):
                hardships.setdefault(imposed, {})[repr(study.plan["options"]["names"][plan["program"]])] = None
    notes += [f"Imposed: {imposed}, on {listed(list(names))}." for imposed, names in hardships.items()]
    if steps := comparison.common_steps():
        notes.append(f"To fit the budget, each run was cut short after {steps:,} steps.")
    idle = {plan["name"] for index, plan in enumerate(comparison.arms) if comparison.idle_settings(index)}
    if any(arm.answer == UNDECIDED and arm.name not in idle for arm in arms):
        more = "more --repeats" if study.plan["options"]["repeats"] else "`paceline resume` with a larger --budget"
        notes.append(f"What is undecided could be settled by {more}.")
    if len(comparison.arms) == 1:
        notes.append(
            "The split is a rough one, from timing single calls. A sweep of batch sizes is better: "
            "it needs a DataLoader, or {batch_size} in the arguments with --set batch_size=N."
        )
    if "device" in study.plan["options"]["vary"] and all(a["settings"].get("device") == "cpu" for a in comparison.arms):
        notes.append("No GPU took part, so all of this was measured on the CPU.")
    return list(dict.fromkeys(notes))


def read(study: Study) -> Outcome:
    comparison = Comparison(study)
    if not comparison.arms or not comparison.runs[0]:
        raise PacelineError(
            " ".join([f"No run of the first arm of {study.name} finished.", *reading.study_notes(study)])
            + " It needs two steps; if it lacked the time, `paceline resume --budget SECONDS` goes on."
        )
    arms = [_arm(comparison, index) for index, runs in enumerate(comparison.runs) if runs]
    arms[1:] = [replace(arm, verdict=arm.verdict or describe_answer(arm, arms[0])) for arm in arms[1:]]
    first = Recording(study.usable_folders()[0])
    pilot = first if first.labels["round"] == PILOT else None
    typical = next(one for one in comparison.runs[0].values() if one.shape == arms[0].shape)
    recording = pilot or Recording(study.folder / "runs" / typical.run)
    percent = study.plan["options"]["fail_if_slower"]
    notes, failing = _notes(study, comparison, arms), []
    failed = {info["arm"] for info in study.infos().values() if info["status"] == "failed"}
    unmeasured = [arm["name"] for arm, runs in zip(comparison.arms, comparison.runs, strict=True) if not runs]
    notes += [
        f"Not measured: {name}, which never made two steps in its time." for name in unmeasured if name not in failed
    ]
    if (repeats := study.plan["options"]["repeats"]) and arms[0].runs < repeats:
        notes.append(f"Only {arms[0].runs} of the {repeats} repeats were made.")
    if percent is not None:
        slower = [arm for arm in arms if arm.answer == SLOWER and arm.speedup is not None]
        failing = [arm.name for arm in slower if arm.speedup and 1 / arm.speedup.value > 1 + percent / 100]
        failing += [name for name in unmeasured if name in failed]
        check = f"fails for {', '.join(failing)}" if failing else "passes"
        notes.append(f"The check for more than {percent:g}% slower {check}.")
    return replace(
        reading.outcome_of(study, recording, judge(recording), notes),
        arms=reading.with_failures(study, arms),
        headroom=_headroom(comparison, pilot),
        exit_code=int(bool(failing)),
    )
