"""Have the optimizer update all tensors at once."""

from collections.abc import Iterable, Iterator

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.fused.runtime import FUSABLE


class FusedFix(Fix):
    """Passes `fused` to the optimizer."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        optimizer_site = project.evidence.owners.trained.site
        text = "True" if value else "None"
        return arguments.set_at(project, optimizer_site, "|".join(FUSABLE), "fused", text, Tier.NUMERICS)


def fuse_update(project: Project) -> Iterator[Patch]:
    """Offer `fused=True` and `foreach=True` for one of torch's optimizers, unless the script has chosen."""
    trained = project.evidence.owners.trained
    site = project.site(trained.site)
    call = site.first_call(rf"torch\.optim\.{trained.optimizer}") if site else None
    if call is None or arguments.find(call, "fused") or arguments.find(call, "foreach"):
        return
    options = ("fused", "foreach") if trained.optimizer in FUSABLE else ("foreach",)
    for option in options:
        yield from arguments.set_at(project, trained.site, str(trained.optimizer), option, "True", Tier.NUMERICS)
