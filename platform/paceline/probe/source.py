"""The user's source as it is stored: whole statements with their text, since a file may be edited before the report."""

import contextlib
import functools
import linecache
import os
import re
import sys
import tokenize
from collections.abc import Iterable

from paceline.core.redaction import redact_source
from paceline.core.values import Location

_LONGEST_TEXT = 200
roots: list[str] = []  # the working folder at the start


@functools.lru_cache(maxsize=256)
def _shown_lines(file: str) -> list[str]:
    return [line + "\n" for line in redact_source("".join(linecache.getlines(file))).split("\n")]


@functools.lru_cache(maxsize=256)
def _read(file: str) -> tuple[dict[int, range], list[str]]:
    """The lines of the statement that each line is in, and each line less its comment. A header is a statement."""
    spans: dict[int, range] = {}
    lines, first = _shown_lines(file)[:], 0
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # not `ast`, which would repeat the file's warnings
        for token in tokenize.generate_tokens(functools.partial(next, iter(lines[:]), "")):
            if token.type == tokenize.COMMENT:
                lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
            elif token.type == tokenize.NEWLINE and first:
                span, first = range(first, token.start[0] + 1), 0
                spans |= dict.fromkeys(span, span)
            elif token.type not in (tokenize.NL, tokenize.INDENT, tokenize.DEDENT):
                first = first or token.start[0]
    return spans, lines


def _where(file: str, line: int, function: str, text: str) -> Location:
    tops = (os.path.join(top, "") for top in (*roots, *sys.path[:1]) if os.path.dirname(top) != top)
    name = next((file.removeprefix(top) for top in tops if file.startswith(top)), "")
    return Location(
        file, line, function, text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "...", name
    )


def statement(file: str, line: int, function: str) -> Location:
    spans, lines = _read(file)
    if len(span := spans.get(line, range(0))) < 2:
        return _where(file, line, function, "".join(_shown_lines(file)[line - 1 : line]).strip())
    text = " ".join(one.strip().removesuffix("\\") for one in lines[span.start - 1 : span.stop - 1])
    return _where(file, span.start, function, re.sub(r"(?<=[(\[{]) |,? (?=[)\]}])", "", text))


def find(files: Iterable[str], *patterns: str) -> Location | None:
    """The first line of code, imports aside, to match the earliest of the patterns that any line does."""
    code = [(file, at, text) for file in files for at, text in enumerate(_read(file)[1], 1) if at in _read(file)[0]]
    for pattern in patterns:
        for file, at, text in code:
            if re.search(pattern, text) and not re.match(
                r"\s*(import |from |def |class |[\"']{3})|.*add_argument", text
            ):
                return _where(file, at, "", text.strip())
    return None
