"""What the probe is handed: instruments that measure, and the part of each setting that acts in the process.

The driver loads their files too, for the events and the rest of the setting. So they get torch as `self.torch`.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from paceline.probe.events import Reading

if TYPE_CHECKING:
    from paceline.probe.session import Probe


class Plugin:
    name: ClassVar[str]

    def __init__(self, probe: "Probe") -> None:
        self.probe = probe
        self.torch: Any = sys.modules["torch"]

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For whatever runs in the script's own calls: if it fails, this file's work alone ends."""
        return self.probe.error_guard(function, self.name)


class Instrument(Plugin):
    def install(self) -> None:
        """Start watching. Torch has just been imported."""

    def read(self) -> Reading | None:
        """Called between two steps now and then; the more it costs, the more rarely."""
        return None

    def read_in_worker(self) -> Reading | None:
        """The same in a loader worker, between two batches."""
        return None

    def read_at_limit(self) -> Reading | None:
        """Called when a trial has made the steps that were asked of it."""
        return None

    def after_fork(self) -> None:
        """Forget what a forked child has inherited. Replace a container of CUDA objects: clearing it frees them."""


class Override(Plugin):
    can_be_off: ClassVar[bool] = False  # false then overrides the script too, and does not just leave it alone

    @classmethod
    def acts_on(cls, value: object) -> bool:
        return value is not False or cls.can_be_off

    def apply_under_hooks(self, value: Any, /) -> None:
        """For a patch whose effect the probe is to see and time as the script's own."""

    def apply(self, value: Any, /) -> None:
        """Make it hold for the whole run. Torch has just been imported."""
        self.toggle(value)

    def toggle(self, value: Any) -> None:
        """Apply it between two steps, or with None undo it. A setting that has this can be tested in a slow process."""

    def worth_toggling(self) -> Any:
        """The value to try now, if there is one."""

    def in_effect(self) -> Any:
        """What the training really uses, whoever chose it; None if that cannot be seen."""

    @classmethod
    def is_reversible(cls) -> bool:
        return cls.toggle is not Override.toggle
