"""Save, log and evaluate less often, and always one last time. What steers the training is never skipped."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from paceline.analysis.account import Row
from paceline.analysis.hotspots import Hotspot
from paceline.core.change import Edit, Experiment
from paceline.rewriting import Patch, Tier, arguments, flow
from paceline.rewriting.counters import LoopCounter, counter_of
from paceline.rewriting.parsed import Loop, Node
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import SourceFile, TextEdits
from paceline.rules.side_work import removable

_FACTORS = (2, 5, 10, 20, 50, 100, 200, 500, 1000)  # intervals that a person would write
_TOLERATED_SHARE = 0.05  # of the rest of the step, that the throttled work may still cost
_EPOCH_FACTOR = 200  # few epochs have more steps, so work that must be this much rarer may as well follow the loop
_ONCE_AN_EPOCH = "once an epoch"
_INTERVAL_ARGUMENTS = (
    r"val_check_interval|check_val_every_n_epoch|(log_)?every_n_\w+|refresh_rate|(eval|save|logging)_steps"
)


class _Schedule(NamedTuple):
    """One way to do the work less often."""

    how_often: str  # completes "save ..."
    text_edits: TextEdits


class _Interval(NamedTuple):
    """An `if step % n == 0`, and the `step % n` in it."""

    guard: cst.If
    modulo: cst.BinaryOperation


def throttle(project: Project, hotspot: Hotspot | None) -> Iterator[Patch]:
    """Yield patches that throttle a hotspot, if its names or a framework say plainly what it is for."""
    if hotspot is None:
        return
    row = hotspot.top
    if not (row.purpose and row.purpose.plain and row.path) or _has_own_interval(project, hotspot):
        return
    site = project.site(row.path[0])
    if site is None:
        return
    factor = _factor_for(hotspot.share)
    if row.via:
        schedules = _schedules_in_framework(project, site, factor)
        experiment = Edit(Experiment.THROTTLE, row.via.module, function=row.via.function)
    else:
        schedules = _schedules_in_loop(project, site, factor, evaluates=row.purpose.evaluates)
        experiment = project.evidence.edit(Experiment.THROTTLE, row.path[0])
    for how_often, text_edits in schedules:
        summary = f"{_verb(row)} {how_often}"
        differs = _what_differs(row, how_often)
        yield Patch(summary, text_edits, site.where, Tier.BEHAVIOUR, differs, visible=True, skips=experiment)


def _factor_for(share: float) -> int:
    for factor in _FACTORS:
        if share / factor <= _TOLERATED_SHARE * (1 - share):
            return factor
    return _FACTORS[-1]


def _has_own_interval(project: Project, hotspot: Hotspot) -> bool:
    """Whether a helper works only every so many steps. If it were called less often, its turn might never come."""
    evidence = project.evidence
    is_in_every_step = (evidence.verdict.step_ms or 0) >= evidence.account.step_ms - hotspot.ms / 2
    if is_in_every_step:
        return False
    return any(_intervals_around(site.source, site.statement) for site in project.sites(*hotspot.top.path[1:]))


def _verb(row: Row) -> str:
    if row.purpose and row.purpose.evaluates:
        return "evaluate"
    code = " ".join([row.call or "", *(where.text for where in row.path)])
    return "save" if re.search("save|dump|checkpoint", code) else "do this"


def _what_differs(row: Row, how_often: str) -> str:
    if row.via:
        differs = f"{row.via.part} comes less often"
    elif how_often == _ONCE_AN_EPOCH:
        differs = f"it is done {how_often}"
    else:
        differs = f"it is done {how_often}, and at the end"
    if _verb(row) == "save":
        differs += ", so a crash loses more"
    return differs


def _intervals_around(source: SourceFile, node: Node) -> list[_Interval]:
    """Innermost first."""
    intervals = []
    for outer in source.ancestors(node):
        if isinstance(outer, cst.If):
            for operation in source.within(outer.test, cst.BinaryOperation):
                if isinstance(operation.operator, cst.Modulo):
                    intervals.append(_Interval(outer, operation))
    return intervals


def _schedules_in_loop(project: Project, site: Site, factor: int, *, evaluates: bool) -> Iterator[_Schedule]:
    source = site.source
    work = removable.statements_with(project, site)
    loops = source.loops(work[0])
    if not loops or any(project.trains(source, statement) for statement in work):
        return
    if removable.may_steer_training(source, work) or (not evaluates and removable.loses_records(source, work)):
        return
    loop = loops[0]
    for interval in _intervals_around(source, work[0]):
        if source.is_inside(interval.guard, loop):
            yield from _widen_interval(project, source, loop, interval, factor)
            return
    is_part_of_body = source.parent(work[0]) is loop.body and len(work) < len(loop.body.body)
    if is_part_of_body and len(loops) > 1 and factor >= _EPOCH_FACTOR:
        moved = source.insert_after(loop, "\n".join(map(source.code_with_comment, work)))
        yield _Schedule(_ONCE_AN_EPOCH, source.remove_all(work) + moved)
    yield from _add_interval(project, source, loop, work, factor)


def _add_interval(
    project: Project, source: SourceFile, loop: Loop, work: Sequence[Node], factor: int
) -> Iterator[_Schedule]:
    counter = counter_of(source, loop)
    if counter is None:
        return
    if source.parent(work[0]) is not loop.body:  # it has a condition of its own, such as a new best score
        work = [outer for outer in source.ancestors(work[0]) if source.parent(outer) is loop.body]
    if not work or any(project.trains(source, statement) for statement in work):
        return
    test = f"{counter.name} % {factor} == {(counter.first or 0) % factor}"
    final_run: TextEdits = ()
    if _reaches_known_end(source, loop, counter):
        test += f" or {counter.name} == {counter.last}"
    else:
        final_run = _repeat_after_loop(source, loop, work)
    yield _Schedule(f"once in {factor} times", counter.text_edits + source.nest(work, f"if {test}:") + final_run)


def _widen_interval(
    project: Project, source: SourceFile, loop: Loop, interval: _Interval, factor: int
) -> Iterator[_Schedule]:
    guard, modulo = interval
    if guard.orelse or project.trains(source, guard) or removable.may_steer_training(source, [guard]):
        return
    literal = arguments.origin_of(project, source, modulo.right)
    old_period = literal.evaluated_value if isinstance(literal, cst.Integer) else None
    if old_period is None:
        text_edits = source.replace(modulo.right, f"({factor} * {source.code(modulo.right)})")
    else:
        text_edits = source.replace(literal, str(old_period * factor))
        for comparison in getattr(source.parent(modulo), "comparisons", ()):
            if old_period != 1 and source.code(comparison.comparator) == str(old_period - 1):  # `step % 10 == 9`
                text_edits += source.replace(comparison.comparator, str(old_period * factor - 1))

    counter = counter_of(source, loop)
    if counter is None or not _reaches_known_end(source, loop, counter):
        text_edits += _repeat_after_loop(source, loop, guard.body.body)
    elif not _covers_last_iteration(source.code(guard.test), counter, old_period, factor):
        text_edits += _or_in_last_iteration(source, interval, counter)
    yield _Schedule(f"{factor} times less often", text_edits)


def _reaches_known_end(source: SourceFile, loop: Loop, counter: LoopCounter) -> bool:
    if counter.last is None:
        return False
    jumps = [node for node in source.descendants(loop) if isinstance(node, (cst.Break, cst.Continue))]
    return not any(source.loops(jump)[0] is loop for jump in jumps)


def _covers_last_iteration(test: str, counter: LoopCounter, old_period: int | None, factor: int) -> bool:
    """Whether the test, once widened, holds in the loop's last iteration without help."""
    if f"or {counter.name} == {counter.last}" in test:
        return True
    if not old_period or counter.last is None or not counter.last.isdigit():
        return False
    ends_each_period = re.fullmatch(rf"\w+ % \d+ == {old_period - 1}", test) is not None
    return ends_each_period and (int(counter.last) + 1) % (old_period * factor) == 0


def _or_in_last_iteration(source: SourceFile, interval: _Interval, counter: LoopCounter) -> TextEdits:
    """Extend only the part of the test that counts. A test of the rank must stay, or all would write to one file."""
    test = interval.guard.test
    counting = next(part for part in flow.conjuncts(test) if interval.modulo in source.descendants(part))
    alternative = f" or {counter.name} == {counter.last}"
    if counting is test:
        return source.wrap(counting, "", alternative)
    return source.wrap(counting, "(", f"{alternative})")


def _repeat_after_loop(source: SourceFile, loop: Loop, work: Sequence[Node]) -> TextEdits:
    """Copy the work to below the loop, for the same rank as in it."""
    rank_tests = []
    for outer in source.ancestors(work[0]):
        if outer is loop:
            break
        if isinstance(outer, cst.If):
            rank_tests += [source.code(test) for test in flow.conjuncts(outer.test) if flow.picks_a_rank(source, test)]
    code = source.code(work[0], work[-1])
    if rank_tests:
        code = source.block(f"if {' and '.join(rank_tests)}:", code)
    return source.insert_after(loop, code)


def _schedules_in_framework(project: Project, site: Site, factor: int) -> Iterator[_Schedule]:
    """Raise an interval that is given to a trainer or a callback."""
    source = site.source
    for argument in source.within(site.statement, cst.Arg):
        name = argument.keyword.value if argument.keyword else ""
        if not re.fullmatch(_INTERVAL_ARGUMENTS, name) or not source.spans(argument, site.line):
            continue
        literal = arguments.origin_of(project, source, argument.value)
        if not isinstance(literal, cst.Integer) or literal.evaluated_value == 0:
            continue
        length = _length_to_divide(project, name)
        periods = [literal.evaluated_value * multiple for multiple in range(2, factor + 1)]
        fitting = [period for period in periods if not length or length % period == 0]
        if fitting:
            yield _Schedule(f"with {name}={fitting[-1]}", source.replace(literal, str(fitting[-1])))
        elif name == "val_check_interval":
            yield _Schedule(_ONCE_AN_EPOCH, source.replace(literal, "1.0"))


def _length_to_divide(project: Project, argument: str) -> int | None:
    """Return the steps of an epoch, or else of the run. An interval that divides them still comes at the end."""
    evidence = project.evidence
    if argument == "val_check_interval" and evidence.loader and evidence.loader.batches:
        return evidence.loader.batches
    if evidence.recording.cut_short or "epoch" in argument:
        return None
    return evidence.verdict.steps
