"""The options that every command shares."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from paceline import settings as settings_module
from paceline.errors import UsageError
from paceline.settings import Settings
from paceline.tracking.study import DEFAULT_HOME


class Shared(TypedDict, total=False):
    settings: Mapping[str, object] | str | os.PathLike[str] | None
    steps: int | None
    budget: float | None
    home: str | os.PathLike[str] | None
    address: str | None
    quiet: bool


@dataclass(frozen=True, kw_only=True)
class Options:
    settings: Settings = field(default_factory=dict)
    steps: int | None = None
    budget: float | None = None
    home: str | os.PathLike[str] = DEFAULT_HOME
    address: str | None = None
    quiet: bool = False

    def stored(self) -> dict[str, Any]:
        return {"settings": self.settings, "steps": self.steps, "budget": self.budget}


def check_count(name: str, value: object, least: int, most: int = 10**12) -> None:
    if value is not None and (type(value) is not int or not least <= value <= most):
        raise UsageError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def check(given: Shared, *, default_budget: float | None = None, restarts: bool = False) -> Options:
    if unknown := set(given) - set(Shared.__annotations__):
        raise UsageError(f"Unknown option {min(unknown)!r}. The shared ones are: {', '.join(Shared.__annotations__)}.")
    check_count("steps", given.get("steps"), 1)
    budget = given.get("budget")
    if budget is not None and not (isinstance(budget, (int, float)) and 0 < budget < math.inf):
        raise UsageError(f"budget must be a number of seconds above 0, not {budget!r}.")
    settings = settings_module.parse(given.get("settings"))
    if "restart_every" in settings and not restarts:
        raise UsageError("restart_every applies where Paceline drives the retraining: use `paceline retrain`.")
    return Options(
        settings=settings,
        steps=given.get("steps"),
        budget=default_budget if budget is None else budget,
        home=given.get("home") or DEFAULT_HOME,
        address=given.get("address"),
        quiet=given.get("quiet", False),
    )
