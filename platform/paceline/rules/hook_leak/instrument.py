"""How many hooks each line has put on one module, tensor or optimizer."""

import sys
from dataclasses import dataclass
from typing import Any

from paceline.core.patching import wrap
from paceline.core.values import Location
from paceline.probe import frames
from paceline.probe.events import Reading
from paceline.probe.plugins import Instrument

MANY_HOOKS = 10  # from one line on one target; no script means to have so many
_MOST_REPORTED_PILES = 20
_PILES_BETWEEN_PRUNINGS = 1024  # a hook on each step's new tensor makes a new pile every time


@dataclass(frozen=True, kw_only=True)
class HookPiles(Reading):
    """The lines that have more than one live hook on the same target."""

    kind = "hook_leak"
    piles: tuple[tuple[Location | None, int, str], ...]  # the line, how many, and on what


class _Pile:
    """The hooks that one line has put on one target."""

    def __init__(self, hooks: Any, site: frames.Place | None, target: str) -> None:
        self.hooks = hooks  # a weak reference to the target's dictionary of hooks
        self.site = site
        self.target = target
        self.ids: list[int] = []
        self.shelved: list[tuple[int, Any]] = []  # those that A/B switching has taken off

    def prune(self) -> int:
        """Forget the hooks that have been removed, and return how many are left."""
        hooks = self.hooks() or {}
        self.ids = [number for number in self.ids if number in hooks]
        return len(self.ids)


class Hooks(Instrument):
    """Keeps a pile for each line and target. It can also remove a pile's old hooks as a new one comes."""

    name = "hooks"
    replaces_duplicates = False

    def install(self) -> None:
        self.piles: dict[Any, _Pile] = {}
        note = self.guarded(self._note)
        is_compiling = self.torch.compiler.is_compiling

        # Module, global, tensor and optimizer hooks all make one of these.
        @wrap(self.torch.utils.hooks.RemovableHandle, "__init__")
        def _(original: Any) -> Any:
            def init(handle: Any, *args: Any, **kwargs: Any) -> None:
                original(handle, *args, **kwargs)
                if not is_compiling() and not self.probe.adding_hooks:
                    note(handle, sys._getframe(1))

            return init

    def _note(self, handle: Any, registrar: Any) -> None:
        """`registrar` is the frame of the function that registers the hook, such as `register_forward_hook`."""
        site = frames.caller()
        hooks = handle.hooks_dict_ref()
        # One line of the user's can have a library add several different hooks.
        asker = registrar.f_back
        asking_line = None if asker is None else (asker.f_code, asker.f_lineno)
        key = id(hooks), site, asking_line
        pile = self.piles.get(key)
        if pile is None or pile.hooks() is not hooks:
            if len(self.piles) % _PILES_BETWEEN_PRUNINGS == _PILES_BETWEEN_PRUNINGS - 1:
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
        piles = [
            (frames.with_source(pile.site), len(pile.ids), pile.target)
            for pile in largest.values()
            if len(pile.ids) > 1
        ]
        return HookPiles(piles=tuple(piles[:_MOST_REPORTED_PILES])) if piles else None
