"""Set the number of threads with which torch computes."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, switches
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class ThreadsFix(Fix):
    """Calls `torch.set_num_threads`."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        summary = "use 1 thread" if value == 1 else f"use {value} threads"
        return switches.set_by_call(project, "set_num_threads", value, summary)
