"""Edits of the user's source for `graph_growth`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.probe.instruments.graph import GraphSize
from paceline.rewriting import Patch, loop_carried
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class GraphGrowthFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        carriers = [one for one in project.evidence.events(GraphSize) if one.name][:1]
        return [patch for one in carriers for patch in loop_carried.detach(project, one.site, str(one.name))]
