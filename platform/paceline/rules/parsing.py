"""Parse settings and search spaces as people type them, so that mistakes are refused before any run starts.

Throughout, `own` names the workload's placeholders, which win over Paceline's settings of the same name. `origin`
goes before each error message, such as "settings.toml: ".
"""

import difflib
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from paceline.core.change import NO_CHANGE, Change, Value
from paceline.core.errors import UsageError
from paceline.core.redaction import seal
from paceline.rules.setting import Range, Space, all_settings
from paceline.rules.settings_file import read_table

_MAX_CHOICES = 1000
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})")  # "007" stays text, and so does a number beyond 64 bits
_RANGE_KEY_ALIASES = {"min": "low", "max": "high"}
_SIZE = re.compile(r"(\d{1,18}(?:\.\d*)?)\s*(?:([kmgt])i?)?b?")
_BYTES_PER_UNIT = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_MIN_SIZE_BYTES = 1 << 20  # below this, the unit was surely forgotten


def parse(
    given: Mapping[str, object] | str | os.PathLike[str] | None, origin: str = "", own: Collection[str] = ()
) -> Change:
    """Check a mapping of settings, or read a settings file."""
    if isinstance(given, (str, os.PathLike)):
        return parse(read_table(given, "settings"), f"{os.fspath(given)}: ", own)
    settings = NO_CHANGE
    for typed_name, value in (given or {}).items():
        name = parse_name(str(typed_name), origin, own)
        if name in settings:
            raise UsageError(f"{origin}{name} is given twice. Keep one.")
        settings |= {name: parse_value(name, value, origin, own)}
    return settings


def parse_pairs(pairs: Iterable[str], own: Collection[str] = ()) -> Change:
    """Parse the values of --set. Of two for one name, the later wins."""
    settings = NO_CHANGE
    for pair in pairs:
        name, value = split_pair(pair, "--set", "threads=1")
        settings |= parse({name: value}, own=own)
    return settings


def split_pair(pair: str, option: str, example: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise UsageError(f"{option} takes NAME=VALUE, such as {example}, not {pair!r}.")
    return name, value


def parse_name(name: str, origin: str = "", own: Collection[str] = ()) -> str:
    """Return the placeholder or setting that `name` means, whatever its case, its dashes or its alias."""
    if name.strip() in own:
        return name.strip()
    normalised = re.sub(r"[-\s]+", "_", name.strip().lower())
    for placeholder in own:
        if placeholder.lower().replace("-", "_") == normalised:
            return placeholder
    meant = _resolve_alias(normalised)
    known = list(dict.fromkeys([*own, *all_settings()]))
    if meant in known:
        return meant
    close_matches = difflib.get_close_matches(meant, known, n=1)
    hint = f" Did you mean {close_matches[0]}?" if close_matches else ""
    raise UsageError(
        f"{origin}Unknown setting {name!r}.{hint} The settings are: {', '.join(known)}. "
        "For a flag of the script's own, write {NAME} in its arguments."
    )


def _resolve_alias(name: str) -> str:
    for setting_name, setting in all_settings().items():
        if name in setting.aliases:
            return setting_name
    return name


def parse_value(name: str, value: object, origin: str = "", own: Collection[str] = ()) -> Value:
    if name in own:
        return _parse_placeholder_value(name, value, origin)
    text = str(value).strip().strip("'\"").strip().lower()
    try:
        return all_settings()[name].parse(text)
    except ValueError as requirement:
        raise UsageError(f"{origin}{name} must be {requirement}, not {value!r}.") from None


def _parse_placeholder_value(name: str, value: object, origin: str) -> Value:
    if not isinstance(value, (int, float, str)):
        raise UsageError(f"{origin}{name} must be a number or a text, not {value!r}.")
    text = str(value).strip()
    sealed = seal(name, text)
    if sealed != text:  # it is a secret
        return sealed
    if not isinstance(value, str):
        return value
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    return text


def parse_space(given: Mapping[str, object] | str | os.PathLike[str], own: Collection[str], origin: str = "") -> Space:
    """Check what `tune` is to search, or read it from a file: for each name, a list of choices or a range."""
    if isinstance(given, (str, os.PathLike)):
        return parse_space(read_table(given, "space"), own, f"{os.fspath(given)}: ")
    if not given:
        raise UsageError(f"{origin}The space is empty. Write lines such as threads = [1, 2, 4].")
    space: dict[str, list[Value] | Range] = {}
    for typed_name, values in given.items():
        name = parse_name(str(typed_name), origin, own)
        if name in space:
            raise UsageError(f"{origin}{name} is given twice. Keep one.")
        if name not in own:
            _require_tunable(name, origin)
        if isinstance(values, Mapping):
            space[name] = _parse_range(name, values, origin, own)
        else:
            space[name] = _parse_choices(name, values, origin, own)
    return space


def _require_tunable(name: str, origin: str) -> None:
    tunable = [setting_name for setting_name, setting in all_settings().items() if not setting.only_measures]
    if name not in tunable:
        raise UsageError(
            f"{origin}{name} serves only to measure, and cannot be tuned. "
            f"The settings that can are: {', '.join(tunable)}."
        )


def _parse_choices(name: str, values: object, origin: str, own: Collection[str]) -> list[Value]:
    choices: Collection[object] = [values]
    if isinstance(values, str):
        choices = values.split(",")
    elif isinstance(values, (list, tuple, range)):
        choices = values
    if not 1 <= len(choices) <= _MAX_CHOICES:
        raise UsageError(f"{origin}{name} needs from 1 to {_MAX_CHOICES:,} values, such as [1, 2].")
    return list(dict.fromkeys(parse_value(name, choice, origin, own) for choice in choices))


def _parse_range(name: str, table: Mapping[str, Any], origin: str, own: Collection[str]) -> Range:
    malformed = UsageError(
        f"{origin}{name} must be a list, or a range such as {{low = 1, high = 8, log = false}}, not {dict(table)}."
    )
    fields = {}
    for typed_key, value in table.items():
        key = str(typed_key).lower()
        fields[_RANGE_KEY_ALIASES.get(key, key)] = value
    if set(fields) - {"log"} != {"low", "high"}:
        raise malformed
    low = _finite_number(parse_value(name, fields["low"], origin, own))
    high = _finite_number(parse_value(name, fields["high"], origin, own))
    log = str(fields.get("log", False)).lower()
    if low is None or high is None or log not in ("true", "false"):
        raise malformed
    if low > high:
        raise UsageError(f"{origin}{name} has its low, {low}, above its high, {high}. Swap them.")
    if log == "true" and low <= 0:
        raise UsageError(f"{origin}{name} is on a log scale, so its low must be above 0, not {low}.")
    return Range(low, high, log == "true")


def _finite_number(value: Any) -> float | None:
    """Return the value as a number, or None if it is none. An int stays one, so that its range is of whole numbers."""
    if isinstance(value, bool):
        return None
    try:
        number: float = float(value) if isinstance(value, str) else value
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def parse_size(name: str, value: object) -> int:
    """Return the bytes in a size such as 8GB or 500MiB. Both kinds of unit are powers of 1,024."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    size_bytes = int(float(match[1]) * _BYTES_PER_UNIT[match[2]]) if match else 0
    if size_bytes < _MIN_SIZE_BYTES:
        raise UsageError(f"{name} must be a size such as 8GB or 500MB, not {value!r:.40}.")
    return size_bytes
