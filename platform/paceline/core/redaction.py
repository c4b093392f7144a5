"""Keep secrets out of whatever is stored or shown."""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from paceline.core import literals

MARK = "***"
_PASSWORD = r"pass(?:word|wd|phrase)|pwd|secret(?:[-_]?key)?|(?:db|pg|sql|smtp|user|admin|redis)_pass"
_KEY = r"token|credentials?|(?:api|access|private|auth|license|wandb)[-_]?key"
_NAME = re.compile(rf"(?:{_PASSWORD}|(?<![a-z])pass)$|(?P<key>{_KEY})$", re.I)
# `--pad-token [PAD]` and `--ms-per-token 20` are no secrets.
_LOOKS_LIKE_A_KEY = re.compile(r"[\w.~+/=:-]{8,}")
_NO_VALUE = re.compile(r"none|null|true|false|yes|no|\d{1,3}|-?\d*\.\d+", re.I)
_PUBLIC_OPTION = re.compile(r"(revision|commit|sha|hash|arch|model|encoder|backbone|run|name|tag|id|dir|output)$", re.I)
_VARIABLE = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)(API|ACCESS|PRIVATE)?_?KEY($|_)|_PASS$|_PWD$", re.I)
_GETS = (  # what stands between a name and the quote that opens its value
    r"(?:['\"]?\]?\s*(?::[\w\[\]|. ]{1,40})?[=:]"  # name: str = , "name":
    r"|['\"]\s*,[^()]{0,200}?default\s*="  # an option
    r"|['\"]\)\s*or"  # a variable's fallback
    r")\s*[rbfu]{0,2}(?:'''|\"\"\"|['\"])"
)
# In each, the secret is the last group that matched.
_IN_QUOTES_OR_URL = re.compile(
    r"(?<=://)[^/\s:@'\"]*:(?!\d+/)([^\s'\"]+)(?=@)"  # user:password@, where the password may hold @ and /
    r"|(?<=://)([^/\s:@'\"]+)(?=@)"
    r"|[?&][\w-]*(?:password|token|secret|sig|signature|api_?key)=([^&\s'\"]+)"
    rf"|(?:{_PASSWORD}){_GETS}([^'\"\n{{][^'\"\n]*)['\"]"
    rf"|(?:{_KEY}){_GETS}([\w.~+/=:-]{{8,}})['\"]"
    rf"|(?:getenv|get|setdefault|putenv)\(['\"]\w*(?:{_PASSWORD})['\"],\s*['\"]([^'\"\n]+)['\"]"
    r"|auth\w*\s*=?\s*\(['\"][^'\"\n]*['\"],\s*['\"]([^'\"\n]+)['\"]\)",
    re.I,
)
# As in a connection string or a configuration file. In code, that would be the name of a variable.
_UNQUOTED = re.compile(
    r"(?:password|passwd|pwd)=([^\s;&,'\"(){}]+)(?![^\s;&,'\")])"
    rf"|^[ \t]*[\w.-]{{0,40}}(?:(?:{_PASSWORD})[ \t]*[:=][ \t]*([^\s'\"${{][^\s]*)"
    rf"|(?:{_KEY})[ \t]*[:=][ \t]*([\w.~+/=:-]{{8,}}))[ \t\r]*(?:#.*)?$",
    re.I | re.MULTILINE,
)
_SHORTEST = 8  # a shorter secret is masked only as a whole word
_LARGEST_CONFIGURATION = 64 << 10  # characters. A larger file is data, and may hold thousands of digests
_sealed: dict[str, str] = {}


def _is_secret(name: str, value: str) -> bool:
    if not value or MARK in value or re.fullmatch(r"\{[\w-]+\}", value) or os.path.exists(value):
        return False
    if found := _NAME.search(name):
        return bool(_LOOKS_LIKE_A_KEY.fullmatch(value)) if found["key"] else not _NO_VALUE.fullmatch(value)
    is_one_word = _LOOKS_LIKE_A_KEY.fullmatch(value) and "://" not in value
    if not is_one_word or _PUBLIC_OPTION.search(name):
        return False
    return literals.looks_random(value) if name.strip("-").lower() == "key" else literals.is_surely_a_key(value)


def _named_spans(text: str, *, is_code: bool) -> list[literals.Span]:
    """Where a name or a URL gives a secret away."""
    spans = [found.span(found.lastindex or 0) for found in _IN_QUOTES_OR_URL.finditer(text)]
    for offset, part in literals.strings_and_comments(text) if is_code else [(0, text)]:
        for found in _UNQUOTED.finditer(part):
            start, stop = found.span(found.lastindex or 0)
            if not _NO_VALUE.fullmatch(part[start:stop]):
                spans.append((offset + start, offset + stop))
    return [(start, stop) for start, stop in spans if not text.startswith(MARK, start)]


def _masked(text: str, spans: Iterable[literals.Span]) -> str:
    parts, done = [], 0
    for start, stop in sorted(spans):
        if start >= done:
            parts += [text[done:start], MARK]
        done = max(done, stop)
    return "".join([*parts, text[done:]])


def secrets_in(text: str, *, is_code: bool = False) -> list[str]:
    return [text[start:stop] for start, stop in _named_spans(text, is_code=is_code)]


@functools.lru_cache(maxsize=4096)
def secrets_in_file(text: str, *, is_code: bool) -> tuple[str, ...]:
    """Those that a name gives away, and those that look random."""
    if is_code:
        random = [text[start:stop] for start, stop in literals.suspects(text, doubtful=False)]
    else:
        random = literals.random_words(text) if len(text) <= _LARGEST_CONFIGURATION else []
    return tuple(dict.fromkeys([*secrets_in(text, is_code=is_code), *random]))


def secrets_among(arguments: Sequence[str]) -> list[str]:
    """In a command line, where the option before a value can give it away."""
    named = [(name, value) for name, value in itertools.pairwise(arguments) if name[:1] == "-" and value[:2] != "--"]
    named += [(word.partition("=")[0], word.partition("=")[2]) for word in arguments]
    for earlier, word in itertools.pairwise(["", *arguments]):
        if not earlier.startswith("-") and not word.startswith("-") and "=" not in word.rstrip("="):
            named.append(("", word))
    return [*(value for pair in named if _is_secret(*pair) for value in pair[1:]), *secrets_in(" ".join(arguments))]


def _without_values(text: str, environment: Mapping[str, str], known: Iterable[str]) -> str:
    hidden = {value for value in known if value in text}
    for name, value in environment.items():
        if value in text and _VARIABLE.search(name) and not os.path.exists(value):
            plain = value.lower() in ("", "true", "false", "yes", "no", "0", "1")
            hidden |= {value} if not plain and (len(value) >= _SHORTEST or "PASS" in name.upper()) else set()
    for value in sorted(hidden, key=len, reverse=True):
        edges = ("", "") if len(value) >= _SHORTEST else (r"(?<![\w.])", r"(?!\w)")
        text = re.sub(re.escape(value).join(edges), MARK, text)
    return text


def redact(
    text: str, environment: Mapping[str, str] = os.environ, known: Iterable[str] = (), *, is_code: bool = False
) -> str:
    """`known` are secrets that the text may repeat with nothing around them that shows what they are."""
    text = _without_values(text, environment, known)
    return _masked(text, _named_spans(text, is_code=is_code))


def redact_source(code: str) -> str:
    """Code as it may be shown, line for line. Give it a whole file, since a string can span lines."""
    return redact(_masked(code, literals.suspects(code, doubtful=True)), is_code=True)


def redact_traceback(text: str) -> str:
    """Its indented lines are source code, and its message may quote a value."""
    lines = []
    for line in text.splitlines(keepends=True):
        names_a_file = line.lstrip().startswith('File "')
        lines.append(line if names_a_file else _masked(line, literals.suspects(line, doubtful=line.startswith("    "))))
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
