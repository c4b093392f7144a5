"""A workload's files with splices in them: their new bytes, the lines' old numbers, and the diff for `git apply`."""

import difflib
import io
import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paceline.core.change import TextEdit
from paceline.core.redaction import redact, redact_source
from paceline.core.values import Location
from paceline.core.workload.program import Program


@dataclass(frozen=True)
class Diff:
    text: str  # in Latin-1, like a splice's
    folder: str  # in which it applies
    context: int

    def __str__(self) -> str:
        return self.text.encode("latin-1").decode(errors="replace").replace("\r\n", "\n").replace("\t\n", "\n")


def content_of(program: Program, file: str) -> bytes:
    """As the study began. A file that a patch creates is empty."""
    if file in program.sources:
        return program.sources[file]
    return Path(file).read_bytes() if os.path.isfile(file) else b""


def clash(text_edits: Iterable[TextEdit]) -> bool:
    ordered = sorted(set(text_edits))
    return any(one.file == other.file and other.start < one.stop for one, other in itertools.pairwise(ordered))


def spliced(program: Program, text_edits: Sequence[TextEdit]) -> dict[str, bytes]:
    """Insertions at one place keep their order."""
    contents = {one.file: content_of(program, one.file) for one in text_edits}
    for one in sorted(dict.fromkeys(text_edits), key=lambda one: (one.start, one.stop))[::-1]:
        content = contents[one.file]
        contents[one.file] = content[: one.start] + one.text.encode("latin-1") + content[one.stop :]
    return contents


def patched(program: Program, text_edits: Sequence[TextEdit]) -> Program:
    return replace(program, replaced={**program.replaced, **spliced(program, text_edits)}) if text_edits else program


def _lines(content: bytes) -> list[str]:
    """As git has them: only a line feed ends one."""
    return [line.decode("latin-1") for line in io.BytesIO(content)]


def between(file: str, before: bytes, after: bytes) -> list[TextEdit]:
    old, new = _lines(before), _lines(after)
    starts = [0, *itertools.accumulate(map(len, old))]
    parts = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [TextEdit(file, starts[a], starts[b], "".join(new[c:d])) for tag, a, b, c, d in parts if tag != "equal"]


def before_splices(program: Program, text_edits: Sequence[TextEdit], where: Location) -> Location:
    """A statement of the patched program, with the number of the line that it stands for in the user's file."""
    if (after := spliced(program, text_edits).get(where.file)) is None:
        return where
    old, new = ([line.strip() for line in _lines(one)] for one in (content_of(program, where.file), after))
    for _, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if c < where.line <= d:
            return replace(where, line=max(1, min(a + where.line - c, b)))
    return where


def _header(side: str, name: str) -> str:
    name = os.fsencode(f"{side}/{name}").decode("latin-1")
    if any(mark in name for mark in '"\\\t\n'):
        return '"' + "".join(f"\\{ord(one):03o}" if one in '"\\\t\n' else one for one in name) + '"'
    return name + "\t" * (" " in name)


def _hidden_lines(content: bytes) -> set[str]:
    """Those that are not shown as they are."""
    text = content.decode("latin-1")
    return {
        line for line, shown in zip(text.split("\n"), redact_source(text).split("\n"), strict=False) if line != shown
    }


def diff(program: Program, text_edits: Sequence[TextEdit]) -> Diff | None:
    """With as much context as shows no literal that is hidden elsewhere. None if what changes holds a secret.

    It has no `diff --git` line: with that, git takes paths from a repository's top, and skips the patch elsewhere.
    """
    secrets = [*program.secrets, *patched(program, text_edits).secrets]
    if any(
        redact(splice.text, known=secrets, is_code=True) != splice.text for splice in text_edits
    ):  # they are stored with each run
        return None
    contents = {os.path.realpath(file): (file, after) for file, after in sorted(spliced(program, text_edits).items())}
    folder = os.path.commonpath([os.path.realpath(program.cwd), *map(os.path.dirname, contents)])
    hidden = {line for file, _ in contents.values() for line in _hidden_lines(content_of(program, file))}
    for context in (3, 2, 1, 0):
        lines: list[str] = []
        for path, (file, after) in contents.items():
            name = os.path.relpath(path, folder)
            names = _header("a", name) if os.path.exists(path) else os.devnull, _header("b", name)
            lines += difflib.unified_diff(_lines(content_of(program, file)), _lines(after), *names, n=context)
        if any(line[0] == " " and line[1:].removesuffix("\n") in hidden for line in lines):
            continue
        text = "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines)
        if redact(text, known=secrets, is_code=True) == text:
            return Diff(text, folder, context)
    return None
