"""Convert dataclasses and enums to JSON and back, by their annotations.

The measured process reads and writes with this too, and may have no library but torch.
"""

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from paceline.core.change import Change, Edit, TextEdit
from paceline.core.values import Location, StrEnum

T = TypeVar("T")
Json = dict[str, Any]
_Decoder = Callable[[Any], Any]

STORED_AS = "stored as"  # in a field's metadata: its key in the files, where that is not its name
# A `Change` is stored as its settings, with these keys beside them.
_EDITS_KEY = "<edits>"
_TEXT_EDITS_KEY = "<splices>"


def dumps(value: object, indent: int | None = None) -> str:
    return json.dumps(value, default=_simplify, indent=indent, separators=None if indent else (",", ":"))


def encode(value: object) -> Any:
    """Convert a value to plain dicts, lists, strings and numbers."""
    return json.loads(dumps(value))


def decode(kind: type[T], data: object) -> T:
    """Build a `kind` from parsed JSON. Raises TypeError or ValueError if the data does not fit.

    Keys that `kind` lacks are ignored, and fields that the data lacks get their defaults.
    """
    return _decoder_for(kind)(data)  # type: ignore[no-any-return, arg-type]


def fields_of(value: Any) -> Json:
    """Map a dataclass's stored keys to its values, which are left as they are."""
    return {_stored_key(field): getattr(value, field.name) for field in dataclasses.fields(value)}


def _stored_key(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get(STORED_AS, field.name))


def _simplify(value: Any) -> Any:
    """Convert one level of a value that the json module does not know."""
    if isinstance(value, Change):
        stored: Json = dict(value)
        if value.edits:
            stored[_EDITS_KEY] = value.edits
        if value.text_edits:
            stored[_TEXT_EDITS_KEY] = value.text_edits
        return stored
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Location):  # a list is shorter, and a recording holds thousands
        return list(fields_of(value).values())
    if dataclasses.is_dataclass(value):
        return fields_of(value)
    if hasattr(value, "item"):  # one of NumPy's numbers
        return value.item()
    return str(value)  # a path


@functools.cache
def _decoder_for(kind: Any) -> _Decoder:
    """Build the function that decodes an annotation. It is cached, since reading annotations is slow."""
    if kind is Any:
        return lambda data: data
    origin = typing.get_origin(kind) or kind
    if origin in (types.UnionType, typing.Union):
        return functools.partial(_decode_union, [_decoder_for(member) for member in typing.get_args(kind)])
    if origin in (tuple, list, Sequence, dict, Mapping):
        return _container_decoder(origin, typing.get_args(kind))
    if issubclass(origin, StrEnum):
        return kind  # type: ignore[no-any-return]
    if origin is Change:
        return _decode_change
    if origin is Location or issubclass(origin, tuple):
        return _positional_decoder(kind)
    if dataclasses.is_dataclass(origin):
        return _dataclass_decoder(kind)
    return functools.partial(_require, (int, float) if kind is float else origin)


def _container_decoder(origin: Any, arguments: tuple[Any, ...]) -> _Decoder:
    decoders = [_decoder_for(argument) for argument in arguments if argument is not ...]
    if origin in (dict, Mapping):
        return lambda data: {key: decoders[1](value) for key, value in _require(dict, data).items()}
    if origin is list:
        return lambda data: list(map(decoders[0], _require(list, data)))
    if origin is Sequence or ... in arguments:
        return lambda data: tuple(map(decoders[0], _require(list, data)))
    return lambda data: tuple(read(item) for read, item in zip(decoders, _require(list, data), strict=True))


def _positional_decoder(kind: Any) -> _Decoder:
    """Decode a class that is stored as a list of its fields. A short list leaves the last fields at their defaults."""
    decoders = [_decoder_for(annotation) for annotation in typing.get_type_hints(kind).values()]
    return lambda data: kind(*(read(item) for read, item in zip(decoders, _require(list, data), strict=False)))


def _dataclass_decoder(kind: Any) -> _Decoder:
    annotations = typing.get_type_hints(kind)
    fields = []
    for field in dataclasses.fields(kind):
        fields.append((field.name, _stored_key(field), _decoder_for(annotations[field.name])))

    def decode_dataclass(data: Any) -> Any:
        _require(dict, data)
        return kind(**{name: read(data[key]) for name, key, read in fields if key in data})

    return decode_dataclass


def _decode_change(data: Any) -> Change:
    settings = dict(_require(dict, data))
    edits = decode(tuple[Edit, ...], settings.pop(_EDITS_KEY, []))
    text_edits = decode(tuple[TextEdit, ...], settings.pop(_TEXT_EDITS_KEY, []))
    return Change(settings, edits, text_edits)


def _decode_union(decoders: list[_Decoder], data: Any) -> Any:
    """Decode as the first member that fits."""
    for read in decoders[:-1]:
        try:
            return read(data)
        except (TypeError, ValueError):
            continue
    return decoders[-1](data)


def _require(kind: Any, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"{data!r:.40} is no {kind}")
    return data
