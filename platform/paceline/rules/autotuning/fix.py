"""Turn cuDNN's autotuning of convolutions on or off."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments, switches
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class AutotuningFix(Fix):
    """Sets `cudnn.benchmark` where the script does, or else at its start."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        summary = "turn cudnn.benchmark on" if value else "turn cudnn.benchmark off"
        patch = switches.change_assignment(project, "cudnn.benchmark", bool(value), summary)
        if patch is not None:
            return [patch]
        if value:
            return switches.add_at_start(project, "backends.cudnn.benchmark = True", summary)
        return arguments.change_in_any_call(project, "benchmark", "True", "False", Tier.NUMERICS)
