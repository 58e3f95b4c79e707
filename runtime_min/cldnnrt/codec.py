"""Between the dataclasses of `format` and msgpack's maps and arrays, guided by their annotations."""

import dataclasses
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

Decoder = Callable[[Any], Any]


class MismatchError(Exception):
    """A value is not of its annotated type. `path` leads to it."""

    def __init__(self, expected: str) -> None:
        self.expected = expected
        self.path = ""


def encode(value: Any) -> Any:
    """msgpack's `default` hook: dataclasses become maps, and numpy scalars numbers."""
    return vars(value) if dataclasses.is_dataclass(value) else value.item()


@cache
def decoder(annotation: Any) -> Decoder:
    """A function that checks an unpacked value against `annotation` and builds it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if dataclasses.is_dataclass(annotation):
        return _record(annotation)
    if origin is tuple:
        return _array(decoder(arguments[0]), None if arguments[-1] is ... else len(arguments))
    if origin is dict:
        return _map(decoder(arguments[1]))
    if origin is Literal:
        return _scalar(f"one of {arguments}", lambda value: value in arguments)
    if origin is UnionType and NoneType in arguments:
        present = decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is UnionType:
        return _scalar("a number or text", lambda value: isinstance(value, arguments))
    if annotation is int:
        return _scalar(
            "a whole number, not negative", lambda value: type(value) is int and 0 <= value < 2**63
        )
    if annotation is float:
        return _scalar("a number", lambda value: type(value) in (int, float))
    return _scalar(f"of type {annotation.__name__}", lambda value: type(value) is annotation)


def _scalar(expected: str, accepts: Callable[[Any], bool]) -> Decoder:
    def decode(value: Any) -> Any:
        if not accepts(value):
            raise MismatchError(expected)
        return value

    return decode


def _member(decode: Decoder, value: Any, key: object) -> Any:
    try:
        return decode(value)
    except MismatchError as error:
        error.path = f"[{key!r}]{error.path}"
        raise


def _array(element: Decoder, length: int | None) -> Decoder:
    def decode(value: Any) -> Any:
        if type(value) is not list or length not in (None, len(value)):
            raise MismatchError("an array" if length is None else f"an array of {length}")
        return tuple([_member(element, item, index) for index, item in enumerate(value)])

    return decode


def _map(element: Decoder) -> Decoder:
    def decode(value: Any) -> Any:
        if type(value) is not dict or any(type(key) is not str for key in value):
            raise MismatchError("a map with text keys")
        return {key: _member(element, item, key) for key, item in value.items()}

    return decode


def _record(record: Any) -> Decoder:
    members = {name: decoder(annotation) for name, annotation in get_type_hints(record).items()}
    required = {
        field.name
        for field in dataclasses.fields(record)
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    }

    def decode(value: Any) -> Any:
        if type(value) is not dict or not required <= value.keys():
            raise MismatchError(f"a map with the keys {', '.join(sorted(required))}")
        return record(
            **{key: _member(members[key], item, key) for key, item in value.items() if key in members}
        )

    return decode
