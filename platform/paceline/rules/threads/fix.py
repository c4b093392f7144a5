"""Edits of the user's source for `threads`."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, process
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class ThreadsFix(Fix):
    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        return process.call_at_start(project, "set_num_threads", value, f"use {value} thread" + "s" * (value != 1))
