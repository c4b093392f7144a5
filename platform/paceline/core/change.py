"""What is tried on a workload. `diagnose`, `tune`, `compare` and `--set` all put it this way."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from paceline.core.values import StrEnum

Value = bool | int | float | str


class Experiment(StrEnum):
    THIN = "thin"  # run it once in a while, and reuse its last result in between
    CONTROL = "control"  # run it always, but leave the random streams as THIN does
    KEEP = "keep"  # keep its value, by the variables that it reads
    KEEP_CALLS = "keep calls"  # keep the value of the function around it, by that function's arguments


@dataclass(frozen=True)
class Edit:
    """An experiment on a statement of the user's, or on a framework's function. Only trials load it."""

    experiment: Experiment
    file: str  # or a module's name
    line: int = 0
    function: str = ""  # in that module
    training_lines: tuple[int, ...] = ()  # a block around the statement goes with it, unless it holds one of these
    shown: str = field(default="", compare=False)  # the file, from the project's root

    @property
    def place(self) -> str:
        return self.function or f"{self.shown or os.path.basename(self.file)}:{self.line}"


@dataclass(frozen=True, order=True)
class TextEdit:
    """Bytes of a user's file that a patch replaces. They are held as Latin-1, so that any encoding is kept."""

    file: str
    start: int
    stop: int
    text: str


@dataclass(frozen=True, eq=False)
class Change(Mapping[str, Value]):
    """Values by name, of settings and of the workload's own placeholders; and edits of its source."""

    settings: Mapping[str, Value] = field(default_factory=dict)
    edits: tuple[Edit, ...] = ()
    text_edits: tuple[TextEdit, ...] = ()  # all against the files as they were when the study began

    def __getitem__(self, name: str) -> Value:
        return self.settings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.settings)

    def __len__(self) -> int:
        return len(self.settings)

    def __bool__(self) -> bool:
        return bool(self.settings or self.edits or self.text_edits)

    def __eq__(self, other: object) -> bool:
        theirs = getattr(other, "edits", ()), getattr(other, "text_edits", ())
        return super().__eq__(other) is True and (self.edits, self.text_edits) == theirs

    def __hash__(self) -> int:
        return hash((frozenset(self.items()), self.edits, self.text_edits))

    def __or__(self, other: Mapping[str, Value]) -> Change:
        edits = {(one.file, one.line, one.function): one for one in (*self.edits, *getattr(other, "edits", ()))}
        text_edits = dict.fromkeys([*self.text_edits, *getattr(other, "text_edits", ())])  # two may add the same import
        return Change({**self, **other}, tuple(edits.values()), tuple(text_edits))

    def __str__(self) -> str:
        pairs = (f"{name}={str(value).lower() if isinstance(value, bool) else value}" for name, value in self.items())
        edits = [f"{one.experiment} {one.place}" for one in self.edits] + ["patched"] * bool(self.text_edits)
        return " ".join([*pairs, *edits]) or "as it is"

    def only(self, names: Collection[str]) -> Change:
        return Change({name: value for name, value in self.items() if name in names})

    def without(self, *names: str) -> Change:
        return replace(self.only(self.keys() - names), edits=self.edits, text_edits=self.text_edits)

    def beyond(self, base: Mapping[str, Value]) -> Change:
        """Less what `base` has already."""
        edits = tuple(one for one in self.edits if one not in getattr(base, "edits", ()))
        text_edits = tuple(one for one in self.text_edits if one not in getattr(base, "text_edits", ()))
        return Change({name: value for name, value in self.items() if value != base.get(name)}, edits, text_edits)


NO_CHANGE = Change()
