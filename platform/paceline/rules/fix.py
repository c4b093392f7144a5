"""The part of a rule that edits the user's source."""

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping

from paceline.core.catalog import classes_in_rules, rule_of
from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch
from paceline.rewriting.project import Project
from paceline.rules.cause import Hypothesis
from paceline.rules.setting import all_settings, does_something


class Fix:
    """Proposes patches for one rule. A patch is only a proposal until a paired test has judged it."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        """Patches that would remove the cause, the likeliest first. By default, its interventions' settings."""
        patches = []
        for intervention in hypothesis.interventions:
            patches += patches_for(intervention.settings, project, hypothesis.where)
        return patches

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        """The ways to write the rule's setting into the source. `where` is the suspected line, if there is one."""
        return ()

    def improvements(self, project: Project) -> Iterable[Patch]:
        """Patches that may pay although nothing is at fault."""
        return ()


def fix_for(rule: str) -> Fix:
    fix: Fix = classes_in_rules("fix", Fix).get(rule, Fix)()
    return fix


def patches_for(settings: Mapping[str, Value], project: Project, where: Location | None) -> list[Patch]:
    """The ways to write all of these settings at once."""
    ways = [
        list(fix_for(rule_of(all_settings()[name])).for_setting(value, project, where))
        for name, value in settings.items()
        if does_something(name, value)
    ]
    return [functools.reduce(operator.add, parts) for parts in itertools.product(*ways) if parts]
