"""How many hooks each line has put on one module, tensor or optimizer."""

import sys
from dataclasses import dataclass
from typing import Any

from paceline.core.patching import wrap
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument

MANY_HOOKS = 10


@dataclass(frozen=True, kw_only=True)
class HookPiles(Reading):
    kind = "hook_leak"
    piles: tuple[tuple[Location | None, int, str], ...]  # the line, how many, and on what


class _Pile:
    """The hooks that one line has put on one target."""

    def __init__(self, hooks: Any, site: frames.Place | None, target: str) -> None:
        self.hooks, self.site, self.target = hooks, site, target
        self.ids: list[int] = []
        self.shelved: list[tuple[int, Any]] = []

    def prune(self) -> int:
        hooks = self.hooks() or {}
        self.ids = [number for number in self.ids if number in hooks]
        return len(self.ids)


class Hooks(Instrument):
    name = "hooks"
    replaces_duplicates = False

    def install(self) -> None:
        self.piles: dict[Any, _Pile] = {}
        note, is_compiling = self.guarded(self._note), self.torch.compiler.is_compiling

        # Module, global, tensor and optimizer hooks all make one of these.
        @wrap(self.torch.utils.hooks.RemovableHandle, "__init__")
        def _(original: Any) -> Any:
            def init(handle: Any, *args: Any, **kwargs: Any) -> None:
                original(handle, *args, **kwargs)
                if not is_compiling() and not self.probe.tracker.adding_hooks:
                    note(handle, sys._getframe(1))

            return init

    def _note(self, handle: Any, registrar: Any) -> None:
        site, hooks, asker = frames.caller(), handle.hooks_dict_ref(), registrar.f_back
        # One line of the user's can have a library add several different hooks.
        key = id(hooks), site, asker and (asker.f_code, asker.f_lineno)
        pile = self.piles.get(key)
        if pile is None or pile.hooks() is not hooks:
            if len(self.piles) % 1024 == 1023:
                self._forget_empty()
            in_torch = frames.owner_of(registrar.f_code.co_filename) == frames.LIBRARY
            owner = registrar.f_locals.get("self") if in_torch else None
            target = "every module" if owner is None else f"one {type(owner).__name__}"
            pile = self.piles[key] = _Pile(handle.hooks_dict_ref, site, target)
        elif self.replaces_duplicates:
            for number in pile.ids:
                hooks.pop(number, None)
        while pile.ids and pile.ids[-1] not in hooks:
            pile.ids.pop()
        pile.ids.append(handle.id)

    def _forget_empty(self) -> None:
        self.piles = {key: pile for key, pile in self.piles.items() if pile.prune()}

    def read(self) -> HookPiles | None:
        self._forget_empty()
        largest = {pile.site: pile for pile in sorted(self.piles.values(), key=lambda pile: len(pile.ids))}
        piles = [(frames.with_source(p.site), len(p.ids), p.target) for p in largest.values() if len(p.ids) > 1]
        return HookPiles(piles=tuple(piles[:20])) if piles else None
