"""Turn gradient checkpointing off, so that the backward pass recomputes nothing."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.rewriting import Patch, Tier, arguments
from paceline.rewriting.project import Project, Site
from paceline.rules.fix import Fix


class KeepActivationsFix(Fix):
    """Changes a trainer's argument, or removes the call that turns it on."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        yield from arguments.change_in_any_call(project, "gradient_checkpointing", "True", "False", Tier.NUMERICS)
        for source in project.files_with("gradient_checkpointing_enable"):
            calls = source.calls(source.module, "gradient_checkpointing_enable")
            if not calls:
                continue
            site = Site(source, source.statement_of(calls[0]), source.line(calls[0]))
            if site.is_only_a_call_to("gradient_checkpointing_enable"):
                text_edits = source.remove(site.statement)
                yield Patch("turn gradient checkpointing off", text_edits, source.where(calls[0]), Tier.NUMERICS)
