"""Read values back from a GPU once, after the loop, and not in each iteration."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import libcst as cst

from paceline.rewriting import Patch, Tier, flow
from paceline.rewriting.parsed import Loop, Node
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import SourceFile, TextEdits
from paceline.rules.fix import Fix, combined
from paceline.rules.host_sync.detect import read_back_sites
from paceline.rules.hypothesis import Hypothesis


class ItemCall(NamedTuple):
    """A call `tensor.item()`, and its `tensor.item` part."""

    call: cst.Call
    method: cst.Attribute


class HostSyncFix(Fix):
    """One read that stays makes the host wait as before, so all that can go are also tried together."""

    def for_hypothesis(self, hypothesis: Hypothesis, project: Project) -> Iterable[Patch]:
        patches = []
        for where in dict.fromkeys([hypothesis.where, *read_back_sites(project.evidence)]):
            site = project.site(where)
            patch = next(_patches_at(site), None) if site else None
            if patch is not None:
                patches.append(patch)
        if len(patches) > 1:
            return [replace(combined(patches), summary="read values back rarely"), patches[0]]
        return patches


def _patches_at(site: Site) -> Iterator[Patch]:
    source, statement = site.source, site.statement
    in_bulk = _read_whole_tensors(site)
    if in_bulk:
        yield Patch("read the whole tensors back at once", in_bulk, site.where)
    if not isinstance(statement, cst.SimpleStatementLine) or len(statement.body) > 1:
        return
    forms = [_sum_on_device(source, node) for node in source.within(statement, cst.AugAssign)]
    forms += [_read_last_value(site, node) for node in source.within(statement, cst.Assign)]
    forms += [_collect_on_device(source, call) for call in site.calls("append") if call.args]
    for text_edits in filter(None, forms):
        yield Patch("read it back once, after the loop", text_edits, site.where)
    if site.is_only_a_call_to(r"cuda\.synchronize"):
        differs = "the script's own timings no longer wait for the GPU"
        yield Patch("remove synchronize()", source.remove(statement), site.where, Tier.BEHAVIOUR, differs, visible=True)


def _item_calls(source: SourceFile, node: Node) -> list[ItemCall]:
    calls = source.calls(node, "item")
    return [ItemCall(call, call.func) for call in calls if isinstance(call.func, cst.Attribute) and not call.args]


def _drop_item_calls(source: SourceFile, items: Iterable[ItemCall]) -> TextEdits:
    text_edits: TextEdits = ()
    for item in items:
        text_edits += source.cut(item.method.value, item.call)
    return text_edits


def _outermost_loop_without_use(source: SourceFile, writer: Node, name: str) -> Loop | None:
    """Return the outermost loop in which only `writer` uses the variable, counting the functions that it calls."""
    outermost = None
    for loop in source.loops(writer):
        uses = [use for part in flow.with_callees(source, loop) for use in flow.uses_of(source, name, part)]
        if source.contains(loop, cst.Return) or not all(source.is_inside(use, writer) for use in uses):
            break
        outermost = loop
    return outermost


def _sum_on_device(source: SourceFile, addition: cst.AugAssign) -> TextEdits:
    """For `total += loss.item()`."""
    items = _item_calls(source, addition.value)
    if not items or not isinstance(addition.target, cst.Name):
        return ()
    name = addition.target.value
    loop = _outermost_loop_without_use(source, addition, name)
    if loop is None:
        return ()
    added = source.code(addition.value)
    if added.endswith(".sum().item()") and re.search(r"==|\beq\(", added):  # a count, which stays whole
        return _drop_item_calls(source, items) + source.insert_after(loop, f"{name} = int({name})")
    text_edits: TextEdits = ()
    for item in items:
        text_edits += source.replace(item.method.attr, "detach().double")  # Python adds in 64 bits
    return text_edits + source.insert_after(loop, f"{name} = float({name})")


def _collect_on_device(source: SourceFile, append: cst.Call) -> TextEdits:
    """For `losses.append(loss.item())`."""
    items = _item_calls(source, append)
    if len(items) != 1 or items[0].call is not append.args[0].value:
        return ()
    name = source.code(append.func).removesuffix(".append")
    if name != flow.variable_of(append.func) or name.startswith("self."):
        return ()
    loop = _outermost_loop_without_use(source, append, name)
    if loop is None:
        return ()
    value = source.unused_name("value")
    number = f"{value}.item() if hasattr({value}, {source.quoted('item')}) else {value}"
    # A clone keeps no larger tensor alive, and no later write reaches it.
    text_edits = source.replace(items[0].method.attr, "detach().clone")
    return text_edits + source.insert_after(loop, f"{name}[:] = [{number} for {value} in {name}]")


def _read_last_value(site: Site, assignment: cst.Assign) -> TextEdits:
    """For `last = loss.item()`, where only the last iteration's value is ever used."""
    source = site.source
    target = assignment.targets[0].target
    if len(_item_calls(source, assignment)) != 1 or not isinstance(target, cst.Name):
        return ()
    loop = _outermost_loop_without_use(source, assignment, target.value)
    if loop is None or source.contains(loop, cst.Break, cst.Continue):
        return ()
    if not isinstance(source.owner(site.statement), Loop):
        return ()
    later = [node for node in flow.simple_statements(source, loop) if source.line(node) > source.line(assignment)]
    if flow.reads(source, assignment.value) & flow.changed(source, *later):
        return ()
    return source.remove(site.statement) + source.insert_after(loop, source.code_with_comment(site.statement))


def _read_whole_tensors(site: Site) -> TextEdits:
    """For a loop over the elements of tensors, which only ever takes their values."""
    source = site.source
    loop = site.statement if isinstance(site.statement, cst.For) else next(iter(source.loops(site.statement)), None)
    if not isinstance(loop, cst.For):
        return ()
    text_edits: TextEdits = ()
    for element, tensor in _iterated_pairs(source, loop):
        uses = flow.uses_of(source, source.code(element), loop.body)
        items = [item for item in _item_calls(source, loop.body) if item.method.value in uses]
        if uses and len(items) == len(uses) and isinstance(tensor, (cst.Name, cst.Attribute, cst.Subscript)):
            text_edits += source.wrap(tensor, "", ".tolist()") + _drop_item_calls(source, items)
    return text_edits


def _iterated_pairs(source: SourceFile, loop: cst.For) -> list[tuple[Node, Node]]:
    """Pair each loop variable with what it iterates over, seeing through `zip`."""
    if isinstance(loop.iter, cst.Call) and source.code(loop.iter.func) == "zip" and isinstance(loop.target, cst.Tuple):
        pairs = zip(loop.target.elements, loop.iter.args, strict=False)
        return [(element.value, argument.value) for element, argument in pairs]
    return [(loop.target, loop.iter)]
