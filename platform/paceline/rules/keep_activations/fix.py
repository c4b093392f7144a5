"""Turn gradient checkpointing off, so that the backward pass recomputes nothing."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix


class KeepActivationsFix(Fix):
    """Changes a trainer's argument, or removes the call that turns it on."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        yield from arguments.change_in_any_call(project, "gradient_checkpointing", "True", "False", Tier.NUMERICS)
        for source in project.files_with("gradient_checkpointing_enable"):
            calls = source.calls(source.module, "gradient_checkpointing_enable")
            if not calls:
                continue
            statement = source.statement_of(calls[0])
            if source.code(statement) == source.code(calls[0]):  # nothing else would go with it
                text_edits = source.remove(statement)
                yield Patch("turn gradient checkpointing off", text_edits, source.where(calls[0]), Tier.NUMERICS)
