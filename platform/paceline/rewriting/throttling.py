"""Save, log and evaluate less often, and always one last time. What steers the training is never skipped."""

import itertools
import re
from collections.abc import Iterator, Sequence

import libcst as cst

from paceline.analysis.account import Row
from paceline.analysis.hotspots import Hotspot
from paceline.core.change import Edit, Experiment
from paceline.rewriting import Patch, Tier, arguments, flow
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import Node, SourceFile, TextEdits

_FACTORS = (2, 5, 10, 20, 50, 100, 200, 500, 1000)
_LEFT = 0.05  # of the rest of the step is what it may still cost
_AN_EPOCH = 200  # times rarer: few epochs are longer, so it may as well come after the loop
_STEERS = r"step|backward|load_state_dict|\w*(stop|sched|anneal|decay|adjust|set_lr)\w*|exit"
_INTERVALS = r"val_check_interval|check_val_every_n_epoch|(log_)?every_n_\w+|refresh_rate|(eval|save|logging)_steps"


def _factor(share: float) -> int:
    return next((one for one in _FACTORS if share / one <= _LEFT * (1 - share)), _FACTORS[-1])


def _unit(project: Project, source: SourceFile, statement: Node) -> list[Node]:
    """The statements that belong together: the block around it, its set-up, and what uses its result."""
    for outer in source.around(statement):
        if isinstance(outer, (cst.FunctionDef, cst.Module)) or project.trains(source, outer):
            break
        statement = outer if isinstance(outer, (cst.For, cst.While, cst.With)) else statement
    block = source.siblings(statement)
    first = last = block.index(statement)
    made = flow.changed(source, statement)

    def prepares(line: Node) -> bool:
        own = set(flow.assigned(source, line))
        starts_a_sum = bool(own) and own <= made and flow.reads(source, line) <= own
        return isinstance(line, cst.SimpleStatementLine) and (starts_a_sum or bool(source.calls(line, "eval")))

    while first and prepares(block[first - 1]):
        first -= 1
    for at, line in enumerate(block[last + 1 :], last + 1):
        if project.trains(source, line):
            break
        resumes = source.calls(line, "train") and any(source.calls(one, "eval") for one in block[first:at])
        if resumes or flow.reads(source, line) & {
            name for one in block[first : last + 1] for name in flow.assigned(source, one)
        }:
            last = at
    return block[first : last + 1]


def _acts(source: SourceFile, node: Node) -> bool:
    sets_rate = re.search(r"param_groups|\b(lr|learning_rate)\b[\"'\]]* [-+*/]?= ", source.code(node))
    return bool(sets_rate or source.calls(node, _STEERS))


def _steers(source: SourceFile, unit: Sequence[Node]) -> bool:
    """Whether the training's course may depend on it, perhaps only long after the steps that a trial checks."""
    if any(_acts(source, part) for one in unit for part in flow.with_callees(source, one)):
        return True
    if any(source.within(one, cst.Return) or source.within(one, cst.Yield) for one in unit):
        return True
    loops = source.loops(unit[0])
    # A name such as `loss`, which each step assigns anyway, carries nothing over.
    anew = {name for one in loops[0].body.body if one not in unit for name in first_assigned(source, one)}
    anew |= {name for name, _ in flow.mentions(source, loops[0].target)} if isinstance(loops[0], cst.For) else set()
    names = flow.dependents(source, {name for one in unit for name in flow.assigned(source, one)} - anew, loops[-1])
    uses: list[Node] = [one for one in flow.steps_in(source, loops[-1]) if _acts(source, one)]
    uses += [one.test for one in source.within(loops[-1], cst.If) if _acts(source, one.body)]
    uses += [one.test for one in loops if isinstance(one, cst.While)]
    for jump in (one for kind in (cst.Break, cst.Continue) for one in source.within(loops[-1], kind)):
        uses += [one.test for one in source.around(jump) if isinstance(one, cst.If) and source.loops(jump)[0] in loops]
    return any(flow.reads(source, one) & names for one in uses)


def first_assigned(source: SourceFile, statement: Node) -> set[str]:
    line = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    return set(flow.assigned(source, line)) - flow.reads(source, line.value) if isinstance(line, cst.Assign) else set()


def _loses_records(source: SourceFile, unit: Sequence[Node]) -> bool:
    """A sum or a list that misses most of its entries is wrong, not merely rarer."""
    parts = [part for one in unit for part in flow.with_callees(source, one)]
    return any(source.calls(part, "append|extend|update") or source.within(part, cst.AugAssign) for part in parts)


def counter_of(source: SourceFile, loop: cst.For | cst.While) -> tuple[str, int | None, str | None, TextEdits] | None:
    """The loop's counter, its first and last values where they are known, and the splices that give it one."""
    if isinstance(loop, cst.While):
        lines = [one for one in source.within(loop, cst.AugAssign) if source.code(one).endswith("+= 1")]
        own = [one for one in lines if source.parent(source.statement_of(one)) is loop.body]
        return (source.code(own[0].target), None, None, ()) if own else None
    items, target = loop.iter, loop.target
    while isinstance(items, cst.Call) and source.name(items.func).endswith("tqdm") and items.args:
        items = items.args[0].value
    name = source.name(items.func) if isinstance(items, cst.Call) else ""
    given = [source.code(one.value) for one in getattr(items, "args", ()) if not one.keyword]
    if name.endswith("range") and len(given) < 3 and isinstance(target, cst.Name):
        first, stop = ["0", *given][-2:]
        simple = re.fullmatch(r"[\w. *+]+|len\([\w.]+\)", stop)
        last = str(int(stop) - 1) if stop.isdigit() else stop[:-4] if stop.endswith(" + 1") else f"{stop} - 1"
        return target.value, int(first) if first.isdigit() else None, last if simple else None, ()
    if name == "enumerate" and isinstance(target, cst.Tuple):
        return source.code(target.elements[0].value), 0 if len(items.args) == 1 else None, None, ()  # type: ignore[attr-defined]
    counter, bare = source.fresh("step"), isinstance(target, cst.Tuple) and not target.lpar
    edges = target.lpar[0] if target.lpar else target
    text_edits = source.wrap(edges, f"{counter}, " + "(" * bare, ")" * bare) + source.wrap(loop.iter, "enumerate(", ")")
    return counter, 0, None, text_edits


def _guards(source: SourceFile, node: Node) -> list[tuple[cst.If, cst.BinaryOperation]]:
    """The `if ... % n` around it."""
    tests = [one for one in source.around(node) if isinstance(one, cst.If)]
    parts = [(one, part) for one in tests for part in source.within(one.test, cst.BinaryOperation)]
    return [(one, part) for one, part in parts if isinstance(part.operator, cst.Modulo)]


def _rarer(project: Project, source: SourceFile, modulo: cst.BinaryOperation, factor: int) -> tuple[int, TextEdits]:
    """Widen an interval that is there."""
    literal, test = arguments.literal_behind(project, source, modulo.right), source.parent(modulo)
    every = source.code(modulo.right)
    if not isinstance(literal, cst.Integer):
        return 0, source.replace(modulo.right, f"({factor} * {every})")
    old, text_edits = literal.evaluated_value, source.replace(literal, str(literal.evaluated_value * factor))
    for one in getattr(test, "comparisons", ()):
        text_edits += (
            source.replace(one.comparator, str(old * factor - 1))
            if source.code(one.comparator) == str(old - 1) != "0"
            else ()
        )
    return old * factor, text_edits


def _last_time(source: SourceFile, loop: cst.For | cst.While, unit: Sequence[Node]) -> tuple[str, TextEdits]:
    """A further condition, or else a copy after the loop."""
    counter = counter_of(source, loop)
    jumps = [
        one for kind in (cst.Break, cst.Continue) for one in source.within(loop, kind) if source.loops(one)[0] is loop
    ]
    if counter and counter[2] and not jumps:
        return f" or {counter[0]} == {counter[2]}", ()
    inner = itertools.takewhile(lambda one: one is not loop, source.around(unit[0]))
    tests = [test for one in inner if isinstance(one, cst.If) for test in flow.conjuncts(one.test)]
    code, rank = source.code(unit[0], unit[-1]), [source.code(one) for one in tests if flow.picks_a_rank(source, one)]
    return "", source.after(loop, source.block(f"if {' and '.join(rank)}:", code) if rank else code)


def _in_loop(project: Project, site: Site, row: Row, factor: int) -> Iterator[tuple[str, TextEdits]]:
    source = site.source
    unit, evaluates = _unit(project, source, site.statement), row.purpose and row.purpose.evaluates
    loops = source.loops(unit[0])
    if not loops or any(project.trains(source, one) for one in unit) or _steers(source, unit):
        return
    if not evaluates and _loses_records(source, unit):
        return
    loop = loops[0]
    if guards := [pair for pair in _guards(source, unit[0]) if loop in source.around(pair[0])]:
        guard, modulo = guards[0]
        if guard.orelse or project.trains(source, guard) or _steers(source, [guard]):
            return
        every, text_edits = _rarer(project, source, modulo, factor)
        condition, copy = _last_time(source, loop, guard.body.body)
        if every and re.fullmatch(rf"\w+ % \d+ == {every // factor - 1}", source.code(guard.test)):
            ends_on_it = condition.rpartition(" ")[2].isdigit() and (int(condition.rpartition(" ")[2]) + 1) % every == 0
            condition = "" if ends_on_it and " - " not in condition else condition
        condition = "" if condition.strip() in source.code(guard.test) else condition
        # The last time is still only for the rank that it was for, or all would write to one file.
        counting = next(one for one in flow.conjuncts(guard.test) if modulo in source.within(one, type(modulo)))
        bracket = bool(condition) and counting is not guard.test
        yield (
            f"{factor} times less often",
            text_edits + source.wrap(counting, "(" * bracket, condition + ")" * bracket) + copy,
        )
        return
    if (
        source.parent(unit[0]) is loop.body
        and len(loops) > 1
        and factor >= _AN_EPOCH
        and len(unit) < len(loop.body.body)
    ):
        moved = source.after(loop, "\n".join(map(source.whole, unit)))
        yield "once an epoch", tuple(one for line in unit for one in source.remove(line)) + moved
    if (counter := counter_of(source, loop)) is not None:
        name, first, _, text_edits = counter
        outer = [one for one in (unit[0], *source.around(unit[0])) if source.parent(one) is loop.body]
        whole = unit if outer[0] is unit[0] else outer  # with its own condition, such as a new best score
        condition, copy = _last_time(source, loop, whole)
        if not any(project.trains(source, one) for one in whole):
            header = f"if {name} % {factor} == {(first or 0) % factor}{condition}:"
            yield f"once in {factor} times", text_edits + source.nest(whole, header) + copy


def _in_framework(project: Project, site: Site, factor: int) -> Iterator[tuple[str, TextEdits]]:
    source, evidence = site.source, project.evidence
    for argument in source.within(site.statement, cst.Arg):
        name = argument.keyword.value if argument.keyword else ""
        if re.fullmatch(_INTERVALS, name) and source.spans(argument, site.line):
            literal = arguments.literal_behind(project, source, argument.value)
            if not isinstance(literal, cst.Integer) or not (old := literal.evaluated_value):
                continue
            # An interval that divides the epoch, or else the run, still comes at the end.
            length = evidence.loader.batches if evidence.loader and name == "val_check_interval" else None
            length = length or (None if evidence.recording.cut_short or "epoch" in name else evidence.verdict.steps)
            fitting = [old * n for n in range(2, factor + 1) if not length or length % (old * n) == 0]
            for new in fitting[-1:]:
                yield f"with {name}={new}", source.replace(literal, str(new))
            if not fitting and name == "val_check_interval":
                yield "once an epoch", source.replace(literal, "1.0")


def thin_out(project: Project, hotspot: Hotspot) -> Iterator[Patch]:
    row, evidence, factor = hotspot.top, project.evidence, _factor(hotspot.share)
    if not (row.purpose and row.purpose.plain and row.path):
        return
    code = " ".join([row.call or "", *(one.text for one in row.path)])
    verb = "evaluate" if row.purpose.evaluates else "save" if re.search("save|dump|checkpoint", code) else "do this"
    risk = ", so a crash loses more" * (verb == "save")
    skips = Edit(Experiment.THIN, row.via.module, function=row.via.function) if row.via else None
    every_step = (evidence.verdict.step_ms or 0) >= evidence.account.step_ms - hotspot.ms / 2
    # A helper with an interval of its own might then never come to its turn.
    if not every_step and any(_guards(one.source, one.statement) for one in project.at(*row.path[1:])):
        return
    for site in project.at(row.path[0]):
        for how, text_edits in (
            _in_framework(project, site, factor) if row.via else _in_loop(project, site, row, factor)
        ):
            last = "" if row.via or how == "once an epoch" else ", and at the end"
            differs = f"{row.via.part if row.via else 'it'} comes less often{risk}"
            differs = differs if row.via else f"it is done {how}{last}{risk}"
            edit = skips or evidence.edit(Experiment.THIN, row.path[0])
            yield Patch(f"{verb} {how}", text_edits, site.where, Tier.BEHAVIOUR, differs, visible=True, skips=edit)
