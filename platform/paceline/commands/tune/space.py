"""What `tune` searches: what was asked for or the settings offer, less what can do nothing here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from paceline.analysis.evidence import Evidence
from paceline.core.change import NO_CHANGE, Change, Value
from paceline.rules.detection import suspects_in
from paceline.rules.setting import Range, Setting, Space, TuningFacts, all_settings

_UNKNOWN_SHARE = 0.5  # of the time: where a suspect ranks whose share was not measured


@dataclass(frozen=True, kw_only=True)
class TunePlan:
    """The options of `tune`."""

    trials: int
    space: Space | None
    same_result: bool
    times: int | None  # retrainings in a trial


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    """The space that is searched, as chosen after the profiling run."""

    space: Space
    left_out: Mapping[str, str]  # and why
    current: Change  # the value that each searched setting has in the script
    name: str  # of the Optuna study


def changes_arithmetic(name: str, placeholders: Collection[str]) -> bool:
    """Whether a setting may change the result. What a flag of the script's own does cannot be known, so it counts."""
    return name in placeholders or (name in all_settings() and all_settings()[name].changes_arithmetic)


def suggested(evidence: Evidence) -> list[Change]:
    """Return the interventions that the evidence points to, the likeliest first; then the first of each together."""
    suggestions = []
    together = NO_CHANGE
    for suspect in sorted(suspects_in(evidence), key=lambda found: -(found.hypothesis.share or _UNKNOWN_SHARE)):
        changes = [intervention.change for intervention in suspect.hypothesis.interventions]
        usable = list(filter(_can_be_recommended, changes))
        if usable:
            suggestions += usable
            together = usable[0] | together
    return [*suggestions, together]


def _can_be_recommended(change: Change) -> bool:
    return not change.edits and not any(all_settings()[name].only_measures for name in change)


def _default_space(evidence: Evidence, facts: TuningFacts) -> Space:
    space: dict[str, list[Value]] = {}
    for name, setting in all_settings().items():
        if choices := setting.choices(facts):
            space[name] = list(choices)
    for change in suggested(evidence):
        for name, value in change.items():
            space[name] = [False, True] if value is True else list(dict.fromkeys([*space.get(name, []), value]))
    return space


def _why_left_out(name: str, plan: TunePlan, evidence: Evidence) -> str | None:
    """Return why the options rule a setting out, if they do."""
    if plan.same_result and changes_arithmetic(name.replace("-", "_"), ()):
        return "it changes the arithmetic (--same-result)"
    if plan.same_result and evidence.recording.steps["loss"].isna().all():
        return "no loss was seen, which could show that it keeps the result (--same-result)"
    if plan.space is None and name in evidence.recording.info.settings:
        return "it is fixed by --set"
    return None


def _possible_values(
    setting: type[Setting] | None, values: Sequence[Value], current: Value, facts: TuningFacts
) -> tuple[list[Value], dict[Value, str]]:
    """Return the values that can be tried here, with the script's own; and for each other a template of why not."""
    lacking = {}
    for value in values:
        if setting and value != current and (why := setting.lacking(value, facts)):
            lacking[value] = why
    possible = list(dict.fromkeys([*(value for value in values if value not in lacking), current]))
    if all(type(value) in (int, float) for value in possible):
        possible.sort(key=float)
    return possible, lacking


def narrowed(plan: TunePlan, evidence: Evidence, facts: TuningFacts, study_name: str) -> SearchPlan:
    """Return what is worth searching, with the script's own values among the choices; and why the rest is not."""
    info = evidence.recording.info
    space: dict[str, Sequence[Value] | Range] = {}
    left_out: dict[str, str] = {}
    current = {}
    for name, values in (plan.space or _default_space(evidence, facts)).items():
        setting = None if name in info.placeholders else all_settings()[name]
        current[name] = info.settings[name] if name in info.settings or setting is None else setting.own_value(facts)
        why_no_effect = setting.why_no_effect(facts) if setting else None
        if why := why_no_effect or _why_left_out(name, plan, evidence):
            left_out[name] = why
            continue
        if isinstance(values, Range):
            space[name] = values
            continue
        possible, lacking = _possible_values(setting, values, current[name], facts)
        if len(possible) == 1:
            template = next(iter(lacking.values()), "it has one possible value here")
            left_out[name] = template.format(" or ".join(map(str, lacking)))
        else:
            space[name] = possible
            left_out |= {f"{name}={value}": template.format("it") for value, template in lacking.items()}
    return SearchPlan(space=space, left_out=left_out, current=Change(current).only(space), name=study_name)


def change_at(point: Change, current: Change, own_workers: Value | None) -> Change:
    """Return what a point of the space changes. Points that differ only in what has no effect come out equal."""
    change = Change(dict(sorted(point.items()))).beyond(current)
    has_workers = point.get("workers", own_workers)
    return change if has_workers else change.without("persistent_workers")
