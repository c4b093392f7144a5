"""Search a collection that never changes by its hashes, which are worked out once."""

from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, flow, imports, purity
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import Node, TextEdits


def _made_once(site: Site, name: str, suffix: str, value: str) -> tuple[str, TextEdits] | None:
    """The code that stands for a value made of that variable, and the splices that define it."""
    source, function = site.source, site.source.function(site.statement)
    fresh = source.fresh(f"{name.rpartition('.')[2].lower()}_{suffix}")
    functools, text_edits = imports.imported(source, "functools")
    if function and name.startswith("self."):
        lines = f"@{functools}.cached_property\n" + source.block(f"def {fresh}(self):", f"return {value}")
        return f"self.{fresh}", text_edits + source.after(function, f"\n{lines}")
    if function and name not in purity.own_names(source, function):
        lines = f"@{functools}.cache\n" + source.block(f"def {fresh}():", f"return {value}")
        return f"{fresh}()", text_edits + imports.define(source, function, lines)
    loops = [one for one in source.loops(site.statement) if name not in flow.changed(source, one)]
    return (fresh, source.before(loops[-1], f"{fresh} = {value}")) if loops else None


def _kept(project: Project, site: Site, collection: Node, suffix: str, form: str) -> tuple[str, TextEdits] | None:
    source, name = site.source, site.source.code(collection)
    passing = name in {one for one, _ in flow.mentions(source, site.statement)} - flow.reads(source, site.statement)
    if name != flow.dotted(collection) or passing or not purity.is_steady(project, source, collection):
        return None
    return _made_once(site, name, suffix, form.format(name))


def by_hash(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        source, text_edits = site.source, dict[object, TextEdits]()
        header = getattr(site.statement, "test", site.statement)
        if isinstance(header, cst.BaseCompoundStatement):
            continue
        for test in source.within(header, cst.ComparisonTarget):
            own: Node = test.comparator
            if isinstance(own, cst.Call) and own in source.calls(own, "set|list|tuple") and len(own.args) == 1:
                own = own.args[0].value
            if isinstance(test.operator, (cst.In, cst.NotIn)) and (kept := _kept(project, site, own, "set", "set({})")):
                text_edits |= {kept[0]: kept[1], test: source.replace(test.comparator, kept[0])}
        # A missing key raises another error than index() does.
        for call in site.calls("index") if not list(project.holding("except ValueError")) else ():
            first = "{{key: at for at, key in reversed(list(enumerate({})))}}"
            sole = isinstance(call.func, cst.Attribute) and len(call.args) == 1 and call.func.value
            if sole and (kept := _kept(project, site, sole, "positions", first)):
                text_edits |= {
                    kept[0]: kept[1],
                    call: source.replace(call, f"{kept[0]}[{source.code(call.args[0].value)}]"),
                }
        if text_edits:
            together = tuple(dict.fromkeys(one for part in text_edits.values() for one in part))
            yield Patch("look it up by its hash", together, site.where)
