"""Have the training's DataLoader put its batches in page-locked memory."""

from collections.abc import Iterable, Iterator

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class PinMemoryFix(Fix):
    """Passes `pin_memory` to the loader."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return pin_batches(project, bool(value))


def pin_batches(project: Project, pinned: bool) -> Iterator[Patch]:
    loader = project.evidence.loader
    if loader is not None:
        yield from arguments.set_at(project, loader.site, r"\w*DataLoader", "pin_memory", str(pinned), Tier.EXACT)
