"""Dataclasses and enums to JSON and back, by their annotations.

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
STORED_AS = "stored as"  # in a field's metadata: its key in the files, where that is not its name
_EDITS, _SPLICES = "<edits>", "<splices>"  # beside the settings of a change


def _key(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get(STORED_AS, field.name))


def fields_of(value: Any) -> Json:
    """One level deep."""
    return {_key(field): getattr(value, field.name) for field in dataclasses.fields(value)}


def _simpler(value: Any) -> Any:
    if isinstance(value, Change):
        return dict(value) | {key: one for key, one in ((_EDITS, value.edits), (_SPLICES, value.text_edits)) if one}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Location):  # a list, since a recording holds thousands
        return list(fields_of(value).values())
    if dataclasses.is_dataclass(value):
        return fields_of(value)
    return value.item() if hasattr(value, "item") else str(value)  # NumPy's numbers; paths


def dumps(value: object, indent: int | None = None) -> str:
    return json.dumps(value, default=_simpler, indent=indent, separators=None if indent else (",", ":"))


def encode(value: object) -> Any:
    return json.loads(dumps(value))


def decode(kind: type[T], data: object) -> T:
    """Raises TypeError or ValueError if the data does not fit. Keys that `kind` lacks are passed over."""
    return _reader(kind)(data)  # type: ignore[no-any-return, arg-type]


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    origin = typing.get_origin(kind) or kind
    parts = [_reader(one) for one in typing.get_args(kind) if one is not ...]
    if kind is Any:
        return lambda data: data
    if origin in (types.UnionType, typing.Union):
        return functools.partial(_first_that_fits, parts)
    if origin is tuple and ... not in typing.get_args(kind):
        return lambda data: tuple(read(item) for read, item in zip(parts, _checked(list, data), strict=True))
    if origin in (tuple, list, Sequence):
        return lambda data: (list if origin is list else tuple)(map(parts[0], _checked(list, data)))
    if origin in (dict, Mapping):
        return lambda data: {key: parts[1](item) for key, item in _checked(dict, data).items()}
    if issubclass(origin, StrEnum):
        return kind  # type: ignore[no-any-return]
    if origin is Change:
        edits, text_edits = _reader(tuple[Edit, ...]), _reader(tuple[TextEdit, ...])
        return lambda data: Change(
            Change(_checked(dict, data)).without(_EDITS, _SPLICES).settings,
            edits(data.get(_EDITS, [])),
            text_edits(data.get(_SPLICES, [])),
        )
    if origin is Location or issubclass(origin, tuple):  # fields that were added later have defaults
        parts = [_reader(one) for one in typing.get_type_hints(kind).values()]
        return lambda data: kind(*(read(item) for read, item in zip(parts, _checked(list, data), strict=False)))
    if dataclasses.is_dataclass(origin):
        hints = typing.get_type_hints(kind)
        fields = [(field.name, _key(field), _reader(hints[field.name])) for field in dataclasses.fields(kind)]
        return lambda data: kind(**{name: read(data[key]) for name, key, read in fields if key in _checked(dict, data)})
    return functools.partial(_checked, (int, float) if kind is float else origin)


def _checked(kind: Any, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"{data!r:.40} is no {kind}")
    return data


def _first_that_fits(readers: list[Callable[[Any], Any]], data: Any) -> Any:
    for read in readers[:-1]:
        try:
            return read(data)
        except (TypeError, ValueError):
            continue
    return readers[-1](data)
