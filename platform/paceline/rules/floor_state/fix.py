"""Edits of the user's source for `floor_state`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.probe.instruments.tiny_numbers import SQUARES, TinyShares
from paceline.rewriting import Patch, model
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.floor_state.runtime import STATE_FLOOR


class FloorStateFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        seen = [name for one in project.evidence.events(TinyShares) for name in one.shares if name in SQUARES]
        return model.floor_state(project, seen[0], STATE_FLOOR) if seen else ()
