"""Find the literals in source code that may be secrets, by their shape alone. No list of names could be complete."""

import os
import re
from collections.abc import Iterator

Span = tuple[int, int]  # the start and the stop of a part of a text

# A regular expression, unlike the tokenizer, also copes with a fragment and with a newer Python's syntax.
_STRING_OR_COMMENT = re.compile(
    r"(#[^\n]*)"
    r"|'{3}((?:\\.|[^\\])*?)'{3}"
    r'|"{3}((?:\\.|[^\\])*?)"{3}'
    r"|'((?:\\.|[^\\'\n])*)'"
    r'|"((?:\\.|[^\\"\n])*)"',
    re.DOTALL,
)
_F_STRING_PREFIX = re.compile(r"\b[rR]?[fF][rR]?$")
_F_STRING_FIELD = re.compile(r"\{[^{}]*\}")
# Eight or more of the characters that keys are written in. The letter of an escape such as \n is no part of it.
_WORD = re.compile(r"(?<![\\\w])[\w+/~.-]{8,}=*|(?<=\\[nrt])[\w+/~.-]{8,}=*", re.ASCII)
# A word's separators divide it into pieces, and changes of case or to digits divide a piece into syllables.
_PIECE = re.compile(r"[A-Za-z0-9]{8,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# The numbers in the names of layers, models and data: Conv2d, wav2vec2, resnet50, MobileNetV3, train2017, 224x224.
_USUAL_NUMBER = re.compile(
    r"(?<!\d)(\d+(x\d+)+|20\d{6}T\d{4,6}|[123][dD](?![a-z])|[vV]\d|\d{1,3}[kKmMbB]$|\d$|2(?=[A-Za-z][a-z])|20[0-3]\d"
    r"|8|10{1,3}|16|18|32|34|50|64|101|121|128|152|224|256|384|512|768|1024)(?!\d)"
)
_HEXADECIMAL = re.compile(r"[0-9a-fA-F]{8,}(-[0-9a-fA-F]{4,}){3,}|[0-9a-fA-F]{24,}")
_UNPRONOUNCEABLE = re.compile(r"[bcdfghjklmnpqrstvwxz]{5}", re.IGNORECASE)
_LOWER_CASE_RUN = re.compile(r"[a-z]{4,}")
# A password as people choose them: letters, a digit and a symbol.
_TYPED_PASSWORD = re.compile(r"(?=.*[a-zA-Z]{3})(?=.*\d)(?=.*[!#$&*@^])[\w!#$&*@^?+=~-]{8,}", re.ASCII)
_NAME_OR_PATH = re.compile(r"-.*|\w+([_.]\w+)+|.*/.*|.*\.[a-z0-9]{1,5}")
# Lower case, two capitals, and a digit before a letter.
_MIXED_CASE_AND_DIGITS = re.compile(r"(?=.*[a-z])(?=.*[A-Z].*[A-Z])(?=.*\d.*[a-zA-Z])[a-zA-Z0-9]+")

# Lengths, in letters and digits in a row.
_SHORT_KEY_CHARACTERS = 10  # a shorter piece must show both signs of randomness
_LONG_KEY_CHARACTERS = 16  # from here on a key can be random without a digit
_LONG_WORD_CHARACTERS = 20  # few real words are this long
_LONG_CLASS_NAME_CHARACTERS = 28  # and few names of classes this long
# What real words that are run together stay within.
_MAX_SYLLABLES_PER_CHARACTER = 0.5
_MIN_VOWEL_SHARE = 0.3
_MAX_CAPITAL_SHARE = 0.25
_MIN_SHARE_IN_WORDS = 0.45


def looks_random(word: str) -> bool:
    """Whether a word looks like a key or a token."""
    # The first check spares most words the look-up on the disk.
    return _has_random_piece(word) and _has_random_piece(_beyond_existing_path(word))


def is_surely_a_key(word: str) -> bool:
    """A stricter `looks_random`, for what has to be stored unless it is a key, such as an argument."""
    pieces = _PIECE.findall(_beyond_existing_path(word))
    return any(len(piece) >= _LONG_WORD_CHARACTERS and _is_random(piece) for piece in pieces)


def random_words(text: str) -> list[str]:
    """List the words that look random in text that is not code, such as a configuration file."""
    return [word for word in _WORD.findall(text) if looks_random(word)]


def suspects(code: str, *, doubtful: bool) -> list[Span]:
    """Find the literals that look random. With `doubtful`, add those that only might be secret, such as long words."""
    spans = []
    for start, text in strings_and_comments(code):
        if _TYPED_PASSWORD.fullmatch(text) and not text.startswith("#"):
            spans.append((start, start + len(text)))
            continue
        for word in _WORD.finditer(text):
            if looks_random(word[0]) or (doubtful and _is_doubtful(word[0])):
                spans.append((start + word.start(), start + word.end()))
    return sorted(spans)


def strings_and_comments(code: str, offset: int = 0) -> Iterator[tuple[int, str]]:
    """Yield the position and the text of each string and comment. The fields of an f-string count as code."""
    for match in _STRING_OR_COMMENT.finditer(code):
        group = match.lastindex or 0
        start = offset + match.start(group)
        text = match[group]
        before_quote = code[max(0, match.start() - 3) : match.start()]
        if _F_STRING_PREFIX.search(before_quote):
            for field in _F_STRING_FIELD.finditer(text):
                yield from strings_and_comments(field[0], start + field.start())
            text = _F_STRING_FIELD.sub(lambda field: " " * len(field[0]), text)
        yield start, text


def _has_random_piece(text: str) -> bool:
    return bool(_HEXADECIMAL.search(text)) or any(map(_is_random, _PIECE.findall(text)))


def _is_random(piece: str) -> bool:
    letter_count = sum(map(str.isalpha, piece))
    if letter_count == 0:
        return False
    has_short_syllables = len(_SYLLABLE.findall(piece)) / len(piece) > _MAX_SYLLABLES_PER_CHARACTER
    has_unusual_number = any(map(str.isdigit, _USUAL_NUMBER.sub("", piece)))
    if len(piece) < _SHORT_KEY_CHARACTERS:
        return has_unusual_number and has_short_syllables
    if has_unusual_number or has_short_syllables:
        return True
    return len(piece) >= _LONG_KEY_CHARACTERS and _has_random_letters(piece, letter_count)


def _has_random_letters(piece: str, letter_count: int) -> bool:
    if piece.isupper() or piece.islower():
        vowel_count = sum(letter in "aeiouy" for letter in piece.lower())
        return vowel_count < _MIN_VOWEL_SHARE * letter_count or bool(_UNPRONOUNCEABLE.search(piece))
    letters_in_words = sum(map(len, _LOWER_CASE_RUN.findall(piece)))
    if len(piece) < _LONG_CLASS_NAME_CHARACTERS and letters_in_words > _MIN_SHARE_IN_WORDS * len(piece):
        return False  # as in ReduceLROnPlateau
    return sum(map(str.isupper, piece)) > _MAX_CAPITAL_SHARE * letter_count


def _beyond_existing_path(word: str) -> str:
    """Strip the start of a word that is a path on the disk. That part is no secret, however it is named."""
    existing = word
    while existing and not os.path.exists(existing):
        existing = existing.rpartition("/")[0]
    return word[len(existing) :]


def _is_doubtful(word: str) -> bool:
    """Whether a word may be a passphrase or a short key, though it may as well be the name of a model."""
    is_plain_name = _NAME_OR_PATH.fullmatch(word.strip("~.=")) and not re.search("secret|passw", word)
    may_be_passphrase = len(word) >= _LONG_WORD_CHARACTERS and not is_plain_name
    may_be_short_key = _MIXED_CASE_AND_DIGITS.fullmatch(word) is not None
    return (may_be_passphrase or may_be_short_key) and not os.path.exists(word)
