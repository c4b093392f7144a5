"""A setting: how it is typed, applied to an unedited script, and searched.

The measured process loads these files too, so they import no library at their top.
"""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from paceline.core.catalog import classes_in_rules
from paceline.core.change import Change, Value
from paceline.probe.events import Event
from paceline.probe.instruments.loaders import TrainingLoader
from paceline.probe.plugins import Override

_TRUE_WORDS = ("true", "on", "yes", "1")
_FALSE_WORDS = ("false", "off", "no", "0")


@dataclass(frozen=True)
class Range:
    """An interval of numbers to search."""

    low: float
    high: float
    log: bool


Space = Mapping[str, Sequence[Value] | Range]


@dataclass(frozen=True, kw_only=True)
class TuningFacts:
    """What `tune` knows after a first run of the script."""

    effect: Change
    events: Callable[[Any], Sequence[Any]]  # those of a kind
    has_module: bool
    trainings: int
    times: int | None  # retrainings in a trial
    cpus: int
    cpu_types: Sequence[str] | None
    backends: Collection[str]  # of the cluster's GPUs

    @property
    def on_gpu(self) -> bool:
        return str(self.effect.get("device")).startswith("cuda")

    @property
    def loads_on_gpu(self) -> bool:
        """Whether the loader's batches lie there already, which leaves nothing for workers or pinned memory."""
        return any(loader.on_gpu for loader in self.events(TrainingLoader))


class Setting(Override):
    """One thing that can be changed in an unedited script. It is on or off, unless it has its own `parse`.

    The class methods here serve the driver. Those that act in the measured process are in `Override`.
    """

    code: ClassVar[str]  # the same in the user's own code; {0} is the value
    aliases: ClassVar[tuple[str, ...]] = ()
    changes_arithmetic: ClassVar[bool] = False
    only_measures: ClassVar[bool] = False  # the training is no longer the user's, so `tune` never tries it
    start_up_seconds: ClassVar[int] = 0  # that it can add before the first steps end
    # The event without which it could do nothing, and that in words.
    needs: ClassVar[tuple[type[Event], str] | None] = None
    # If `in_effect` shows whether it took hold: why it may not have.
    no_effect: ClassVar[str | None] = None

    @classmethod
    def parse(cls, text: str) -> Value:
        """Read a value from lower-case text. A ValueError says what it must be."""
        if text not in _TRUE_WORDS + _FALSE_WORDS:
            raise ValueError("true or false")
        return text in _TRUE_WORDS

    @classmethod
    def environment(cls, value: Value, given: Mapping[str, str]) -> Mapping[str, str]:
        """Variables to set before the process starts."""
        return {}

    @classmethod
    def choices(cls, facts: TuningFacts) -> Sequence[Value]:
        """What `tune` searches by default. It adds the values that a cause suggests."""
        return ()

    @classmethod
    def own_value(cls, facts: TuningFacts) -> Value:
        """The value that the script has as it is."""
        return facts.effect.get(cls.name, False)

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        """Why it could do nothing for this script, if it could not."""
        if cls.needs is not None:
            event_type, reason = cls.needs
            return None if facts.events(event_type) else reason
        return cls.no_effect if facts.effect.get(cls.name) is None else None

    @classmethod
    def lacking(cls, value: Value, facts: TuningFacts) -> str | None:
        """What the hardware lacks for a value, with {} for the value."""
        return None

    @classmethod
    def as_code(cls, value: Value, effect: Change) -> str:
        """What the user would write in the script to get this value."""
        return cls.code.replace("{0}", str(value))


@functools.cache
def all_settings() -> Mapping[str, type[Setting]]:
    """Every rule's setting, by name and in alphabetical order."""
    settings = classes_in_rules("runtime", Setting).values()
    return {setting.name: setting for setting in sorted(settings, key=lambda setting: setting.name)}


def does_something(name: str, value: Value) -> bool:
    """Whether a value of a setting changes the run, and does not just leave the script as it is."""
    return all_settings()[name].acts_on(value)


def whole_number(text: str, least: int, most: int) -> int:
    """Parse a setting's value, or raise a ValueError that says what it must be."""
    if not re.fullmatch(r"\+?\d[\d_]{0,12}(\.0)?", text) or not least <= float(text) <= most:
        raise ValueError(f"a whole number from {least} to {most:,}")
    return int(float(text))
