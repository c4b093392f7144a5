"""Detach the loop-carried tensor that keeps earlier steps' graphs alive."""

from collections.abc import Iterable, Iterator

import libcst as cst

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.probe.instruments.graph import GraphSize
from paceline.rewriting import Patch, Tier, flow
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import TextEdits
from paceline.rules.fix import Fix

_DIFFERS = "gradients no longer reach back into earlier steps"


class GraphGrowthFix(Fix):
    """Offers several forms, since syntax does not say whether the value is a tensor, a tuple or at first a number."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        carrier = next((reading for reading in project.evidence.events(GraphSize) if reading.name), None)
        site = project.site(carrier.site) if carrier else None
        if carrier is None or site is None:
            return
        for text_edits in _ways_to_detach(project, site, str(carrier.name)):
            if text_edits:
                yield Patch(f"detach {carrier.name}", text_edits, site.where, Tier.BEHAVIOUR, _DIFFERS)


def _ways_to_detach(project: Project, site: Site, name: str) -> Iterator[TextEdits]:
    source = site.source
    for accumulation in source.within(site.statement, cst.AugAssign):
        yield source.call_method_on(accumulation.value, "detach()")
    for call in site.calls("append"):
        yield source.call_method_on(call.args[0].value, "detach()")

    # The recording may know `self.state` as `model.state`.
    attribute = name.rpartition(".")[2]
    uses = [node for variable, node in flow.mentions(source, site.statement) if variable.split(".")[-1] == attribute]
    if not uses:
        return
    for assignment in source.within(site.statement, cst.Assign):
        detached_reads: TextEdits = ()
        for node in uses:
            if source.is_inside(node, assignment.value) or node is assignment.value:
                detached_reads += source.wrap(node, "", ".detach()")
        yield detached_reads
        yield from _detach_after_update(project, site, source.code(uses[0]))


def _detach_after_update(project: Project, site: Site, variable: str) -> Iterator[TextEdits]:
    source = site.source
    loops = source.loops(site.statement)
    training = [statement for statement in loops[0].body.body if project.trains(source, statement)] if loops else []
    if not training:
        return
    last = max([training[-1], site.statement], key=source.line)
    for detached in (f"{variable}.detach()", f"tuple(part.detach() for part in {variable})"):
        yield source.insert_after(last, f"{variable} = {detached}", level=training[-1])
