"""Set the number of the DataLoader's worker processes."""

from collections.abc import Iterable, Iterator

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix

# A DataLoader refuses these if it has no workers.
WORKER_ARGUMENTS = ("persistent_workers", "prefetch_factor", "timeout", "multiprocessing_context")
_POSITIONS = {"batch_size": 1, "num_workers": 5}  # in DataLoader's signature


class WorkersFix(Fix):
    """Passes `num_workers` to the loader."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return set_loader_argument(project, "num_workers", value)


def set_loader_argument(
    project: Project, name: str, value: Value, differs: str = "the loader draws other random numbers"
) -> Iterator[Patch]:
    """Pass `name=value` to the training's DataLoader."""
    found = project.loader_call()
    if found is None:
        return
    site, call = found
    text_edits = arguments.assign(project, site.source, call, name, str(value), _POSITIONS.get(name))
    if not text_edits:
        return
    if name == "num_workers" and value == 0:
        for other in WORKER_ARGUMENTS:
            text_edits += arguments.drop(site.source, call, other)
    yield Patch(f"pass {name}={value}", text_edits, site.where, Tier.BEHAVIOUR, differs)
