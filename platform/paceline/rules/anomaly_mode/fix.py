"""Turn autograd's anomaly detection off."""

from collections.abc import Iterable, Iterator

import libcst as cst

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project, Site
from paceline.rules.fix import Fix


class AnomalyModeFix(Fix):
    """Removes the call or the `with` block that turns it on, or else changes a trainer's argument."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        site = project.site(where)
        if site is not None:
            yield from _remove_switch(site)
        yield from arguments.change_in_any_call(project, "detect_anomaly", "True", "False", Tier.EXACT)


def _remove_switch(site: Site) -> Iterator[Patch]:
    if not site.calls("(set_)?detect_anomaly|set_anomaly_enabled"):
        return
    statement = site.statement
    if isinstance(statement, cst.With) and len(statement.items) == 1:
        text_edits = site.source.unnest(statement)
    elif isinstance(statement, cst.SimpleStatementLine):
        text_edits = site.source.remove(statement)
    else:
        return
    yield Patch("turn anomaly detection off", text_edits, site.where)
