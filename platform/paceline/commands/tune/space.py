"""What `tune` searches: what was asked for or the settings offer, less what can do nothing here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from paceline.analysis.evidence import Evidence
from paceline.core.change import NO_CHANGE, Change, Value
from paceline.rules.finding import suspects_in
from paceline.rules.setting import Range, ScriptFacts, Space, all_settings


@dataclass(frozen=True, kw_only=True)
class TunePlan:
    trials: int
    space: Space | None
    same_result: bool
    times: int | None


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    space: Space
    left_out: Mapping[str, str]  # and why
    current: Change  # the value that each searched setting has in the script
    name: str  # of the Optuna study


def changes_arithmetic(name: str, own: Collection[str]) -> bool:
    """What a flag of the script's own does cannot be known, so it counts."""
    return name in own or (name in all_settings() and all_settings()[name].changes_arithmetic)


def suggested(evidence: Evidence) -> list[Change]:
    """The remedies that the evidence points to, the likeliest first, and all of those together."""
    usable, together = [], NO_CHANGE
    for suspect in sorted(suspects_in(evidence), key=lambda one: -(one.hypothesis.share or 0.5)):
        changes = [one.change for one in suspect.hypothesis.interventions]
        changes = [
            one for one in changes if not one.edits and not any(all_settings()[name].only_measures for name in one)
        ]
        usable += changes
        together = changes[0] | together if changes else together
    return [*usable, together]


def _default(evidence: Evidence, look: ScriptFacts) -> Space:
    space = {name: list(choices) for name, setting in all_settings().items() if (choices := setting.choices(look))}
    for name, value in (pair for intervention in suggested(evidence) for pair in intervention.items()):
        space[name] = [False, True] if value is True else list(dict.fromkeys([*space.get(name, []), value]))
    return space


def narrowed(plan: TunePlan, evidence: Evidence, look: ScriptFacts, name: str) -> SearchPlan:
    """What is worth searching, with the script's own values among the choices; and why the rest is not."""
    base, own = evidence.recording.info.settings, evidence.recording.info.placeholders
    left_out: dict[str, str] = {}
    kept, current = {}, {}
    for key, values in (plan.space or _default(evidence, look)).items():
        setting = None if key in own else all_settings()[key]
        current[key] = base[key] if key in base or setting is None else setting.own_value(look)
        why = setting.why_idle(look) if setting else None
        if why is None and plan.same_result and changes_arithmetic(key.replace("-", "_"), ()):
            why = "it changes the arithmetic (--same-result)"
        if why is None and plan.same_result and evidence.recording.steps["loss"].isna().all():
            why = "no loss was seen, which could show that it keeps the result (--same-result)"
        if why is None and plan.space is None and key in base:
            why = "it is fixed by --set"
        if why is None and not isinstance(values, Range):
            absent = {
                one: lack for one in values if setting and one != current[key] and (lack := setting.lacking(one, look))
            }
            values = list(dict.fromkeys([*(value for value in values if value not in absent), current[key]]))
            values = sorted(values, key=float) if all(type(value) in (int, float) for value in values) else values
            if len(values) == 1:
                why = next(iter(absent.values()), "it has one possible value here").format(
                    " or ".join(map(str, absent))
                )
            else:
                left_out |= {f"{key}={value}": lack.format("it") for value, lack in absent.items()}
        if why is None:
            kept[key] = values
        else:
            left_out[key] = why
    return SearchPlan(space=kept, left_out=left_out, current=Change(current).only(kept), name=name)


def change_at(point: Change, current: Change, own_workers: Value | None) -> Change:
    """What a point of the space changes. Points that differ only in what has no effect come out equal."""
    changed = Change(dict(sorted(point.items()))).beyond(current)
    return changed if point.get("workers", own_workers) else changed.without("persistent_workers")
