"""`tune`: which settings keep it fast to the end?"""

import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

from paceline.analysis import statistics
from paceline.analysis.evidence import Evidence
from paceline.analysis.verdict import judge
from paceline.cluster.runner.request import Request, Resources
from paceline.commands import lifecycle
from paceline.commands import options as shared
from paceline.commands.fix.rounds import change_of
from paceline.commands.fix.sections import patch_file
from paceline.commands.tune import space as spaces
from paceline.commands.tune.search import Search, open_storage
from paceline.commands.tune.sections import on_tuning
from paceline.commands.tune.selection import Selection
from paceline.commands.tune.space import SearchPlan, TunePlan
from paceline.commands.tune.trials import Stage, Trials, TuneLabels
from paceline.core.change import NO_CHANGE, Change, TextEdit
from paceline.core.errors import PacelineError, UsageError, check_count
from paceline.core.redaction import seal
from paceline.core.workload import text_edits as splicing
from paceline.core.workload.prepare import WorkloadLike, prepare
from paceline.core.workload.program import ProgramKind
from paceline.report import hints, notes
from paceline.report.outcome import Outcome, Tuning
from paceline.report.result import Result
from paceline.report.tracking.stores import optuna_url
from paceline.rewriting.project import Project
from paceline.rules import parsing
from paceline.rules.finding import suspects_in
from paceline.rules.fix import patches_for
from paceline.rules.setting import Range, ScriptFacts, all_settings, does_something
from paceline.storage.recording.recording import Recording
from paceline.storage.study import Study
from paceline.study.engine.command import Batch, Command, Context

_LONGEST_TRIAL_SECONDS = 120


def tune(
    workload: WorkloadLike,
    *,
    trials: int = 20,
    space: Mapping[str, object] | str | os.PathLike[str] | None = None,
    same_result: bool = False,
    times: int | None = None,
    storage: str | None = None,
    name: str | None = None,
    **options: Unpack[shared.Shared],
) -> Result:
    """Have Optuna search for the highest rate that is sustained to the end, and confirm the winner.

    `space` maps settings to lists of values, or to {"low", "high", "log"}; or names a TOML file of
    the same. `same_result` leaves out what changes the arithmetic. With `times`, a trial is so many
    retrainings, and `restart_every` can be searched. `storage` is any Optuna URL.

        result = paceline.tune("train.py", space={"threads": [1, 2, 4], "batch_size": [64, 256]})
        print(result.best, result.speedup)
    """
    program = prepare(workload)
    checked = shared.check(options, [program])
    check_count("trials", trials, 1, shared.MOST_TRIALS)
    check_count("times", times, 2, shared.MOST_RETRAININGS)
    parsed = None if space is None else parsing.parse_space(space, program.placeholders)
    first = {}  # the script as it is has the first value of each of its placeholders, or a function's default
    for key, values in (parsed or {}).items():
        if key in program.placeholders:
            value = program.defaults.get(key, values.low if isinstance(values, Range) else values[0])
            first[key] = seal(key, value) if isinstance(value, str) else value
    if storage is not None:
        open_storage(storage)
    given = checked.but(settings=Change(first) | checked.options.settings, storage=storage)
    plan = TunePlan(trials=trials, space=parsed, same_result=same_result, times=times)
    return lifecycle.start(Tune, name or program.name, [program], given, plan)


class Tune(Command):
    name = "tune"

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._plan = study.asked(TunePlan)
        self._trials = Trials(self._plan, self.options.steps, self.options.max_memory)

    def _update(self) -> None:
        for recording in self.new_recordings():
            self._trials.add(recording)

    def _request(self, labels: TuneLabels, **more: Any) -> Request:
        change = self.options.settings | labels.change
        overrides = labels.change.without(*self._program.placeholders)
        start_up = sum(all_settings()[name].start_up_seconds for name, value in overrides.items() if value)
        return Request(
            program=self._program,
            arm=str(labels.change),
            change=change,
            resources=Resources(node=labels.on),
            steps=self._trials.steps_for(labels.change) or self.options.steps,
            rounds=min(int(change.get("restart_every", 10**9)), self._plan.times or 1),
            hang_after=self._trials.seconds_to_hang() + start_up if labels.change else None,
            seed=labels.seed,
            seed_offset=labels.seed,
            labels=labels,
            **more,
        )

    def batches(self, context: Context) -> Iterator[Batch]:
        self._program = context.programs[0]
        self._update()
        for batch in self._stages(context):
            yield batch
            for recording in self.arrived_recordings():
                self._trials.add(recording)

    def _stages(self, context: Context) -> Iterator[Batch]:
        plan, study, nodes = self._plan, self.study, context.nodes
        seconds = min(_LONGEST_TRIAL_SECONDS, max(1.0, context.seconds_left() / (min(plan.trials, 20) / 2 + 8)))
        limit = None if self.options.steps or plan.times else seconds
        yield Batch([[self._request(TuneLabels(role=Stage.LOOK), inspect=True, seconds=limit)]], "a first look")
        self.require_steps(recording := Recording(study.usable_folders()[0]))
        if not self._trials.runs[Stage.LOOK]:
            raise UsageError(
                f"{self._program.name} made one step, which gives no rate. Give it more steps or --budget."
            )
        evidence = Evidence(recording)
        look = ScriptFacts(
            effect=recording.effect,
            events=recording.events,
            has_module=recording.has_module,
            trainings=evidence.verdict.trainings,
            times=plan.times,
            cpus=int(max(node.cpus for node in nodes)),
            cpu_types=recording.info.machine.cpu_types,
            backends={node.backend for node in nodes if node.gpus},
        )
        name = f"{study.name}-{study.plan.id[:6]}"  # a folder's name can come round again
        chosen = study.decided("search", SearchPlan) or study.decide(
            "search", spaces.narrowed(plan, evidence, look, name)
        )
        for setting, why in chosen.left_out.items():
            context.say(f"Left out: {setting}, since {why}.")
        if not chosen.space:
            return
        context.say(f"Searching {', '.join(chosen.space)}.")
        change_at = functools.partial(
            spaces.change_at, current=chosen.current, own_workers=recording.effect.get("workers")
        )
        search = Search(optuna_url(study, context.storage), chosen.name, chosen.space, change_at)
        if len(nodes := context.nodes_for(self._request(TuneLabels(role=Stage.BASELINE)))) > 1:
            yield Batch([[self._request(TuneLabels(role=Stage.BASELINE, on=node.name))] for node in nodes], "baselines")
        first = [chosen.current | one.only(chosen.space) for one in (NO_CHANGE, *spaces.suggested(evidence))]
        yield from self._search(context, search, first)
        yield from self._choose(context)
        study.decide("importance", search.importance())

    def _search(self, context: Context, search: Search, first: list[Change]) -> Iterator[Batch]:
        trials, request = self._trials, self._request
        while True:
            batch = search.unfinished()  # those that an interrupted study left open come first
            needed = Selection(trials).seconds_needed(self.options.budget)
            # Until a setting has been tried there is nothing to choose among.
            needed = needed if trials.has_tried_a_change else min(needed, trials.look.info.seconds)
            while context.seconds_left() > needed and len(batch) < context.slots and search.count < self._plan.trials:
                if not search.ask(first):
                    self.study.decide("exhausted", True)
                    break
                batch = search.unfinished()
            if search.refused:
                self.study.decide("refused trials", search.refused)
            if not batch:
                return
            new = [
                TuneLabels(role=Stage.TRIAL, change=one, trial=n)
                for n, one in batch.items()
                if n not in trials.by_number
            ]
            blocks = [[request(labels, seconds=trials.seconds_to_lose(labels.change))] for labels in new]
            yield Batch(blocks, f"trial {max(batch) + 1} of {self._plan.trials}", again=True)
            if trials.needs_spread():
                spread = [[request(TuneLabels(role=Stage.SPREAD, seed=seed))] for seed in (1, 2)]
                yield Batch(spread, "measuring how the loss varies with the seed")
            for number in (number for number in batch if number in trials.by_number):
                search.tell(trials.judge(number))

    def _choose(self, context: Context) -> Iterator[Batch]:
        trials, selection, request = self._trials, Selection(self._trials), self._request
        labels = functools.partial(TuneLabels, after=len(trials.by_number))

        def may_choose() -> bool:
            return not selection.rounds(Stage.CONFIRM) and context.seconds_left() > selection.seconds_needed(
                self.options.budget
            )

        while may_choose() and (number := selection.round_to_select()) is not None:
            block = [request(labels(role=Stage.SELECT, change=one, round=number)) for one in selection.contenders()]
            yield Batch([block], "choosing among the leaders", again=True)
        tried = None  # a setting that gains nothing can ride along with one that does
        while (leader := selection.candidate()) != tried and (simpler := selection.simpler_than(leader)):
            for number in (number for number in range(selection.trims) if may_choose()):
                trim = functools.partial(labels, role=Stage.TRIM, of=leader, round=number)
                block = [request(trim(change=one), seconds=trials.seconds_to_lose(one)) for one in simpler]
                yield Batch([[request(trim(change=leader)), *block]], "checking that each setting is needed")
            tried = leader
        while rounds := selection.rounds_to_confirm(context.seconds_left()):
            pair = NO_CHANGE, selection.candidate()
            blocks = [[request(labels(role=Stage.CONFIRM, change=one, round=n)) for one in pair] for n in rounds]
            if text_edits := self._write_as_code(pair[1]):
                change = self.options.settings | Change(text_edits=text_edits)
                for n, block in zip(rounds, blocks, strict=True):
                    block.append(
                        replace(
                            block[1],
                            arm="patched",
                            change=change,
                            labels=labels(role=Stage.PATCHED, change=pair[1], round=n),
                        )
                    )
            yield Batch(blocks, "confirming")

    def _write_as_code(self, candidate: Change) -> tuple[TextEdit, ...]:
        """Empty unless all of its settings can be."""
        program, evidence = self._program, Evidence(Recording(self.study.folder / "runs" / self._trials.look.run))
        if (
            program.kind == ProgramKind.FUNCTION
            or self._plan.times
            or candidate.only([*program.placeholders, *self.options.settings])
        ):
            return ()
        project, suspects = Project(program, evidence), suspects_in(evidence)
        patches = []
        for name, value in candidate.items():
            places = [
                one.hypothesis.where
                for one in suspects
                if any(name in intervention.settings for intervention in one.hypothesis.interventions)
            ]
            if not (ways := patches_for({name: value}, project, next(iter(places), None))):
                return ()
            patches.append(ways[0])
        text_edits = change_of(patches).text_edits
        diff = None if splicing.clash(text_edits) else splicing.diff(program, text_edits)
        return text_edits if self.study.decide(f"patch {candidate}", diff) else ()

    def read(self) -> Outcome:
        self._update()
        study, trials, times = self.study, self._trials, self._plan.times
        if not trials.runs[Stage.LOOK] or (search := study.decided("search", SearchPlan)) is None:
            raise PacelineError(
                f"{study.name} ended before its first trial. `{hints.on_study('resume', study)}` goes on."
            )
        look, selection, path = trials.look, Selection(trials), str(study.folder / "settings.toml")
        best, own = selection.candidate() if selection.wins() else NO_CHANGE, look.info.placeholders
        margin, loss = trials.loss_gap(look), look.loss_at(look.samples)
        command, *options = ["retrain", "--times", str(times)] if times else ["run"]
        tuning = Tuning(
            trials=trials.judged(),
            search=search,
            best=best,
            candidate=selection.candidate(),
            speedup=selection.confirmed()[0],
            pairs=statistics.pairs_at_last_look(len(selection.pairs())),
            importance=study.decided("importance", dict[str, float]) or {},
            same_result=self._plan.same_result,
            changes_arithmetic=[name for name in search.space if spaces.changes_arithmetic(name, own)],
            code=[
                f"{name}={value}  # your own argument"
                if name in own
                else all_settings()[name].as_code(value, look.effect)
                for name, value in best.items()
                if name in own or does_something(name, value)
            ],
            loss_margin=margin[1] if margin else None,
            loss_tolerance=margin[1] / abs(loss[0]) if margin and loss and loss[0] else None,
            settings_file=path if best else None,
            apply_with=hints.on_workload(command, study, *options, "--settings", path) if best else None,
        )
        verdict = judge(recording := Recording(study.folder / "runs" / look.run))
        own_notes = [*on_tuning(study, trials, tuning), *notes.on_recording(recording, verdict)]
        diff, gain = study.decided(f"patch {best}", splicing.Diff), selection.patch_gain() if best else None
        patch = patch_file(study, diff, gain) if diff and gain else None
        return replace(self.outcome(recording, verdict, own_notes), arms=selection.arms(), tuning=tuning, patch=patch)
