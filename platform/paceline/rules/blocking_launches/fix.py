"""Leave a variable such as CUDA_LAUNCH_BLOCKING unset."""

import re
from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.probe.instruments.gpu_flags import BLOCKING_VARIABLES
from paceline.rewriting import Patch, imports
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix

_SETS_VARIABLE = re.compile(
    rf"(os\.)?(environ(\[|\.setdefault\()|putenv\().(?P<name>{'|'.join(BLOCKING_VARIABLES)})[^;]*"
)


class BlockingLaunchesFix(Fix):
    """Removes the statement that sets the variable."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        site = project.site(where)
        if site is None:
            return
        source, statement = site.source, site.statement
        match = _SETS_VARIABLE.fullmatch(source.code(statement))
        if match:
            text_edits = source.remove(statement) + imports.drop_if_unused(source, "os", statement)
            yield Patch(f"leave {match['name']} unset", text_edits, site.where)
