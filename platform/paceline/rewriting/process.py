"""Edits of what holds for the whole process: thread pools, the collector, anomaly detection, subnormal numbers."""

from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments, imports
from paceline.rewriting.project import Project


def call_at_start(project: Project, function: str, value: object, summary: str) -> Iterator[Patch]:
    """A function of torch's: where the script calls it, or else before any work."""
    calls = [(one, call) for one in project.holding(function) for call in one.calls(one.module, rf"torch\.{function}")]
    for source, call in [pair for pair in calls if pair[1].args][-1:]:
        target = arguments.literal_behind(project, source, call.args[0].value) or call.args[0].value
        yield Patch(summary, source.replace(target, str(value)), source.where(call), Tier.NUMERICS)
    for source in project.main() if not calls else ():
        torch, text_edits = imports.imported(source, "torch")
        text_edits += imports.after_imports(source, f"{torch}.{function}({value})")
        yield Patch(summary, text_edits, None, Tier.NUMERICS)


def variable_at_start(project: Project, name: str, value: object, summary: str) -> Iterator[Patch]:
    for source in project.main():
        known = imports.leading(source)
        libraries = [one for one, module in known if not imports.is_standard(module)]
        early = (
            [
                one
                for one, _ in known
                if source.code(one) == "import os" and source.line(one) < source.line(libraries[0])
            ]
            if libraries
            else []
        )
        line = f"os.environ[{source.quoted(name)}] = {source.quoted(str(value))}  # before the libraries load"
        for first in libraries[:1]:
            yield Patch(summary, source.before(first, "import os\n\n" * (not early) + line + "\n"), None, Tier.NUMERICS)


def quiet_collector(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        source = site.source
        for call in site.calls(r"gc\.collect"):
            if isinstance(source.parent(call), cst.Expr) and source.code(site.statement) == source.code(call):
                text_edits = source.remove(site.statement) + imports.without_unused(source, "gc", [call])
                yield Patch("remove gc.collect()", text_edits, site.where)
                return
    for site in project.at(*project.evidence.owners.trained.chain[:1]):
        source = site.source
        gc, text_edits = imports.imported(source, "gc")
        lines = f"{gc}.freeze()  # spare the collector what the set-up has made\n{gc}.set_threshold(50_000, 20, 100)"
        loop = [site.statement, *source.loops(site.statement)][-1]
        yield Patch("quiet the collector", text_edits + source.before(loop, lines), source.where(loop))


def anomaly_off(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        for _ in site.calls("(set_)?detect_anomaly|set_anomaly_enabled")[:1]:
            source, statement = site.source, site.statement
            alone = isinstance(statement, cst.With) and len(statement.items) == 1
            if alone or isinstance(statement, cst.SimpleStatementLine):
                text_edits = source.unnest(statement) if isinstance(statement, cst.With) else source.remove(statement)
                yield Patch("turn anomaly detection off", text_edits, site.where)
    yield from arguments.change_everywhere(project, "detect_anomaly", "True", "False", Tier.EXACT)
