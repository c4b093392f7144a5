"""Turn autograd's anomaly detection off."""

from collections.abc import Iterable, Iterator

import libcst as cst

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project, Site
from paceline.rules.fix import Fix

_ENABLING_CALLS = "(set_)?detect_anomaly|set_anomaly_enabled"


class AnomalyModeFix(Fix):
    """Removes the call or the `with` block that turns it on. Also offers to change a trainer's argument."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        site = project.site(where)
        if site is not None:
            yield from _remove_enabling_call(site)
        yield from arguments.change_in_any_call(project, "detect_anomaly", old="True", new="False", tier=Tier.EXACT)


def _remove_enabling_call(site: Site) -> Iterator[Patch]:
    statement = site.statement
    if site.is_only_a_call_to(_ENABLING_CALLS):
        text_edits = site.source.remove(statement)
    elif isinstance(statement, cst.With) and len(statement.items) == 1 and site.calls(_ENABLING_CALLS):
        text_edits = site.source.unnest(statement)  # its body takes its place
    else:
        return
    yield Patch("turn anomaly detection off", text_edits, site.where)
