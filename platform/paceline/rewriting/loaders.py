"""Edits of the training's DataLoader: its arguments, one iterator for all batches, and whole batches at a time."""

from collections.abc import Iterator

import libcst as cst

from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments, flow, imports
from paceline.rewriting.project import Project, Site
from paceline.rewriting.source import SourceFile

_OTHER_ORDER = "the data comes in another random order"
_POSITIONS = {"batch_size": 1, "shuffle": 2, "num_workers": 5}
_NEED_WORKERS = ("persistent_workers", "prefetch_factor", "timeout", "multiprocessing_context")
_OF_THE_FEED = ("dataset", "batch_size", "shuffle", "drop_last", "num_workers", "pin_memory", *_NEED_WORKERS)


def _loader(project: Project) -> Iterator[tuple[Site, cst.Call]]:
    loader = project.evidence.loader
    for site in project.at(loader.site if loader else None):
        for call in site.calls(r"\w*DataLoader")[:1]:
            yield site, call


def with_argument(project: Project, name: str, value: object) -> Iterator[Patch]:
    for site, call in _loader(project):
        text_edits = arguments.assign(project, site.source, call, name, str(value), _POSITIONS.get(name))
        for other in _NEED_WORKERS if text_edits and (name, value) == ("num_workers", 0) else ():
            text_edits += arguments.drop(site.source, call, other)
        if text_edits:
            differs = (
                "the batches are of another size" if name == "batch_size" else "the loader draws other random numbers"
            )
            yield Patch(f"pass {name}={value}", text_edits, site.where, Tier.BEHAVIOUR, differs)


def _batches_class(source: SourceFile, name: str, torch: str) -> str:
    block = source.block
    fields = "self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle"
    size = "self.size = len(dataset) - (len(dataset) % batch_size if drop_last else 0)"
    return block(
        f"class {name}:",
        '"""Like a DataLoader, but indexes the tensors once for each batch, not once for each row."""\n',
        block("def __init__(self, dataset, batch_size=1, shuffle=False, drop_last=False):", fields, size + "\n"),
        block("def __len__(self):", "return (self.size + self.batch_size - 1) // self.batch_size\n"),
        block(
            "def __iter__(self):",
            f"order = {torch}.randperm(len(self.dataset)) if self.shuffle else {torch}.arange(len(self.dataset))",
            block("for rows in order[: self.size].split(self.batch_size):", "yield self.dataset[rows]"),
        ),
    )


def whole_batches(project: Project) -> Iterator[Patch]:
    for site, call in _loader(project):
        source = site.source
        if any(one.star or (one.keyword and one.keyword.value not in _OF_THE_FEED) for one in call.args):
            continue
        (torch, text_edits), name = imports.imported(source, "torch"), source.fresh("TensorBatches")
        kept = [source.code(one) for one in call.args if not one.keyword or one.keyword.value in _OF_THE_FEED[:4]]
        text_edits += imports.define(source, call, _batches_class(source, name, torch))
        # With no workers to drop, only the name changes, and the arguments stay free for other edits.
        text_edits += (
            source.replace(call.func, name)
            if len(kept) == len(call.args)
            else source.replace(call, f"{name}({', '.join(kept)})")
        )
        text_edits += imports.without_unused(source, source.code(call.func), [call.func])
        yield Patch("index the tensors once for each batch", text_edits, site.where, Tier.BEHAVIOUR, _OTHER_ORDER)


def keep_iterator(project: Project, where: Location | None) -> Iterator[Patch]:
    shuffles = [arguments.given(call, "shuffle", 2) or arguments.given(call, "sampler") for _, call in _loader(project)]
    for site in project.at(where) if all(shuffles) else ():  # or it trains on its first batch, perhaps on purpose
        source = site.source
        for call in site.calls("iter"):
            loader, outer = source.code(call.args[0].value), source.parent(source.parent(call))
            if outer not in site.calls("next") or flow.dotted(call.args[0].value) != loader:
                continue
            endless = source.fresh("endless")
            owner, _, stem = loader.rpartition(".")
            name = f"{owner}.".lstrip(".") + source.fresh(
                stem.replace("loader", "batches") if "loader" in stem else f"{stem}_batches"
            )
            made = [
                one for one in source.within(source.module, cst.Assign) if source.code(one.targets[0].target) == loader
            ]
            loops = [one for one in source.loops(call) if loader not in flow.assigned(source, one)]
            line = f"{name} = {endless}({loader})"
            if loops:
                first, text_edits = loops[-1], source.before(loops[-1], line)
            elif len(made) == 1 and (owner or source.function(made[0]) is None):
                first, text_edits = made[0], source.after(source.statement_of(made[0]), line)  # type: ignore[assignment]
            else:
                continue
            helper = source.block(f"def {endless}(loader):", source.block("while True:", "yield from loader"))
            text_edits = imports.define(source, first, helper) + text_edits + source.replace(call, name)
            differs = "batches come from whole passes over the data, not each from a new shuffle"
            yield Patch("keep one iterator", text_edits, site.where, Tier.BEHAVIOUR, differs)
