"""`retrain`: does retraining in one process decay, and how often should it restart?"""

import math
import os
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

from paceline.analysis.verdict import judge, main_lines
from paceline.cluster.runner.request import Request
from paceline.commands import lifecycle
from paceline.commands import options as shared
from paceline.commands.retrain import trends as retraining
from paceline.commands.retrain.sections import explain_idle, verdict_on
from paceline.commands.retrain.trends import RetrainLabels, Way, by_workload
from paceline.core.errors import PacelineError, UsageError, WorkloadError, check_count
from paceline.core.workload.prepare import WorkloadLike, prepare
from paceline.core.workload.program import Program
from paceline.report import notes
from paceline.report.outcome import Outcome
from paceline.report.result import Result
from paceline.storage.recording.info import Status
from paceline.study.arm import Arm
from paceline.study.engine.command import Batch, Command, Context

_REPEATS = 3
# Repeats that were not asked for are made only while they are cheap.
_CHEAP_SECONDS = 60


@dataclass(frozen=True)
class RetrainPlan:
    times: int
    repeats: int | None
    names: Sequence[str]  # of the workloads


def retrain(
    workload: WorkloadLike | Mapping[str, WorkloadLike],
    *,
    times: int = 20,
    repeats: int | None = None,
    name: str | None = None,
    **options: Unpack[shared.Shared],
) -> Result:
    """Train `times` times in one process, and as often in fresh ones, and compare.

    A mapping of names to workloads studies several side by side. The one-process sequence is run
    `repeats` times: by default three, or once if it takes over a minute. Where it decays, restarts
    are tried too: every `restart_every` retrainings if that setting is given.

        result = paceline.retrain(train, times=50)
        print(result.arms[["name", "shape", "slowdown"]])
    """
    check_count("times", times, 2, shared.MOST_RETRAININGS)
    check_count("repeats", repeats, 1, 100)
    named = workload if isinstance(workload, Mapping) else {"": workload}
    if not named:
        raise UsageError("Give at least one workload.")
    programs = {label: prepare(one) for label, one in named.items()}
    checked = shared.check(options, programs.values(), restarts=True)
    first = next(iter(programs.values()))
    title = name or (first.name if len(programs) == 1 else os.path.basename(first.source or first.name))
    return lifecycle.start(
        Retrain, title, list(programs.values()), checked, RetrainPlan(times, repeats, list(programs))
    )


class Retrain(Command):
    name = "retrain"

    def batches(self, context: Context) -> Iterator[Batch]:
        plan = self.study.asked(RetrainPlan)
        for position, (label, program) in enumerate(zip(plan.names, context.programs, strict=True)):
            for_later = context.seconds_left() * (1 - 1 / (len(plan.names) - position)) if self.options.budget else 0.0
            yield from self._for_workload(context, plan, label, program, for_later)

    def _for_workload(
        self, context: Context, plan: RetrainPlan, label: str, program: Program, for_later: float
    ) -> Iterator[Batch]:
        study, times, prefix = self.study, plan.times, f"{label}, " if label else ""

        def left() -> float:
            return context.seconds_left() - for_later

        def request(way: Way, repeat: int, first: int, rounds: int, arm: str | None = None) -> Request:
            return Request(
                program=program,
                arm=prefix + (arm or way.value),
                change=self.options.settings.without("restart_every"),
                steps=self.options.steps,
                rounds=rounds,
                seed=first,  # retraining n draws the same numbers in every arm
                labels=RetrainLabels(workload=label, way=way, repeat=repeat, first=first, times=times),
            )

        # Leave time for the fresh processes to answer it.
        seconds = max(0.4 * left(), 0.1) if left() < math.inf else None
        yield Batch([[replace(request(Way.ONE_PROCESS, 0, 0, times), seconds=seconds)]], f"{prefix}{Way.ONE_PROCESS}")
        opening = next(one for one in self.recordings() if one.info.labels(RetrainLabels).workload == label)
        self.require_steps(opening)
        if retraining.without_steps(opening) >= times - 1:
            raise WorkloadError(explain_idle(opening))
        times, took = min(times, len(by_workload([opening])[label][Way.ONE_PROCESS].repeats[0])), opening.info.seconds
        repeats = max(1, int(min(plan.repeats or (_REPEATS if took < _CHEAP_SECONDS else 1), left() / took / 2)))
        repeats = study.decided(f"repeats {label}", int) or study.decide(f"repeats {label}", repeats)

        # Repeats alternate with the fresh processes, so that both meet the same moods of the machine.
        # Those run in random order, so that a drift of the machine cannot pass for a trend.
        blocks = []
        for repeat in range(repeats):
            blocks += [[request(Way.ONE_PROCESS, repeat, 0, times)]] if repeat else []
            numbers = range(repeat, times, repeats)
            blocks += [[request(Way.FRESH, 0, n, 1)] for n in random.Random(repeat).sample(numbers, len(numbers))]
        yield Batch(blocks, f"{prefix}{Way.FRESH}" + " and repeats" * (repeats > 1), until=lambda: left() < 0)

        every = study.decided(f"restart {label}", int) or self.options.settings.get("restart_every")
        every = study.decide(
            f"restart {label}", int(every or retraining.interval_to_try(by_workload(self.recordings())[label]))
        )
        if every and left() > took:
            arm, firsts = f"restart every {every}", range(0, times, every)
            blocks = [
                [request(Way.RESTARTED, n, at, min(every, times - at), arm) for at in firsts] for n in range(repeats)
            ]
            yield Batch(blocks, prefix + arm, until=lambda: left() < 0)

    def read(self) -> Outcome:
        if not (measured := by_workload(self.recordings())):
            raise PacelineError(notes.NOTHING_RECORDED.format(self.study.name))
        plain = [ways[Way.ONE_PROCESS] for ways in measured.values()]
        # The workload that suffers most stands for the study.
        recording = max(plain, key=lambda one: (one.trend.shape.worsens, one.trend.slowdown or 0)).runs[0]
        verdict = judge(recording)
        own_notes = notes.on_recording(recording, verdict)
        if retraining.without_steps(recording):
            own_notes.append(explain_idle(recording))
        elif (done := min(len(one.repeats[0]) for one in plain)) < (asked := self.study.asked(RetrainPlan).times):
            own_notes.append(f"Only {done} of the {asked} retrainings were made before the study ended.")
        failed = Counter(info.arm for info in self.study.infos().values() if info.status == Status.FAILED)
        arms = [
            replace(retraining.arm_of(way, ways), verdict=verdict_on(way, ways))
            for ways in measured.values()
            for way in ways
        ]
        arms = [replace(arm, failed=failed.pop(arm.name, 0)) for arm in arms]
        arms += [Arm(name=name, runs=0, failed=n, verdict=f"Every run of {name} failed.") for name, n in failed.items()]
        return replace(
            self.outcome(recording, verdict, own_notes),
            headline=next(arm for arm in arms if arm.name == recording.info.arm),
            lines=main_lines(recording, verdict) if verdict.changes else (),
            arms=arms,
            restarts=[one for workload, ways in measured.items() for one in retraining.restarts(workload, ways)],
        )
