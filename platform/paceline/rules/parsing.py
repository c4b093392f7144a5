"""Settings and search spaces as people type them, checked before any run starts."""

import codecs
import difflib
import json
import math
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from paceline.core.change import NO_CHANGE, Change, Value
from paceline.core.errors import UsageError
from paceline.core.redaction import seal
from paceline.core.serial import Json
from paceline.rules.setting import Range, Space, all_settings

FILE_VERSION = 1
_LARGEST_FILE_BYTES = 1 << 20

_EXAMPLES = {
    "settings": 'threads = 2 and dtype = "bfloat16"',
    "space": 'threads = [1, 2] and dtype = ["float32", "bfloat16"]',
}
# TOML knows only `true`, and people who write Python type `True`.
_QUOTED_OR_BOOLEAN = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#.*)|\b(?i:true|false)\b""")
_MOST_CHOICES = 1000


def parse_name(name: str, origin: str = "", own: Collection[str] = ()) -> str:
    """`own` are the workload's placeholders, which come before Paceline's settings of the same name."""
    known = [*own, *(one for one in all_settings() if one not in own)]
    if name.strip() in own:
        return name.strip()
    plain = re.sub(r"[-\s]+", "_", name.strip().lower())
    meant = next((one for one, setting in all_settings().items() if plain in setting.aliases), plain)
    plain = next((one for one in own if one.lower().replace("-", "_") == plain), meant)
    if plain not in known:
        close = difflib.get_close_matches(plain, known, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UsageError(
            f"{origin}Unknown setting {name!r}.{hint} The settings are: {', '.join(known)}. "
            "For a flag of the script's own, write {NAME} in its arguments."
        )
    return plain


def _own_value(name: str, value: object, origin: str) -> Value:
    if not isinstance(value, (int, float, str)):
        raise UsageError(f"{origin}{name} must be a number or a text, not {value!r}.")
    if (sealed := seal(name, str(value).strip())) != str(value).strip():
        return sealed
    if isinstance(value, str) and re.fullmatch(r"-?(0|[1-9]\d{0,17})", value.strip()):
        return int(value)
    return value.strip() if isinstance(value, str) else value


def parse_value(name: str, value: object, origin: str = "", own: Collection[str] = ()) -> Value:
    if name in own:
        return _own_value(name, value, origin)
    try:
        return all_settings()[name].parse(str(value).strip().strip("'\"").strip().lower())
    except ValueError as rule:
        raise UsageError(f"{origin}{name} must be {rule}, not {value!r}.") from None


def parse(
    given: Mapping[str, object] | str | os.PathLike[str] | None, origin: str = "", own: Collection[str] = ()
) -> Change:
    """Check a mapping of settings, or read a settings file."""
    if isinstance(given, (str, os.PathLike)):
        return parse(read_table(given, "settings"), f"{os.fspath(given)}: ", own)
    settings = NO_CHANGE
    for typed, value in (given or {}).items():
        name = parse_name(str(typed), origin, own)
        if name in settings:
            raise UsageError(f"{origin}{name} is given twice. Keep one.")
        settings |= {name: parse_value(name, value, origin, own)}
    return settings


def parse_space(given: Mapping[str, object] | str | os.PathLike[str], own: Collection[str], origin: str = "") -> Space:
    if isinstance(given, (str, os.PathLike)):
        return parse_space(read_table(given, "space"), own, f"{os.fspath(given)}: ")
    if not given:
        raise UsageError(f"{origin}The space is empty. Write lines such as threads = [1, 2, 4].")
    space: dict[str, list[Value] | Range] = {}
    for typed, values in given.items():
        name = parse_name(str(typed), origin, own)
        if name in space:
            raise UsageError(f"{origin}{name} is given twice. Keep one.")
        if name not in own and all_settings()[name].only_measures:
            safe = ", ".join(key for key, one in all_settings().items() if not one.only_measures)
            raise UsageError(
                f"{origin}{name} serves only to measure, and cannot be tuned. The settings that can are: {safe}."
            )
        if isinstance(values, Mapping):
            space[name] = _range(name, values, origin, own)
            continue
        listed = values.split(",") if isinstance(values, str) else values
        listed = listed if isinstance(listed, (list, tuple, range)) else [listed]
        if not 1 <= len(listed) <= _MOST_CHOICES:
            raise UsageError(f"{origin}{name} needs from 1 to {_MOST_CHOICES:,} values, such as [1, 2].")
        space[name] = list(dict.fromkeys(parse_value(name, value, origin, own) for value in listed))
    return space


def _range(name: str, table: Mapping[str, Any], origin: str, own: Collection[str]) -> Range:
    keys = {{"min": "low", "max": "high"}.get(str(k).lower(), str(k).lower()): v for k, v in table.items()}
    rule = f"{origin}{name} must be a list, or a range such as {{low = 1, high = 8, log = false}}, not {dict(table)}."
    if not {"low", "high"} <= set(keys) <= {"low", "high", "log"}:
        raise UsageError(rule)
    ends: list[Any] = [parse_value(name, keys[end], origin, own) for end in ("low", "high")]
    log = str(keys.get("log", False)).lower()
    try:
        low, high = (float(end) if isinstance(end, str) else end for end in ends)
    except ValueError:
        raise UsageError(rule) from None
    if isinstance(low, bool) or not (math.isfinite(low) and math.isfinite(high)) or log not in ("true", "false"):
        raise UsageError(rule)
    if low > high:
        raise UsageError(f"{origin}{name} has its low, {low}, above its high, {high}. Swap them.")
    if log == "true" and low <= 0:
        raise UsageError(f"{origin}{name} is on a log scale, so its low must be above 0, not {low}.")
    return Range(low, high, log == "true")


def split_pair(pair: str, option: str, example: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise UsageError(f"{option} takes NAME=VALUE, such as {example}, not {pair!r}.")
    return name, value


def parse_pairs(pairs: Iterable[str], own: Collection[str] = ()) -> Change:
    settings = NO_CHANGE
    for pair in pairs:
        settings |= parse(dict([split_pair(pair, "--set", "threads=1")]), own=own)
    return settings


def read_table(path: str | os.PathLike[str], section: str) -> Json:
    """The keys of a TOML file, whether at its top or under `[section]`."""
    name = os.fspath(path)
    try:
        with Path(path).open("rb") as file:
            raw = file.read(_LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {section} file {name}: {error.strerror}.") from None
    if len(raw) > _LARGEST_FILE_BYTES:
        raise UsageError(f"{name} is over 1 MB, so it is not a {section} file. Check the path.")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = "\n".join(raw.decode("utf-16" if wide else "utf-8-sig", errors="replace").splitlines())
    try:
        table = tomllib.loads(_QUOTED_OR_BOOLEAN.sub(lambda found: found[1] or found[0].lower(), text))
    except (ValueError, RecursionError) as error:  # a number can be too long for Python, a list too deep
        why = str(error).partition(";")[0]
        raise UsageError(f"{name} is not valid TOML: {why}. Write lines such as {_EXAMPLES[section]}.") from None
    keys: Json = {}
    for key, value in table.items():
        nested = key.lower() == section and isinstance(value, dict)
        for inner, item in value.items() if nested else [(key, value)]:
            if inner in keys:
                raise UsageError(f"{name}: {inner} is given twice. Keep one.")
            keys[inner] = item
    for key in [key for key in keys if key.lower() == "version"]:
        if (version := str(keys.pop(key))) not in (str(FILE_VERSION), f"{FILE_VERSION}.0"):
            raise UsageError(
                f"{name} has version {version}, and this Paceline reads version {FILE_VERSION}. Upgrade Paceline."
            )
    return keys


def to_toml(settings: Mapping[str, Value]) -> str:
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]
    return "\n".join([f"version = {FILE_VERSION}", "", "[settings]", *lines, ""])


def parse_size(name: str, value: object) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d*)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    size = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else 0
    if size < 1 << 20:
        raise UsageError(f"{name} must be a size such as 8GB or 500MB, not {value!r:.40}.")
    return size
