"""Edits of what the ranks of a job exchange. Every rank must still come to every collective that another does."""

import itertools
import re
from collections.abc import Iterator, Sequence

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, flow, imports, throttling
from paceline.rewriting.project import Project
from paceline.rewriting.source import Node, SourceFile


def _is_the_same_on_all_ranks(source: SourceFile, test: Node, loop: Node) -> bool:
    """It counts steps: it reads nothing that the loop computes, and calls nothing but `len`."""
    counters = {flow.dotted(one.target) for one in source.within(loop, cst.AugAssign) if source.code(one.value) == "1"}
    computed = {name for one in flow.steps_in(source, loop) for name in flow.changed(source, one)} - counters
    calls = [one for one in source.within(test, cst.Call) if source.code(one.func) != "len"]
    return not (calls or flow.picks_a_rank(source, test) or flow.reads(source, test) & computed)


def _holds_already(source: SourceFile, test: Node, between: Sequence[Node]) -> bool:
    return not any(flow.changed(source, one) & flow.reads(source, test) for one in between)


def _is_last_pass(source: SourceFile, forward: Node, backward: Node) -> str | None:
    """The condition under which an update follows, as it can be asked before the forward pass."""
    block, loops = source.siblings(backward), source.loops(backward)
    updates = [one for one in block[block.index(backward) + 1 :] if source.calls(one, "step")]
    if not loops or (updates and not isinstance(updates[0], cst.If)):
        return None
    if updates:
        test, between = updates[0].test, block[block.index(forward) : block.index(updates[0])]  # type: ignore[attr-defined]
        known = _holds_already(source, test, between) and _is_the_same_on_all_ranks(source, test, loops[-1])
        return source.code(test) if known else None
    counter, after = throttling.counter_of(source, loops[0]), source.siblings(loops[0])
    follows = any(source.calls(one, "step") for one in after[after.index(loops[0]) + 1 :])
    jumps = any(source.within(loops[0], kind) for kind in (cst.Break, cst.Continue))
    return f"{counter[0]} == {counter[2]}" if counter and counter[2] and follows and not jumps else None


def no_sync(project: Project, where: Location | None) -> Iterator[Patch]:
    """`where` is the backward pass."""
    job = project.evidence.job
    made = project.at(job.replicated.site if job and job.replicated else None)
    names = [name for site in made for name in flow.assigned(site.source, site.statement)]
    for site, name in itertools.product(project.at(where), names):
        source, block = site.source, site.source.siblings(site.statement)
        upto = block[: block.index(site.statement) + 1]
        calls = [one for one in upto if any(source.code(call.func) == name for call in source.within(one, cst.Call))]
        if calls and (last := _is_last_pass(source, calls[0], site.statement)):
            module, text_edits = imports.imported(source, "contextlib")
            header = f"with {module}.nullcontext() if {last} else {name}.no_sync():"
            text_edits += source.nest(upto[upto.index(calls[0]) :], header)
            yield Patch("exchange the gradients once for each update", text_edits, site.where, Tier.NUMERICS)


def only_when_read(project: Project, where: Location | None) -> Iterator[Patch]:
    """A reduce whose result is made anew in every step, and read only in those that log."""
    for site in project.at(where):
        source, unit = site.source, site.statement
        calls = site.calls("all_reduce|reduce")
        if not calls or not calls[0].args or not (name := flow.dotted(calls[0].args[0].value)):
            continue
        outer = source.parent(source.parent(unit))
        if isinstance(outer, cst.For) and not project.trains(source, outer) and len(outer.body.body) == 1:
            unit, name = outer, next(iter(flow.mentions(source, outer.iter)), ("",))[0]  # over several tensors
        block, loops = source.siblings(unit), source.loops(unit)
        before, after = block[: block.index(unit)], block[block.index(unit) + 1 :]
        if not loops or not any(name in throttling.first_assigned(source, one) for one in before):
            continue
        readers = [one for one in after if name in flow.reads(source, one) and flow.changed(source, one) != {name}]
        uses = (node for own, node in flow.mentions(source, source.function(unit) or source.module) if own == name)
        if len(readers) != 1 or not isinstance(guard := readers[0], cst.If) or guard.orelse:
            continue
        tests = [one for one in flow.conjuncts(guard.test) if _is_the_same_on_all_ranks(source, one, loops[-1])]
        tests = [one for one in tests if _holds_already(source, one, after[: after.index(guard)])]
        if tests and all(source.parent(unit) in source.around(one) for one in uses):
            header = f"if {' and '.join(map(source.code, tests))}:"
            yield Patch("reduce only in the steps that read the result", source.nest([unit], header), site.where)


def without_barrier(project: Project, where: Location | None) -> Iterator[Patch]:
    for site in project.at(where):
        source, loops = site.source, site.source.loops(site.statement)
        alone = any(source.code(one) == source.code(site.statement) for one in site.calls("barrier|wait_for_everyone"))
        if not (
            alone and loops and source.parent(site.statement) is loops[0].body and project.trains(source, loops[0])
        ):
            continue
        # One rank may be writing a file that the others go on to read.
        if not any(
            re.search(r"save|load|open\(|write|dump", source.code(one)) for one in flow.with_callees(source, loops[0])
        ):
            differs = "the ranks no longer wait for each other there"
            yield Patch("remove the barrier", source.remove(site.statement), site.where, Tier.BEHAVIOUR, differs, True)
