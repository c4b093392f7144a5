"""Keep secrets out of whatever is stored or shown."""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from paceline.core import literals

MARK = "***"
_PASSWORD = r"pass(?:word|wd|phrase)|pwd|secret"
_KEY = r"token|credentials?|(?:api|access|private|secret|auth|license|wandb)[-_]?key"
_NAME = re.compile(rf"(?:{_PASSWORD}|(?<![a-z])pass)$|(?P<key>{_KEY})$", re.I)
# `--pad-token [PAD]` and `--ms-per-token 20` are no secrets.
_LOOKS_LIKE_A_KEY = re.compile(r"[\w.~+/=:-]{8,}")
_VARIABLE = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)(API|ACCESS|PRIVATE)?_?KEY($|_)|_PASS$|_PWD$", re.I)
# In each, the secret is the last group that matched.
_IN_TEXT = re.compile(
    r"(?<=://)[^/\s:@'\"]*:(?!\d+/)([^\s'\"]+)(?=@)"  # user:password@, where the password may hold @ and /
    r"|(?<=://)([^/\s:@'\"]+)(?=@)"
    r"|[?&][\w-]*(?:password|token|secret|sig|signature|api_?key)=([^&\s'\"]+)"
    rf"|(?:{_PASSWORD}|_pass)['\"]?\]?\s*(?::\s*\w+\s*)?[=:]\s*['\"]([^'\"\n]+)['\"]"
    rf"|(?:getenv|get|setdefault|putenv)\(['\"]\w*(?:{_PASSWORD}|_pass)['\"],\s*['\"]([^'\"\n]+)['\"]"
    r"|auth\w*\s*=?\s*\(['\"][^'\"\n]*['\"],\s*['\"]([^'\"\n]+)['\"]\)"
    rf"|(?:{_PASSWORD})['\"]\s*,[^()\n]*?default\s*=\s*['\"]([^'\"\n]+)['\"]"
    rf"|(?:{_KEY})['\"]?\]?\s*(?::\s*\w+\s*)?[=:]\s*['\"]([\w.~+/=:-]{{8,}})['\"]"
    r"|(?:password|passwd|pwd)=([^\s;&,'\"(){}]+)(?![^\s;&,'\")])",
    re.I,
)
_SHORTEST = 8  # a shorter secret is masked only as a whole word
_LARGEST_CONFIGURATION = 64 << 10  # characters. A larger file is data, and may hold thousands of digests
_sealed: dict[str, str] = {}


def _is_secret(name: str, value: str) -> bool:
    if not value or MARK in value or re.fullmatch(r"\{[\w-]+\}", value) or os.path.exists(value):
        return False
    if (found := _NAME.search(name)) is None:
        is_one_word = _LOOKS_LIKE_A_KEY.fullmatch(value) and "://" not in value
        is_key = literals.looks_random(value) if name.lower().endswith("key") else literals.is_surely_a_key(value)
        return bool(is_one_word) and is_key
    return not found["key"] or bool(_LOOKS_LIKE_A_KEY.fullmatch(value))


def secrets_in(text: str) -> list[str]:
    return [found[found.lastindex or 0] for found in _IN_TEXT.finditer(text)]


@functools.lru_cache(maxsize=4096)
def secrets_in_file(text: str, *, is_code: bool) -> tuple[str, ...]:
    """Those that a name gives away, and those that look random."""
    if is_code:
        random = [text[start:stop] for start, stop in literals.suspects(text, doubtful=False)]
    else:
        random = literals.random_words(text) if len(text) <= _LARGEST_CONFIGURATION else []
    return tuple(dict.fromkeys([*secrets_in(text), *random]))


def secrets_among(arguments: Sequence[str]) -> list[str]:
    """In a command line, where the option before a value can give it away."""
    named = [(name, value) for name, value in itertools.pairwise(arguments) if name[:1] == "-" and value[:2] != "--"]
    named += [(word.partition("=")[0], word.partition("=")[2]) for word in arguments]
    named += [("", word) for word in arguments if not word.startswith("-") and "=" not in word.rstrip("=")]
    return [*(value for pair in named if _is_secret(*pair) for value in pair[1:]), *secrets_in(" ".join(arguments))]


def redact(text: str, environment: Mapping[str, str] = os.environ, known: Iterable[str] = ()) -> str:
    """`known` are secrets that the text may repeat with nothing around them that shows what they are."""
    hidden = {value for value in known if value in text}
    for name, value in environment.items():
        if value in text and _VARIABLE.search(name) and not os.path.exists(value):
            plain = value.lower() in ("", "true", "false", "yes", "no", "0", "1")
            hidden |= {value} if not plain and (len(value) >= _SHORTEST or "PASS" in name.upper()) else set()
    for value in sorted(hidden, key=len, reverse=True):
        edges = ("", "") if len(value) >= _SHORTEST else (r"(?<![\w.])", r"(?!\w)")
        text = re.sub(re.escape(value).join(edges), MARK, text)

    def mask(found: re.Match[str]) -> str:
        start, end = (at - found.start() for at in found.span(found.lastindex or 0))
        return found[0] if found[0][start:].startswith(MARK) else found[0][:start] + MARK + found[0][end:]

    return _IN_TEXT.sub(mask, text)


def _mask_literals(code: str, *, doubtful: bool) -> str:
    parts, done = [], 0
    for start, stop in literals.suspects(code, doubtful=doubtful):
        parts += [code[done:start], MARK]
        done = stop
    return "".join([*parts, code[done:]])


def redact_source(code: str) -> str:
    """Code as it may be shown, line for line. Give it a whole file, since a string can span lines."""
    return redact(_mask_literals(code, doubtful=True))


def redact_traceback(text: str) -> str:
    """Its indented lines are source code, and its message may quote a value."""
    lines = []
    for line in text.splitlines(keepends=True):
        names_a_file = line.lstrip().startswith('File "')
        lines.append(line if names_a_file else _mask_literals(line, doubtful=line.startswith("    ")))
    return redact("".join(lines))


def redact_arguments(arguments: Sequence[str]) -> list[str]:
    known = secrets_among(arguments)
    return [redact(word, known=known) for word in arguments]


def seal(name: str, value: str) -> str:
    """A setting's value, as it may be stored, searched and shown. Only this process can unseal it."""
    masked = MARK if _is_secret(name, value) else redact(value)
    if masked == value:
        return value
    # Two values that differ only in their secret must still be two.
    numbered = (masked.replace(MARK, f"{MARK}{n}{MARK}", 1) if n > 1 else masked for n in itertools.count(1))
    return next(one for one in numbered if _sealed.setdefault(one, value) == value)


def unseal(value: str) -> str:
    return _sealed.get(value, value)
