"""What results of every kind share. It imports nothing heavy, since `attach` runs beside a real training."""

import json
import math
import os
import re
import textwrap
from pathlib import Path

from paceline.core import serial
from paceline.core.errors import UsageError
from paceline.core.serial import Json
from paceline.core.values import Location
from paceline.report.words import table

SCHEMA = 1
WIDTH = 110


def wrapped(text: str, first: str = "") -> list[str]:
    indent = " " * len(first)
    whole = {"break_long_words": False, "break_on_hyphens": False}  # so that a path can be copied
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=indent, **whole)  # type: ignore[arg-type]


def aligned(cells: list[list[str]], figures: int = 2) -> list[str]:
    """A table whose first columns are figures."""
    for column in range(figures):
        width = max((len(row[column]) for row in cells), default=0)
        cells = [[cell.rjust(width) if at == column else cell for at, cell in enumerate(row)] for row in cells]
    return ["  " + line for line in table(cells)]


def fence_for(text: str) -> str:
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str) -> str:
    fence = fence_for(text)
    return f"{fence}\n{text}\n{fence}"


def rounded(document: Json) -> Json:
    return json.loads(serial.dumps(document), parse_float=_rounded, parse_constant=_rounded)  # type: ignore[no-any-return]


def _rounded(text: str) -> float | None:
    number = float(text)
    return None if not math.isfinite(number) else number if number > 1e9 else float(f"{number:.6g}")  # a time of day


def place(line: Location | None) -> Json | None:
    return {"file": line.file, "line": line.line, "text": line.text} if line else None


def save(document: Json, path: str | os.PathLike[str], way_out: str) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {os.fspath(path)}: {error.strerror}. {way_out}") from None
