"""Edits of the user's source, as a careful colleague would write them. Each goes by syntax, and is only a proposal.

Causes and settings say which of them apply.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from paceline.core.change import Edit, TextEdit
from paceline.core.serial import STORED_AS
from paceline.core.values import Location, StrEnum


class Tier(StrEnum):
    """From the gentlest on. docs/fix.md defines them."""

    EXACT = "exact"
    NUMERICS = "numerics"
    BEHAVIOUR = "behaviour"

    @property
    def order(self) -> int:
        return list(Tier).index(self)


@dataclass(frozen=True)
class Patch:
    summary: str  # a short imperative
    text_edits: tuple[TextEdit, ...] = field(metadata={STORED_AS: "splices"})
    where: Location | None  # in the user's file as it is
    allowed: Tier = Tier.EXACT  # if it changes more than this, it is not the edit that was meant
    differs: str = ""  # what a user would notice, if it does come out as `behaviour`
    visible: bool = False  # they would notice that even with the same weights
    may_round: bool = False  # though more is allowed, it may turn out only to round differently
    skips: Edit | None = None  # the experiment that must show that the update does not need what it skips
    cause: str | None = None

    def __add__(self, other: Patch) -> Patch:
        return replace(
            self,
            summary=f"{self.summary}, and {other.summary}",
            text_edits=self.text_edits + other.text_edits,
            allowed=max(self.allowed, other.allowed, key=lambda tier: tier.order),
            differs=self.differs or other.differs,
            visible=self.visible or other.visible,
        )
