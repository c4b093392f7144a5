"""Read and write the TOML files that hold settings or a search space."""

import codecs
import json
import os
import re
from collections.abc import Mapping

from paceline.core.change import Value
from paceline.core.errors import UsageError
from paceline.core.serial import Json

FILE_VERSION = 1
_MAX_FILE_BYTES = 1 << 20  # a larger one is a checkpoint or a data set, given by mistake
_EXAMPLES = {
    "settings": 'threads = 2 and dtype = "bfloat16"',
    "space": 'threads = [1, 2] and dtype = ["float32", "bfloat16"]',
}
# A string or a comment (the group), or else a boolean in any case.
_QUOTED_OR_BOOLEAN = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#.*)|\b(?i:true|false)\b""")


def read_table(path: str | os.PathLike[str], section: str) -> Json:
    """Return the keys of a TOML file, whether they are at its top or under `[section]`."""
    import tomllib  # here, since `paceline run` seldom needs it and its script would wait for it

    name = os.fspath(path)
    text = _lower_booleans(_read_text(name, section))
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # a number can be too long for Python, a list too deep
        reason = str(error).partition(";")[0]
        raise UsageError(f"{name} is not valid TOML: {reason}. Write lines such as {_EXAMPLES[section]}.") from None
    table = {}
    for key, value in _flattened(document, section, name).items():
        if key.lower() == "version":
            _check_version(str(value), name)
        else:
            table[key] = value
    return table


def to_toml(settings: Mapping[str, Value]) -> str:
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]
    return "\n".join([f"version = {FILE_VERSION}", "", "[settings]", *lines, ""])


def _read_text(name: str, section: str) -> str:
    """Read a file in any of the encodings and line endings that editors write."""
    try:
        with open(name, "rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {section} file {name}: {error.strerror}.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise UsageError(f"{name} is over 1 MB, so it is not a {section} file. Check the path.")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return "\n".join(text.splitlines())


def _lower_booleans(text: str) -> str:
    """TOML knows only `true`, and people who write Python type `True`."""

    def lower_unless_quoted(match: re.Match[str]) -> str:
        return match[0].lower() if match[1] is None else match[0]

    return _QUOTED_OR_BOOLEAN.sub(lower_unless_quoted, text)


def _flattened(document: Json, section: str, name: str) -> Json:
    pairs: list[tuple[str, object]] = []
    for key, value in document.items():
        if key.lower() == section and isinstance(value, dict):
            pairs += value.items()
        else:
            pairs.append((key, value))
    table: Json = {}
    for key, value in pairs:
        if key in table:
            raise UsageError(f"{name}: {key} is given twice. Keep one.")
        table[key] = value
    return table


def _check_version(version: str, name: str) -> None:
    if version not in (str(FILE_VERSION), f"{FILE_VERSION}.0"):
        raise UsageError(
            f"{name} has version {version}, and this Paceline reads version {FILE_VERSION}. Upgrade Paceline."
        )
