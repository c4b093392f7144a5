"""One file a cause: its gauge, its verdict, its switch and its advice.

These files load in the measured process too, so at their top they import only the standard
library and the probe's light modules; torch is imported where it is used.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil

from paceline.causes._base import Cause, Switch

__all__ = ["Cause", "all_causes", "all_switches"]


@functools.cache
def all_causes() -> dict[str, type[Cause]]:
    """By id, which is the name of the file."""
    found = {}
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            members = vars(importlib.import_module(f"{__name__}.{module.name}")).values()
            found[module.name] = next(one for one in members if one in Cause.__subclasses__())
    return found


@functools.cache
def all_switches() -> dict[str, Switch]:
    return {switch.name: switch for cause in all_causes().values() for switch in cause.switches}
