"""Edits of the model's arithmetic: number types, guards against underflow, no_grad, fusing and compiling."""

import re
from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments, flow, imports
from paceline.rewriting.loop_carried import method_on
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import Node, SourceFile, TextEdits

_OTHER_TYPES = r"torch\.(float16|bfloat16|float64|half|double)"


def _in_float32(project: Project, source: SourceFile) -> TextEdits:
    casts = source.calls(source.module, "autocast")
    text_edits = tuple(one for call in casts for one in arguments.assign(project, source, call, "enabled", "False"))
    for node in source.within(source.module, cst.Attribute):
        call = source.parent(node)
        if isinstance(call, cst.Call) and call.func is node and node.attr.value in ("half", "bfloat16", "double"):
            text_edits += source.replace(node.attr, "float")
        elif re.fullmatch(_OTHER_TYPES, source.name(node)) and not any(one in casts for one in source.around(node)):
            text_edits += source.replace(node.attr, "float32")
    return text_edits


def in_float32(project: Project, where: Location | None) -> Iterator[Patch]:
    if text_edits := tuple(one for source in project.holding("torch") for one in _in_float32(project, source)):
        yield Patch("compute in float32", text_edits, where and project.original(where), Tier.NUMERICS)
    yield from arguments.change_everywhere(project, "precision", r'"?(bf)?(16|64).*', "32", Tier.NUMERICS)
    for flag in ("fp16", "bf16"):
        yield from arguments.change_everywhere(project, flag, "True", "False", Tier.NUMERICS)


def in_bfloat16(project: Project, device: str) -> Iterator[Patch]:
    """Autocast around the statements of the step that build the graph."""
    evidence = project.evidence
    in_graph = {
        (site.source, site.line) for site in project.at(*(one.where for one in evidence.owners.work if one.nodes))
    }
    for site in project.at(*evidence.owners.trained.chain[-1:]):
        source = site.source
        # The update may stand in a block of its own, as under accumulation.
        blocks = map(
            source.siblings, (site.statement, *map(source.statement_of, list(source.around(site.statement))[:-1]))
        )
        block = next((one for one in blocks if any(source.calls(each, "backward") for each in one)), [site.statement])
        backward = next((at for at, one in enumerate(block) if source.calls(one, "backward")), 0)
        own = [
            at
            for at, one in enumerate(block[:backward])
            if any(source is s and source.spans(one, n) for s, n in in_graph)
        ]
        losses = flow.reads(source, block[backward])
        makers = [at for at, one in enumerate(block[:backward]) if losses & set(flow.assigned(source, one))]
        if not makers or source.calls(source.module, "autocast"):
            continue
        # A module's own call is in no line of the graph, so go back to where its result is made.
        needed = set().union(*(flow.reads(source, block[at]) for at in [*own, *makers]))
        calls = [
            at
            for at, one in enumerate(block[:backward])
            if needed & set(flow.assigned(source, one)) and source.calls(one, r"\w*(model|net)\w*")
        ]
        torch, text_edits = imports.imported(source, "torch")
        header = f"with {torch}.autocast({source.quoted(device)}, dtype={torch}.bfloat16):"
        first = min(*own, *makers, *calls, makers[-1])
        text_edits += source.nest(block[first : makers[-1] + 1], header)
        yield Patch("compute the forward pass in bfloat16", text_edits, source.where(block[first]), Tier.NUMERICS)


def clamp_exp(project: Project, where: Location | None, floor: float) -> Iterator[Patch]:
    for site in project.at(where):
        source, text_edits = site.source, ()
        for call in site.calls("exp"):
            method = isinstance(call.func, cst.Attribute) and not call.args
            if method or source.name(call.func) == "torch.exp":
                argument = call.func.value if isinstance(call.func, cst.Attribute) and method else call.args[0].value
                text_edits += method_on(source, argument, f"clamp(min={floor:.0f})")  # type: ignore[assignment]
        if text_edits:
            yield Patch("clamp the argument of exp", text_edits, site.where, Tier.NUMERICS)


def floor_state(project: Project, name: str, floor: float) -> Iterator[Patch]:
    for site in project.at(*project.evidence.owners.trained.chain[-1:]):
        source = site.source
        for call in site.calls("step")[:1]:
            optimizer = source.code(call.args[0].value) if call.args else source.code(call.func).removesuffix(".step")
            state = source.fresh("state")
            clamp = f"{state}[{source.quoted(name)}].clamp_(min={floor})  # the root of a smaller number is slow"
            lines = source.block(f"for {state} in {optimizer}.state.values():", clamp)
            yield Patch(
                f"keep {name} from underflowing", source.after(site.statement, lines), site.where, Tier.NUMERICS
            )


def _minds_gradients(source: SourceFile, node: Node) -> bool:
    own = [node, *getattr(node, "decorators", ())]
    return any(re.search(r"no_grad|inference_mode|grad_enabled|backward\(|\.grad\b", source.code(one)) for one in own)


def evaluate_without_gradients(project: Project, least_share: float) -> Iterator[Patch]:
    """From `model.eval()` to `model.train()`, or to the end of its function."""
    for source in project.holding(".eval()"):
        rows = [(site, row.share) for row in project.evidence.account.rows for site in project.at(*row.path)]
        for call in source.calls(source.module, r"\w+\.eval"):
            block = source.siblings(start := source.statement_of(call))
            rest, function = block[block.index(start) + 1 :], source.function(call)
            rest = rest[: next((at for at, one in enumerate(rest) if source.calls(one, r"\w+\.train")), None)]
            if function is not None and function.name.value == "__init__":  # it sets a teacher's mode, and runs nothing
                continue
            whole = function is not None and not project.trains(source, function)
            scope: list[Node] = [function] if function and whole else rest
            parts = [part for one in scope for part in flow.with_callees(source, one)]
            if any(_minds_gradients(source, one) for one in parts):
                continue
            inside = [
                share
                for site, share in rows
                if (site.source is source and any(source.spans(one, site.line) for one in parts))
                or (function and whole and site.calls(function.name.value))  # an evaluation's row is its outermost call
            ]
            if sum(inside) < least_share:
                continue
            torch, text_edits = imports.imported(source, "torch")
            text_edits += (
                source.decorate(function, f"@{torch}.no_grad()")
                if function and whole
                else source.nest(rest, f"with {torch}.no_grad():")
            )
            yield Patch("evaluate under no_grad", text_edits, source.where(call))


def fuse_update(project: Project) -> Iterator[Patch]:
    trained = project.evidence.owners.trained
    for site in project.at(trained.site):
        for call in site.calls(rf"torch\.optim\.{trained.optimizer}")[:1]:
            if not (arguments.given(call, "fused") or arguments.given(call, "foreach")):
                name = "fused" if trained.optimizer in ("Adam", "AdamW", "SGD", "Adagrad") else "foreach"
                for one in dict.fromkeys([name, "foreach"]):
                    yield from arguments.set_at(
                        project, trained.site, str(trained.optimizer), one, "True", Tier.NUMERICS
                    )


def models(project: Project) -> Iterator[tuple[Site, str]]:
    """The statement that makes the optimizer, and the code for the model whose weights it is given."""
    for site in project.at(project.evidence.owners.trained.site):
        for call in site.calls("parameters")[:1]:
            if (model := site.source.code(call.func).removesuffix(".parameters")) != "self":
                yield site, model


def compile_model(project: Project, mode: str | None = None) -> Iterator[Patch]:
    """In place, so that checkpoints keep their keys. That does nothing for torch's own Sequential, which is wrapped."""
    for site, model in models(project):
        source, argument = site.source, f"mode={site.source.quoted(mode)}" if mode else ""
        text_edits = source.before(site.statement, f"{model}.compile({argument})")
        made = [one for one in source.within(source.module, cst.Assign) if model in flow.assigned(source, one)]
        saves = any(one for word in ("state_dict", "save") for one in project.holding(word))
        if any(source.calls(one, "Sequential") for one in made) and not saves:
            torch, text_edits = imports.imported(source, "torch")
            given = ", ".join(filter(None, [model, argument]))
            text_edits += source.before(site.statement, f"{model} = {torch}.compile({given})")
        summary, differs = "compile the model" + f" with {argument}" * bool(mode), "dropout draws other random numbers"
        yield Patch(summary, text_edits, site.where, Tier.BEHAVIOUR, differs, may_round=True)


def recompile_less(project: Project, name: str) -> Iterator[Patch]:
    """`name` is the argument of torch.compile to turn on."""
    for source in project.holding("compile"):
        for call in source.calls(source.module, r"torch\.compile")[:1]:
            if text_edits := arguments.assign(project, source, call, name, "True"):
                yield Patch(f"pass {name}=True to torch.compile", text_edits, source.where(call), Tier.NUMERICS)


def keep_activations(project: Project) -> Iterator[Patch]:
    yield from arguments.change_everywhere(project, "gradient_checkpointing", "True", "False", Tier.NUMERICS)
    for source in project.holding("gradient_checkpointing_enable"):
        for call in source.calls(source.module, "gradient_checkpointing_enable")[:1]:
            text_edits = source.remove(source.statement_of(call))
            yield Patch("turn gradient checkpointing off", text_edits, source.where(call), Tier.NUMERICS)
