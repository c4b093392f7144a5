"""Keep only the latest of the hooks that one line has put on one target."""

from typing import Any

from paceline.rules.hook_leak.instrument import MANY_HOOKS, HookPiles, Hooks
from paceline.rules.setting import Setting


class DedupeHooks(Setting):
    """Has the hooks' instrument remove the duplicates. A/B switching only shelves them."""

    name = "dedupe_hooks"
    code = "handle.remove()  # before registering the hook again"
    needs = HookPiles, "no hook is registered twice"

    def apply(self, value: Any) -> None:
        self.probe.instrument(Hooks).replaces_duplicates = True

    def toggle(self, value: Any) -> None:
        for pile in self.probe.instrument(Hooks).piles.values():
            hooks = pile.hooks()
            if hooks is None:
                continue
            if value:
                pile.shelved = [(number, hooks.pop(number)) for number in pile.ids[:-1] if number in hooks]
            else:
                hooks.update(pile.shelved)
                pile.ids = sorted({*pile.ids, *(number for number, _ in pile.shelved)})
                pile.shelved = []

    def worth_toggling(self) -> bool:
        return any(pile.prune() >= MANY_HOOKS for pile in self.probe.instrument(Hooks).piles.values())
