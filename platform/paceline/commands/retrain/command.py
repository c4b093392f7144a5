"""`retrain`: does retraining in one process decay, and how often should it restart?"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Unpack

from paceline.analysis.verdict import judge, main_lines
from paceline.commands import lifecycle
from paceline.commands.base import StudyCommand
from paceline.commands.options import MAX_RETRAININGS, SharedOptions, check_options
from paceline.commands.retrain import trends
from paceline.commands.retrain.planner import RetrainPlan, WorkloadPlanner
from paceline.commands.retrain.sections import RetrainResult, build_report, explain_idle, verdict_on
from paceline.commands.retrain.trends import Way, Ways, by_workload
from paceline.core.errors import PacelineError, UsageError, check_count
from paceline.core.workload.prepare import WorkloadLike, prepare
from paceline.report import notes
from paceline.report.result import Result
from paceline.report.sections import Report
from paceline.storage.recording.info import Status
from paceline.study.arm import Arm
from paceline.study.engine.command import Batch, Context

_FEWEST_RETRAININGS = 2
_MOST_REPEATS = 100


def retrain(
    workload: WorkloadLike | Mapping[str, WorkloadLike],
    *,
    times: int = 20,
    repeats: int | None = None,
    name: str | None = None,
    **options: Unpack[SharedOptions],
) -> Result:
    """Train `times` times in one process, and as often in fresh ones, and compare.

    A mapping of names to workloads studies several side by side. The one-process sequence is run
    `repeats` times: by default three, or once if it takes over a minute. Where it decays, restarts
    are tried too: every `restart_every` retrainings if that setting is given.

        result = paceline.retrain(train, times=50)
        print(result.arms[["name", "shape", "slowdown"]])
    """
    check_count("times", times, _FEWEST_RETRAININGS, MAX_RETRAININGS)
    check_count("repeats", repeats, 1, _MOST_REPEATS)
    named = workload if isinstance(workload, Mapping) else {"": workload}
    if not named:
        raise UsageError("Give at least one workload.")
    programs = {label: prepare(given) for label, given in named.items()}
    checked = check_options(options, programs.values(), restarts=True)
    first = next(iter(programs.values()))
    if not name:
        name = first.name if len(programs) == 1 else os.path.basename(first.source or first.name)
    plan = RetrainPlan(times, repeats, list(programs))
    return lifecycle.start(Retrain, name, list(programs.values()), checked, plan)


class Retrain(StudyCommand):
    """Studies each workload in turn, and reads the trend of each way of retraining."""

    name = "retrain"

    def batches(self, context: Context) -> Iterator[Batch]:
        for index in range(len(self.study.asked(RetrainPlan).names)):
            yield from WorkloadPlanner(self, context, index).batches()

    def read(self) -> Report:
        measured = by_workload(self.recordings())
        if not measured:
            raise PacelineError(notes.NOTHING_RECORDED.format(self.study.name))
        in_one_process = [ways[Way.ONE_PROCESS] for ways in measured.values()]
        # The workload that suffers most stands for the study.
        worst = max(in_one_process, key=lambda series: (series.trend.shape.worsens, series.trend.slowdown or 0))
        recording = worst.runs[0]
        verdict = judge(recording)
        own_notes = notes.on_recording(recording, verdict)
        done, asked = min(len(series.repeats[0]) for series in in_one_process), self.study.asked(RetrainPlan).times
        if trends.without_steps(recording):
            own_notes.append(explain_idle(recording))
        elif done < asked:
            own_notes.append(f"Only {done} of the {asked} retrainings were made before the study ended.")
        arms = self._arms(measured)
        restarts = []
        for workload, ways in measured.items():
            restarts += trends.restarts(workload, ways)
        result = RetrainResult(
            leading_arm=next(arm for arm in arms if arm.name == recording.info.arm),
            lines=main_lines(recording, verdict) if verdict.changes else (),
            arms=arms,
            restarts=restarts,
        )
        return build_report(self.overview(recording, verdict, own_notes), result)

    def _arms(self, measured: Mapping[str, Ways]) -> list[Arm]:
        failures = Counter(info.arm for info in self.study.infos().values() if info.status == Status.FAILED)
        arms = []
        for ways in measured.values():
            for way in ways:
                arm = trends.arm_of(way, ways)
                arms.append(replace(arm, verdict=verdict_on(way, ways), failed=failures.pop(arm.name, 0)))
        for name, count in failures.items():
            arms.append(Arm(name=name, runs=0, failed=count, verdict=f"Every run of {name} failed."))
        return arms
