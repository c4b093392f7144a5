"""Find the literals in source code that may be secrets, by their shape alone. No list of names could be complete."""

import os
import re
from collections.abc import Iterator

Span = tuple[int, int]

# A regular expression, unlike the tokenizer, also copes with a fragment and with a newer Python's syntax.
_STRING_OR_COMMENT = re.compile(
    r"(#[^\n]*)"
    r"|'{3}((?:\\.|[^\\])*?)'{3}"
    r'|"{3}((?:\\.|[^\\])*?)"{3}'
    r"|'((?:\\.|[^\\'\n])*)'"
    r'|"((?:\\.|[^\\"\n])*)"',
    re.DOTALL,
)
_FIELD = re.compile(r"\{[^{}]*\}")  # of an f-string
_WORD = re.compile(r"(?<![\\\w])[\w+/~.-]{8,}=*|(?<=\\[nrt])[\w+/~.-]{8,}=*", re.ASCII)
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
_TYPED_PASSWORD = re.compile(r"(?=.*[a-zA-Z]{3})(?=.*\d)(?=.*[!#$&*@^])[\w!#$&*@^?+=~-]{8,}", re.ASCII)
_NAME_OR_PATH = re.compile(r"-.*|\w+([_.]\w+)+|.*/.*|.*\.[a-z0-9]{1,5}")
_MIXED = re.compile(r"(?=.*[a-z])(?=.*[A-Z].*[A-Z])(?=.*\d.*[a-zA-Z])[a-zA-Z0-9]+")

# Lengths, in letters and digits in a row. A long key can be random without a digit.
_SHORTEST_KEY, _LONG_KEY, _LONG_WORD, _LONGEST_CLASS_NAME = 10, 16, 20, 28
_SHORT_KEYS_TURNS = 0.5  # changes of case, or between letters and digits, for each character
_FEWEST_VOWELS, _MOST_CAPITALS, _FEWEST_IN_WORDS = 0.3, 0.25, 0.45  # in words that are run together


def _is_random(piece: str) -> bool:
    letters = [character for character in piece if character.isalpha()]
    if not letters:
        return False
    turns = len(_SYLLABLE.findall(piece)) / len(piece)
    has_odd_number = any(map(str.isdigit, _USUAL_NUMBER.sub("", piece)))
    if len(piece) < _SHORTEST_KEY:
        return has_odd_number and turns > _SHORT_KEYS_TURNS
    if has_odd_number or turns > _SHORT_KEYS_TURNS:
        return True
    if len(piece) < _LONG_KEY:
        return False
    if piece.isupper() or piece.islower():
        vowels = sum(letter in "aeiouy" for letter in piece.lower())
        return vowels < _FEWEST_VOWELS * len(letters) or bool(_UNPRONOUNCEABLE.search(piece))
    in_words = sum(map(len, _LOWER_CASE_RUN.findall(piece)))
    if len(piece) < _LONGEST_CLASS_NAME and in_words > _FEWEST_IN_WORDS * len(piece):  # as in ReduceLROnPlateau
        return False
    return sum(map(str.isupper, letters)) > _MOST_CAPITALS * len(letters)


def _beyond_existing_path(word: str) -> str:
    """What is on the disk is no secret, however it is named."""
    known = word
    while known and not os.path.exists(known):
        known = known.rpartition("/")[0]
    return word[len(known) :]


def looks_random(word: str) -> bool:
    """As keys and tokens do."""

    def has_random_piece(text: str) -> bool:
        return bool(_HEXADECIMAL.search(text)) or any(map(_is_random, _PIECE.findall(text)))

    return has_random_piece(word) and has_random_piece(_beyond_existing_path(word))


def is_surely_a_key(word: str) -> bool:
    """For what has to be stored unless it is one, such as an argument."""
    pieces = _PIECE.findall(_beyond_existing_path(word))
    return any(len(piece) >= _LONG_WORD and _is_random(piece) for piece in pieces)


def _is_doubtful(word: str) -> bool:
    """It may be a passphrase or a short key, or just the name of a model."""
    is_plain_name = _NAME_OR_PATH.fullmatch(word.strip("~.=")) and not re.search("secret|passw", word)
    is_doubtful = _MIXED.fullmatch(word) or (len(word) >= _LONG_WORD and not is_plain_name)
    return bool(is_doubtful) and not os.path.exists(word)


def strings_and_comments(code: str, offset: int = 0) -> Iterator[tuple[int, str]]:
    """The text of each string and comment, with its place. The fields of an f-string are code."""
    for found in _STRING_OR_COMMENT.finditer(code):
        start, text = offset + found.start(found.lastindex or 0), found[found.lastindex or 0]
        if re.search(r"\b[rR]?[fF][rR]?$", code[max(0, found.start() - 3) : found.start()]):
            for field in _FIELD.finditer(text):
                yield from strings_and_comments(field[0], start + field.start())
            text = _FIELD.sub(lambda field: " " * len(field[0]), text)
        yield start, text


def random_words(text: str) -> list[str]:
    """In text that is not code, such as a configuration file."""
    return [word for word in _WORD.findall(text) if looks_random(word)]


def suspects(code: str, *, doubtful: bool) -> list[Span]:
    """Where a literal looks random; with `doubtful`, also where it only might be, as a long word might."""
    spans = []
    for start, text in strings_and_comments(code):
        if _TYPED_PASSWORD.fullmatch(text) and not text.startswith("#"):
            spans.append((start, start + len(text)))
            continue
        for word in _WORD.finditer(text):
            if looks_random(word[0]) or (doubtful and _is_doubtful(word[0])):
                spans.append((start + word.start(), start + word.end()))
    return sorted(spans)
