"""Edits of how a GPU is used: its switches, its cache, the layout of images, and the copies that feed it."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments, flow, imports, model, process
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import Node, SourceFile, TextEdits


def _assignments(project: Project, word: str, pattern: str) -> list[tuple[SourceFile, cst.Assign]]:
    lines = [(one, line) for one in project.holding(word) for line in one.within(one.module, cst.Assign)]
    return [(one, line) for one, line in lines if re.search(pattern, one.code(line.targets[0].target))]


def matmul_precision(project: Project, precision: str) -> Iterator[Patch]:
    allowed = precision != "highest"
    summary = "let float32 products use TF32" if allowed else "keep float32 products from TF32"
    for source, line in (own := _assignments(project, "allow_tf32", r"matmul\.allow_tf32$"))[-1:]:
        yield Patch(summary, source.replace(line.value, str(allowed)), source.where(line), Tier.NUMERICS)
    for source in project.main() if not own else ():
        yield from process.call_at_start(project, "set_float32_matmul_precision", source.quoted(precision), summary)


def autotune(project: Project, on: bool) -> Iterator[Patch]:
    summary = f"turn cudnn.benchmark {'on' if on else 'off'}"
    for source, line in (own := _assignments(project, "benchmark", r"cudnn\.benchmark$"))[-1:]:
        yield Patch(summary, source.replace(line.value, str(on)), source.where(line), Tier.NUMERICS)
    if not own and not on:
        yield from arguments.change_everywhere(project, "benchmark", "True", "False", Tier.NUMERICS)
    for source in project.main() if on and not own else ():
        torch, text_edits = imports.imported(source, "torch")
        text_edits += imports.after_imports(source, f"{torch}.backends.cudnn.benchmark = True")
        yield Patch(summary, text_edits, None, Tier.NUMERICS)


def is_alone(site: Site, call: cst.Call) -> bool:
    return site.source.code(site.statement) == site.source.code(call)


def keep_cache(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        if any(is_alone(site, call) for call in site.calls("empty_cache")):
            yield Patch("remove empty_cache()", site.source.remove(site.statement), site.where)


def unset_variable(project: Project, where: Location | None, names: Sequence[str]) -> Iterator[Patch]:
    for site in project.at(where):
        source, statement = site.source, site.statement
        found = re.fullmatch(
            rf"(os\.)?(environ(\[|\.setdefault\()|putenv\().({'|'.join(names)})[^;]*", source.code(statement)
        )
        if found:
            text_edits = source.remove(statement) + imports.without_unused(source, "os", [statement])
            yield Patch(f"leave {found[4]} unset", text_edits, site.where)


def channels_last(project: Project) -> Iterator[Patch]:
    """The input can stay as it is: a convolution's output takes the layout of its weight."""
    for site, name in model.models(project):
        torch, text_edits = imports.imported(site.source, "torch")
        text_edits += site.source.before(site.statement, f"{name}.to(memory_format={torch}.channels_last)")
        # Flattening with view() fails in that layout.
        for source in project.holding(".view("):
            for call in source.calls(source.module, "view"):
                flattens = len(call.args) == 2 and "-1" in [source.code(one.value) for one in call.args]
                in_model = (function := source.function(call)) and "forward" in function.name.value
                if flattens and in_model and isinstance(call.func, cst.Attribute):
                    text_edits += source.replace(call.func.attr, "reshape")
        yield Patch("put the channels last", text_edits, site.where, Tier.NUMERICS)


def _uploads(site: Site) -> list[tuple[cst.Call, Node]]:
    """Each with what it sends. A copy to the host that is not waited for would be read too early."""
    source, found = site.source, []
    for call in site.calls("to|cuda"):
        target = source.code(call.args[0]) if call.args else ""
        to_gpu = source.code(call.func).endswith(".cuda") or re.search(r"cuda|dev|gpu|rank", target, re.IGNORECASE)
        if to_gpu and "cpu" not in target and len(call.args) < 2 and isinstance(call.func, cst.Attribute):
            found.append((call, call.func.value))
    return found  # type: ignore[return-value]


def _pinned_once(site: Site, sent: Node) -> TextEdits:
    """For a tensor that the loop only takes slices of. Other indexing makes a pageable copy."""
    source, loops = site.source, site.source.loops(site.statement)
    if isinstance(sent, cst.Subscript) and all(isinstance(one.slice, cst.Slice) for one in sent.slice):
        sent = sent.value
    if not isinstance(sent, cst.Name) or not loops or sent.value in flow.changed(source, loops[-1]):
        return ()
    torch, text_edits = imports.imported(source, "torch")
    lines = source.block(f"if {torch}.cuda.is_available():", f"{sent.value} = {sent.value}.pin_memory()")
    return text_edits + source.before(loops[-1], lines)


def pin_batches(project: Project, on: bool) -> Iterator[Patch]:
    site = project.evidence.loader.site if project.evidence.loader else None
    return arguments.set_at(project, site, r"\w*DataLoader", "pin_memory", str(on), Tier.EXACT)


def pin(project: Project, where: Location | None) -> Iterator[Patch]:
    """Only a copy from page-locked memory lets the host go on."""
    for site in project.at(where):
        uploads = _uploads(site)
        unblocked = tuple(
            one for call, _ in uploads for one in arguments.assign(project, site.source, call, "non_blocking", "True")
        )
        held = tuple(dict.fromkeys(one for _, sent in uploads for one in _pinned_once(site, sent)))
        if text_edits := held or next((one.text_edits for one in pin_batches(project, True)), ()):
            yield Patch(
                "pin the batches" + ", and copy without waiting" * bool(unblocked), text_edits + unblocked, site.where
            )
        elif unblocked:
            yield Patch("copy without waiting", unblocked, site.where)
