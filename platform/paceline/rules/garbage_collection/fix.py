"""Keep Python's garbage collector from interrupting the training."""

from collections.abc import Iterable, Iterator

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, imports
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class GarbageCollectionFix(Fix):
    """Removes an explicit `gc.collect()`, or else makes the automatic collections rarer and shorter."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        site = project.site(where)
        if site is None or not site.is_only_a_call_to(r"gc\.collect"):
            return _quiet_collector(project)
        source = site.source
        text_edits = source.remove(site.statement) + imports.drop_if_unused(source, "gc", site.statement)
        return [Patch("remove gc.collect()", text_edits, site.where)]


def _quiet_collector(project: Project) -> Iterator[Patch]:
    chain = project.evidence.owners.trained.chain
    outermost_call = project.site(chain[0]) if chain else None
    if outermost_call is None:
        return
    source = outermost_call.source
    loops = source.loops(outermost_call.statement)
    training = loops[-1] if loops else outermost_call.statement
    gc, text_edits = imports.require(source, "gc")
    lines = f"{gc}.freeze()  # spare the collector what the set-up has made\n{gc}.set_threshold(50_000, 20, 100)"
    yield Patch("quiet the collector", text_edits + source.insert_before(training, lines), source.where(training))
