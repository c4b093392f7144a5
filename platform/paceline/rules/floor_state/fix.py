"""Keep the optimizer's running squares from underflowing."""

from collections.abc import Iterable

from paceline.core.change import Value
from paceline.core.values import Location
from paceline.probe.instruments.tiny_numbers import SQUARES, TinyShares
from paceline.rewriting import Patch, Tier
from paceline.rewriting.project import Project
from paceline.rules.fix import Fix
from paceline.rules.floor_state.runtime import STATE_FLOOR


class FloorStateFix(Fix):
    """Clamps the state that was seen to underflow, after each update."""

    def for_setting(self, value: Value, project: Project, where: Location | None) -> Iterable[Patch]:
        names = [name for reading in project.evidence.events(TinyShares) for name in reading.shares if name in SQUARES]
        site = project.update_site() if names else None
        call = site.first_call("step") if site else None
        if site is None or call is None:
            return
        source = site.source
        optimizer = source.code(call.func).removesuffix(".step")
        if call.args:  # scaler.step(optimizer)
            optimizer = source.code(call.args[0].value)
        state = source.unused_name("state")
        loop = source.block(
            f"for {state} in {optimizer}.state.values():",
            f"{state}[{source.quoted(names[0])}].clamp_(min={STATE_FLOOR})  # the root of a smaller number is slow",
        )
        text_edits = source.insert_after(site.statement, loop)
        yield Patch(f"keep {names[0]} from underflowing", text_edits, site.where, Tier.NUMERICS)
