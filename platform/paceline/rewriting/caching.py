"""Do once what gives the same answer each time: move it out of the loop, or keep its value in a bounded cache."""

import builtins
import re
from collections.abc import Iterator, Sequence

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, arguments, flow, imports, purity
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import Node, SourceFile, TextEdits

_MOST_BYTES, _FEW = 1 << 30, 32
_OPENS = (
    r"h5py\.File|zipfile\.ZipFile|tarfile\.open|sqlite3\.connect|lmdb\.open|zarr\.open\w*|numpy\.(load|memmap)|open"
)
_GIVES_NOTHING = r"print|backward|step|zero_grad|super|locals|globals|vars"


def _result_is_changed(source: SourceFile, statement: Node) -> bool:
    """Whether the variable that takes the value is written to in place, which would spoil the kept one."""
    scope = source.function(statement) or next(iter(source.loops(statement)), source.module)
    others = [one for one in flow.steps_in(source, scope) if source.parent(one) is not statement]
    rebinding = [one for one in others if isinstance(one, cst.Assign) and isinstance(one.targets[0].target, cst.Name)]
    written = {name for one in others if one not in rebinding for name in flow.changed(source, one)}
    return not written.isdisjoint(flow.assigned(source, statement))


def _name_for(source: SourceFile, call: cst.Call, prefix: str) -> str:
    return source.fresh(prefix + re.split(r"\W", source.code(call.func))[-1].lower().strip("_"))


def _hoisted(site: Site, call: cst.Call) -> TextEdits:
    source, statement = site.source, site.statement
    needs = flow.reads(source, call) - purity.fixed_names(source)
    loops = [one for one in source.loops(statement) if not needs & flow.changed(source, one)]
    if not loops:
        return ()
    own = flow.assigned(source, statement)
    whole = isinstance(source.parent(call), cst.Assign) and source.parent(statement) is source.loops(statement)[0].body
    if whole and all(flow.assigned(source, loops[-1]).count(name) == 1 for name in own):
        return source.before(loops[-1], source.whole(statement)) + source.remove(statement)
    name = _name_for(source, call, "fixed_")
    return source.before(loops[-1], f"{name} = {source.code(call)}") + source.replace(call, name)


def _cached(
    source: SourceFile, call: cst.Call, name: str, keys: Sequence[Node], *, per_process: bool = False
) -> tuple[str, TextEdits]:
    """Move the call into a cached function of these parts of it. Returns the call of that."""
    given, body, names = list(dict.fromkeys(map(source.code, keys))), source.code(call), []
    for number, code in enumerate(given):
        plain = re.fullmatch(r"(?:\w+\.)*([A-Za-z_]\w*)", code)
        names.append(plain[1] if plain and plain[1] not in names else f"key_{number + 1}" if number else "key")
        body = re.sub(rf"(?<![\w.]){re.escape(code)}(?![\w=])", names[-1], body)
    functools, text_edits = imports.imported(source, "functools")
    lines = [f"return {body}"]
    if per_process:
        os, more = imports.imported(source, "os")
        text_edits, given, names = text_edits + more, [*given, f"{os}.getpid()"], [*names, "process"]
        lines.insert(0, "# One handle for each process: loader workers must not share it.")
    definition = f"@{functools}.lru_cache(maxsize={_FEW})\n" + source.block(f"def {name}({', '.join(names)}):", *lines)
    return f"{name}({', '.join(given)})", text_edits + imports.define(source, call, definition)


def compute_once(project: Project, path: Sequence[Location]) -> Iterator[Patch]:
    """For the calls from the training loop down to a costly statement: the outermost that can be kept."""
    for site in project.at(*path):
        source, function = site.source, site.source.function(site.statement)
        if not isinstance(site.statement, cst.SimpleStatementLine) or _result_is_changed(source, site.statement):
            continue
        own = purity.own_names(source, function) if function else set()
        inner = {
            name for one in source.within(site.statement, cst.CompFor) for name, _ in flow.mentions(source, one.target)
        }
        calls = [one for one in site.calls(rf"(?!{_GIVES_NOTHING})\w+") if not isinstance(source.parent(one), cst.Expr)]
        calls = [one for one in calls if purity.is_steady(project, source, one) and not flow.reads(source, one) & inner]
        calls = [one for one in calls if source.name(one.func) not in vars(builtins) and one not in site.calls(_OPENS)]
        for call in calls[:2]:
            if text_edits := _hoisted(site, call):
                yield Patch("compute it once, before the loop", text_edits, site.where)
            elif function is not None and not source.loops(call):
                keys = [node for name, node in flow.mentions(source, call) if name in own or name.startswith("self.")]
                text, text_edits = _cached(source, call, _name_for(source, call, "cached_"), keys)
                yield Patch("keep its value, by its arguments", text_edits + source.replace(call, text), site.where)


def keep_samples(project: Project, where: Location) -> Iterator[Patch]:
    elements, samples = (project.evidence.recording.steps[name].median() for name in ("elements", "samples"))
    for site in project.at(where) if elements > 0 and samples > 0 else ():
        source, function = site.source, site.source.function(site.statement)
        if function is not None and not function.decorators and purity.is_steady(project, source, function):
            # Eight bytes a number leave room for the targets, and a sample's objects take 1 kB.
            count = int(float(f"{0.9 * _MOST_BYTES / (8 * elements / samples + 1000):.0e}")) or 1
            functools, text_edits = imports.imported(source, "functools")
            cache = f"@{functools}.lru_cache(maxsize={count:_})  # about 1 GB at most"
            yield Patch(
                "keep each sample once it is prepared", text_edits + source.decorate(function, cache), site.where
            )


def keep_open(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        source = site.source
        for call in site.calls(_OPENS)[:1]:
            mode, holder = arguments.given(call, "mode", 1), source.parent(call)
            if mode and source.code(mode.value)[1:-1] not in ("r", "rb", "rt"):
                continue
            keys = [one.value for one in call.args if not arguments.is_literal(source, one.value)]
            text, text_edits = _cached(source, call, source.fresh("open_once"), keys, per_process=True)
            named = holder.asname.name if isinstance(holder, cst.WithItem) and holder.asname else None
            name = source.code(holder.targets[0].target if isinstance(holder, cst.Assign) else named or call)
            rewind = f"\n{name}.seek(0)" * (source.name(call.func) == "open")
            if named and isinstance(site.statement, cst.With) and len(site.statement.items) == 1:
                text_edits += source.unnest(site.statement, f"{name} = {text}{rewind}")
            elif isinstance(holder, cst.Assign):
                closes = source.calls(source.function(call) or source.module, rf"{re.escape(name)}\.close")
                text_edits += source.replace(call, text + rewind)
                text_edits += tuple(one for close in closes for one in source.remove(source.statement_of(close)))
            elif isinstance(holder, cst.WithItem) or rewind:
                continue
            else:
                text_edits += source.replace(call, text)
            yield Patch("keep the file open", text_edits, site.where)
