"""Edits of the user's source, as a careful colleague would write them. Each goes by syntax, and is only a proposal.

Causes and settings say which of them apply. The modules load on first use, since they need LibCST.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from paceline.core.change import Edit, Splice
from paceline.core.values import Where, Word

if TYPE_CHECKING:
    from paceline.rewriting import activations as activations
    from paceline.rewriting import arguments as arguments
    from paceline.rewriting import attention as attention
    from paceline.rewriting import caching as caching
    from paceline.rewriting import carried as carried
    from paceline.rewriting import collectives as collectives
    from paceline.rewriting import conversions as conversions
    from paceline.rewriting import devices as devices
    from paceline.rewriting import hooks as hooks
    from paceline.rewriting import loaders as loaders
    from paceline.rewriting import lookups as lookups
    from paceline.rewriting import model as model
    from paceline.rewriting import process as process
    from paceline.rewriting import project as project
    from paceline.rewriting import reads as reads
    from paceline.rewriting import thinning as thinning
    from paceline.rewriting.project import Project as Project
else:

    def __getattr__(name: str) -> object:
        try:
            return importlib.import_module(f"{__name__}.{name}")
        except ImportError as error:  # pickle asks every loaded module for names, in the user's process too
            raise AttributeError(name) from error


class Tier(Word):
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
    splices: tuple[Splice, ...]
    where: Where | None  # in the user's file as it is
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
            splices=self.splices + other.splices,
            allowed=max(self.allowed, other.allowed, key=lambda tier: tier.order),
            differs=self.differs or other.differs,
            visible=self.visible or other.visible,
        )
