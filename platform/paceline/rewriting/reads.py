"""Edits that read values back from a GPU once, after the loop, and not in each round of it."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, devices, flow
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import LOOPS, Node, SourceFile, TextEdits


def _items(source: SourceFile, node: Node) -> list[tuple[cst.Call, cst.Attribute]]:
    calls = source.calls(node, "item")
    return [(one, one.func) for one in calls if isinstance(one.func, cst.Attribute) and not one.args]


def _unread_in(source: SourceFile, line: Node, name: str) -> Node | None:
    """The outermost loop around the line in which nothing else uses the variable, nor any function that it calls."""
    found = None
    for loop in source.loops(line):
        uses = [
            node for one in flow.with_callees(source, loop) for each, node in flow.mentions(source, one) if each == name
        ]
        if any(line not in source.around(node) for node in uses) or source.within(loop, cst.Return):
            break
        found = loop
    return found


def _sum(site: Site, line: cst.AugAssign) -> TextEdits:
    source, items = site.source, _items(site.source, line.value)
    if not items or not isinstance(line.target, cst.Name) or not (loop := _unread_in(source, line, line.target.value)):
        return ()
    name = line.target.value
    counts = source.code(line.value).endswith(".sum().item()") and re.search(r"==|\beq\(", source.code(line.value))
    # Python adds in 64 bits.
    kept = () if counts else tuple(one for _, read in items for one in source.replace(read.attr, "detach().double"))
    kept = kept or tuple(one for call, read in items for one in source.cut(read.value, call))
    return kept + source.after(loop, f"{name} = {'int' if counts else 'float'}({name})")


def _collected(site: Site, call: cst.Call) -> TextEdits:
    source, items = site.source, _items(site.source, call)
    name = source.code(call.func).removesuffix(".append")
    if len(items) != 1 or items[0][0] is not call.args[0].value or not (loop := _unread_in(source, call, name)):
        return ()
    if name != flow.dotted(call.func) or name.startswith("self."):
        return ()
    value = source.fresh("value")
    # A clone, so that it keeps no larger tensor alive, and no later write reaches it.
    after = (
        f"{name}[:] = [{value}.item() if hasattr({value}, {source.quoted('item')}) else {value} for {value} in {name}]"
    )
    return source.replace(items[0][1].attr, "detach().clone") + source.after(loop, after)


def _last(site: Site, line: cst.Assign) -> TextEdits:
    """Only the last round's value is ever used."""
    source, target, items = site.source, line.targets[0].target, _items(site.source, line)
    if len(items) != 1 or not isinstance(target, cst.Name) or not (loop := _unread_in(source, line, target.value)):
        return ()
    if not isinstance(source.parent(source.parent(site.statement)), LOOPS) or source.within(loop, cst.Continue):
        return ()
    later = [one for one in flow.steps_in(source, loop) if source.line(one) > source.line(line)]
    if source.within(loop, cst.Break) or any(
        flow.reads(source, line.value) & flow.changed(source, one) for one in later
    ):
        return ()
    return source.remove(site.statement) + source.after(loop, source.whole(site.statement))


def _in_bulk(site: Site) -> TextEdits:
    """A loop over the elements of tensors, which only ever takes their values."""
    source = site.source
    loop = site.statement if isinstance(site.statement, cst.For) else next(iter(source.loops(site.statement)), None)
    if not isinstance(loop, cst.For):
        return ()
    pairs: list[tuple[Node, Node]] = [(loop.target, loop.iter)]
    if isinstance(loop.iter, cst.Call) and source.code(loop.iter.func) == "zip" and isinstance(loop.target, cst.Tuple):
        pairs = [(one.value, other.value) for one, other in zip(loop.target.elements, loop.iter.args, strict=False)]
    text_edits: TextEdits = ()
    for target, values in pairs:
        uses = [node for name, node in flow.mentions(source, loop.body) if name == source.code(target)]
        reads = [(call, read) for call, read in _items(source, loop.body) if read.value in uses]
        if uses and len(reads) == len(uses) and isinstance(values, (cst.Name, cst.Attribute, cst.Subscript)):
            text_edits += source.wrap(values, "", ".tolist()")
            text_edits += tuple(one for call, read in reads for one in source.cut(read.value, call))
    return text_edits


def read_rarely(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        source = site.source
        if text_edits := _in_bulk(site):
            yield Patch("read the whole tensors back at once", text_edits, site.where)
        if not isinstance(site.statement, cst.SimpleStatementLine) or len(site.statement.body) > 1:
            continue
        forms = [_sum(site, one) for one in source.within(site.statement, cst.AugAssign)]
        forms += [_last(site, one) for one in source.within(site.statement, cst.Assign)]
        forms += [_collected(site, one) for one in site.calls("append") if one.args]
        for text_edits in filter(None, forms):
            yield Patch("read it back once, after the loop", text_edits, site.where)
        if any(devices.is_alone(site, call) for call in site.calls(r"cuda\.synchronize")):
            differs = "the script's own timings no longer wait for the GPU"
            yield Patch(
                "remove synchronize()", source.remove(site.statement), site.where, Tier.BEHAVIOUR, differs, True
            )
