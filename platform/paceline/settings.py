"""Settings as people type them, checked before any run starts."""

from __future__ import annotations

import codecs
import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from paceline.errors import UsageError

Value = int | str | bool
Settings = dict[str, Value]
FILE_VERSION = 1
_LARGEST_FILE_BYTES = 1 << 20

_DTYPES = {
    **dict.fromkeys(("float32", "fp32", "f32", "float", "32"), "float32"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    **dict.fromkeys(("float16", "fp16", "f16", "half", "16"), "float16"),
}
_ALIASES = {"num_workers": "workers", "num_threads": "threads", "batchsize": "batch_size"}


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\+?\d[\d_]{0,12}(\.0)?", text) or not least <= float(text) <= most:
            raise ValueError(f"a whole number from {least} to {most:,}")
        return int(float(text))

    return parse


def _dtype(text: str) -> str:
    if (name := _DTYPES.get(text.removeprefix("torch."))) is None:
        raise ValueError("float32, bfloat16 or float16")
    return name


def _device(text: str) -> str:
    text = re.sub("^gpu", "cuda", text)
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,3})?", text):
        raise ValueError("cpu, cuda, cuda:N or mps")
    return text


def _parsers() -> dict[str, Callable[[str], Value]]:
    return {
        "threads": _whole(1, 4096),
        "dtype": _dtype,
        "batch_size": _whole(1, 10**9),
        "workers": _whole(0, 1024),
        "device": _device,
        "restart_every": _whole(1, 10**9),
    }


def parse_name(name: str, origin: str = "") -> str:
    known = _parsers()
    plain = re.sub(r"[-\s]+", "_", name.strip().lower())
    plain = _ALIASES.get(plain, plain)
    if plain not in known:
        close = difflib.get_close_matches(plain, known, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UsageError(f"{origin}Unknown setting {name!r}.{hint} The settings are: {', '.join(known)}.")
    return plain


def parse_value(name: str, value: object, origin: str = "") -> Value:
    try:
        return _parsers()[name](str(value).strip().strip("'\"").strip().lower())
    except ValueError as rule:
        raise UsageError(f"{origin}{name} must be {rule}, not {value!r}.") from None


def parse(given: Mapping[str, object] | str | os.PathLike[str] | None, origin: str = "") -> Settings:
    """Check a mapping of settings, or read a settings file."""
    if isinstance(given, (str, os.PathLike)):
        return parse(read_table(given, "settings"), f"{os.fspath(given)}: ")
    settings: Settings = {}
    for typed, value in (given or {}).items():
        name = parse_name(str(typed), origin)
        if name in settings:
            raise UsageError(f"{origin}{name} is given twice. Keep one.")
        settings[name] = parse_value(name, value, origin)
    return settings


def split_pair(pair: str, option: str, example: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise UsageError(f"{option} takes NAME=VALUE, such as {example}, not {pair!r}.")
    return name, value


def parse_pairs(pairs: Iterable[str]) -> Settings:
    settings: Settings = {}
    for pair in pairs:
        settings |= parse(dict([split_pair(pair, "--set", "threads=1")]))
    return settings


def read_table(path: str | os.PathLike[str], section: str) -> dict[str, Any]:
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
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'{name} is not valid TOML: {error}. Write lines such as threads = 2 and dtype = "bfloat16".'
        ) from None
    keys: dict[str, Any] = {}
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


def show(settings: Mapping[str, object]) -> str:
    return " ".join(f"{name}={str(value).lower()}" for name, value in settings.items())
