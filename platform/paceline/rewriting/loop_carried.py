"""What one step hands to the next: detach a tensor's history, or collect parts in a list and join them once."""

from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, flow
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import Node, SourceFile, TextEdits

_CUT = "gradients no longer reach back into earlier steps"
_JOINS = r"(torch|numpy|pandas)\.(cat|concat|concatenate|vstack|hstack)"
_ATOMS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)


def method_on(source: SourceFile, node: cst.BaseExpression, call: str) -> TextEdits:
    if node.lpar:
        return source.wrap(node.rpar[-1], "", f".{call}")
    return source.wrap(node, "", f".{call}") if isinstance(node, _ATOMS) else source.wrap(node, "(", f").{call}")


def detach(project: Project, where: Location | None, name: str) -> Iterator[Patch]:
    """Syntax does not say whether it is a tensor, a tuple of them or at first a number, so there is a form for each."""
    for site in project.at(where):
        source, forms = site.source, []
        own = [
            node for each, node in flow.mentions(source, site.statement) if each.split(".")[-1] == name.split(".")[-1]
        ]
        for one in source.within(site.statement, cst.AugAssign):
            forms.append(method_on(source, one.value, "detach()"))
        for call in site.calls("append"):
            forms.append(method_on(source, call.args[0].value, "detach()"))
        for line in source.within(site.statement, cst.Assign) if own else ():
            code = source.code(own[0])
            read = [node for _, node in flow.mentions(source, line.value) if node in own]
            forms.append(tuple(one for node in read for one in source.wrap(node, "", ".detach()")))
            steps = [one for loop in source.loops(line)[:1] for one in loop.body.body if project.trains(source, one)]
            for text in (f"{code}.detach()", f"tuple(part.detach() for part in {code})") if steps else ():
                forms.append(
                    source.after(max([steps[-1], site.statement], key=source.line), f"{code} = {text}", steps[-1])
                )
        for text_edits in filter(None, forms):
            yield Patch(f"detach {name}", text_edits, site.where, Tier.BEHAVIOUR, _CUT)


def _is_new_each_time(source: SourceFile, loop: Node, part: Node) -> bool:
    """A join copies. A list does not, so it must not be given a tensor that is written to later."""
    made = {
        name
        for one in source.within(loop, cst.Assign)
        if isinstance(one.value, (cst.Call, cst.BinaryOperation)) and not source.calls(one.value, "detach|view|numpy")
        for name in flow.assigned(source, one)
    }
    while isinstance(part, cst.Call) and isinstance(part.func, cst.Attribute):
        if source.name(part.func).startswith(("pandas.", "torch.tensor", "numpy.array")):
            return True
        part = part.func.value
    return isinstance(part, (cst.BinaryOperation, cst.List)) or flow.dotted(part) in made


def _joined_once(site: Site, line: cst.Assign, call: cst.Call) -> TextEdits:
    source, target = site.source, line.targets[0].target
    parts = [one.value for one in getattr(call.args[0].value, "elements", ())]
    if not isinstance(target, cst.Name) or len(parts) != 2 or source.code(parts[0]) != target.value:
        return ()
    uses = [node for name, node in flow.mentions(source, source.module) if name == target.value]
    others = [node for node in uses if node not in (target, parts[0])]
    loops = [
        loop
        for loop in source.loops(line)
        if not source.within(loop, cst.Return) and not any(loop in source.around(node) for node in others)
    ]
    if not loops or any(source.function(node) not in (source.function(line), None) for node in others):
        return ()
    pieces = source.fresh(f"{target.value}_parts")
    copy = ".clone()" if source.name(call.func).startswith("torch") else ".copy()"
    part = source.code(parts[1])
    if not _is_new_each_time(source, loops[0], parts[1]):
        part = (part if isinstance(parts[1], _ATOMS) else f"({part})") + copy
    join = source.code(line).replace(source.code(call.args[0]), pieces, 1)
    return (
        source.before(loops[-1], f"{pieces} = [{target.value}]")
        + source.replace(line, f"{pieces}.append({part})")
        + source.after(loops[-1], join)
    )


def join_once(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        for call in site.calls(_JOINS)[:1]:
            line = site.source.parent(call)
            if isinstance(line, cst.Assign) and call.args and (text_edits := _joined_once(site, line, call)):
                yield Patch("collect the parts in a list, and join them once", text_edits, site.where)
