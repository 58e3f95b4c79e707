"""Builds the dataclasses of `format` from msgpack's maps and arrays, checked against their annotations."""

from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from .errors import BundleError


def decode(value: Any, wanted: Any, path: str = "header") -> Any:
    origin, arguments, members = _parts(wanted)
    kind = type(value)
    if kind is wanted or (origin is UnionType and kind in arguments) or (kind, wanted) == (int, float):
        if kind is not int or wanted is not int or 0 <= value < 2**63:
            return value
    elif origin is UnionType:
        return decode(value, arguments[0], path)
    elif origin is Literal and value in arguments:
        return value
    elif origin is tuple and kind is list and (... in arguments or len(value) == len(arguments)):
        return tuple([decode(item, arguments[0], f"{path}[{at}]") for at, item in enumerate(value)])
    elif origin is dict and kind is dict and all(type(key) is str for key in value):
        return {key: decode(item, arguments[1], f"{path}[{key!r}]") for key, item in value.items()}
    elif members and kind is dict:
        found = {key: decode(value[key], members[key], f"{path}.{key}") for key in members if key in value}
        try:
            return wanted(**found)
        except TypeError:
            raise BundleError(f"{path} lacks one of {sorted(members.keys() - found)}") from None
    expected = "a whole number from 0" if wanted is int else wanted if origin else f"a {wanted.__name__}"
    raise BundleError(f"{path} must be {expected}")


@cache
def _parts(wanted: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    return get_origin(wanted), get_args(wanted), wanted.__annotations__ if is_dataclass(wanted) else {}
