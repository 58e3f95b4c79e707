"""Builds the dataclasses of `format` from msgpack's maps and arrays, checked against their annotations."""

from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

Decoder = Callable[[Any], Any]


class MismatchError(Exception):
    """Says what a value must be. `path` leads to it."""

    path = ""


@cache
def decoder(annotation: Any) -> Decoder:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if is_dataclass(annotation):
        return _record(annotation)
    if origin is tuple:
        element, length = decoder(arguments[0]), None if arguments[-1] is ... else len(arguments)
        return _checked(
            "an array" if length is None else f"an array of {length}",
            lambda value: type(value) is list and length in (None, len(value)),
            lambda value: tuple([_member(element, item, index) for index, item in enumerate(value)]),
        )
    if origin is dict:
        element = decoder(arguments[1])
        return _checked(
            "a map with text keys",
            lambda value: type(value) is dict and all(type(key) is str for key in value),
            lambda value: {key: _member(element, item, key) for key, item in value.items()},
        )
    if origin is Literal:
        return _checked(f"one of {arguments}", lambda value: value in arguments)
    if origin is UnionType and NoneType in arguments:
        return lambda value: None if value is None else decoder(arguments[0])(value)
    if origin is UnionType:
        return _checked("a number or text", lambda value: isinstance(value, arguments))
    if annotation is int:
        return _checked("a whole number from 0", lambda value: type(value) is int and 0 <= value < 2**63)
    if annotation is float:
        return _checked("a number", lambda value: type(value) in (int, float))
    return _checked(f"of type {annotation.__name__}", lambda value: type(value) is annotation)


def _record(record: Any) -> Decoder:
    known = {name: decoder(annotation) for name, annotation in get_type_hints(record).items()}
    required = {field.name for field in fields(record) if field.default is field.default_factory is MISSING}
    return _checked(
        f"a map with the keys {', '.join(sorted(required))}",
        lambda value: type(value) is dict and required <= value.keys(),
        lambda value: record(**{key: _member(known[key], value[key], key) for key in value if key in known}),
    )


def _checked(expected: str, accepts: Callable[[Any], bool], build: Decoder | None = None) -> Decoder:
    def decode(value: Any) -> Any:
        if not accepts(value):
            raise MismatchError(expected)
        return value if build is None else build(value)

    return decode


def _member(decode: Decoder, value: Any, key: object) -> Any:
    try:
        return decode(value)
    except MismatchError as error:
        error.path = f"[{key!r}]{error.path}"
        raise
