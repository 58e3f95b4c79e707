"""The types of parameters. They take what people type: `2.0`, `ReLU`, one number for a whole list."""

import os
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    PlainValidator,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)

from cldnnc.frontends.shapes import check_rank
from cldnnc.ir.dtypes import Array, for_outside
from cldnnc.ir.layout import FORMATS

Item = TypeVar("Item")
_LARGEST = (1 << 31) - 1
_LETTERS = ("b", "f", "w", "z", "y", "x")


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"a number is needed, not {str(value).lower()}")
    return value


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class _Single(tuple[Any, ...]):
    """A list that was written as its only item."""


def _one_or_more(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    is_list = isinstance(value, list | tuple | range | np.ndarray)
    return validate(value) if is_list else _Single(validate((value,)))


def as_written(value: Any) -> Any:
    if isinstance(value, _Single):
        return as_written(value[0])
    return [as_written(item) for item in value] if isinstance(value, tuple) else value


class _OrOneItem:
    """Tells editors that a list may be written as its only item."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        whole = handler(schema)
        return {"anyOf": [whole["items"], whole]}


AnyCase = Annotated[Item, BeforeValidator(_lower_case)]
OneOrMore = Annotated[tuple[Item, ...], _OrOneItem(), WrapValidator(_one_or_more)]

Name = Annotated[str, Field(min_length=1)]
FileName = Annotated[Name, BeforeValidator(_path_text)]
CountOrNone = Annotated[int, Field(ge=-1, le=_LARGEST), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=0, le=_LARGEST), BeforeValidator(_not_boolean)]
Positive = Annotated[int, Field(ge=1, le=_LARGEST), BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Finite = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
AboveZero = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
DataType = AnyCase[Literal["f32", "f16", "bf16", "i8", "u8", "i32", "i64"]]
Format = AnyCase[Literal[(*FORMATS, "bfyx_f16")]]  # type: ignore[valid-type]

_whole_number = TypeAdapter[int](Annotated[int, BeforeValidator(_not_boolean)]).validate_python


def _axis(value: Any) -> int | str:
    if isinstance(value, str) and _lower_case(value) in _LETTERS:
        return str(_lower_case(value))
    try:
        return _whole_number(value)
    except ValueError:
        raise ValueError(
            f"an axis is an integer or one of {', '.join(_LETTERS)}, not {value!r:.40}"
        ) from None


def _size(value: Any) -> int | str:
    is_name = isinstance(value, str) and value.strip() and not value.strip().lstrip("-").isdecimal()
    return value if is_name else _whole_number(value)


def _version(value: Any) -> Any:
    number = _whole_number(value) if isinstance(value, int | float) else value
    if isinstance(number, int) and number > 1:
        raise ValueError(f"{number} is newer than this compiler's, which is 1; upgrade cldnnc")
    return number


def _few_axes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        check_rank(len(value))
    return value


def _values(value: Any) -> Array:
    try:
        array = for_outside(np.asarray(value))
    except ValueError:
        raise ValueError("the lists must have equal lengths, and nest no deeper than the shape") from None
    if array.dtype.kind not in "biuf":
        items = np.asarray(value, object).reshape(-1)
        for stranger in (item for item in items if not isinstance(item, int | float)):
            raise ValueError(f"every value must be a number, but one is {stranger!r:.40}")
        raise ValueError("a value has more than 64 bits")
    # One `2.0` in a list of integers must not round the others.
    if array.dtype.kind == "f" and isinstance(value, list) and 1 << 53 <= abs(array).max(initial=0) < 1 << 63:
        return array if (array % 1).any() else np.asarray(value, np.int64)
    return array


Version = Annotated[Literal[1], BeforeValidator(_version)]
_AXIS_SCHEMA = {"anyOf": [{"enum": list(_LETTERS)}, {"type": "integer"}], "title": "axis"}
_SIZE_SCHEMA = {"type": ["integer", "string"], "title": "size"}
Axis = Annotated[int | str, PlainValidator(_axis), WithJsonSchema(_AXIS_SCHEMA)]
AxisOrNone = Annotated[
    Axis | None, BeforeValidator(lambda axis: None if _lower_case(axis) == "none" else axis)
]
PerAxis = Annotated[tuple[Item, ...], BeforeValidator(_few_axes)]
Sizes = PerAxis[Annotated[int | str, PlainValidator(_size), WithJsonSchema(_SIZE_SCHEMA)]]
Values = Annotated[
    Any, PlainValidator(_values), WithJsonSchema({"type": ["array", "number"], "title": "numbers"})
]
