"""Inputs whose values the caller fixes, with `--const`."""

import json
from collections.abc import Mapping

import numpy as np

from cldnnc.frontends.source import DeclaredShape, Specialization
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import ShapeError
from cldnnrt.inputs import cast_with_losses

_MOST_RECORDED = 256  # elements of a value that a bundle's metadata holds


def fixed_value(spec: Specialization, name: str, declared: DeclaredShape | None, dtype: DType) -> Array:
    """The caller's value in the input's type. A single number takes as many axes as the input has."""
    value = _converted(spec.constants[name], dtype)
    wanted = spec.shapes.get(name, declared)
    if wanted is None:
        return value
    sizes = [spec.dims.get(size, size) if isinstance(size, str) else size for size in wanted]
    if not value.ndim:
        value = value.reshape([1] * len(sizes))
    if len(sizes) != value.ndim or any(
        not isinstance(size, str | None) and size != own for size, own in zip(sizes, value.shape, strict=True)
    ):
        raise ShapeError(f"--const gives it the shape {list(spec.constants[name].shape)}, not {sizes}")
    return value


def _converted(value: Array, dtype: DType) -> Array:
    """Floats may be rounded, and nothing else may change."""
    converted, lost = cast_with_losses(value, dtype.numpy, may_round=dtype.is_float)
    if lost.size:
        raise ShapeError(f"--const gives it {lost[0]}, which its type {dtype.name} cannot hold")
    return converted


def to_record(values: Mapping[str, Array]) -> str:
    """As JSON, with null for one that is too large."""
    small = {name: x.tolist() if 0 < x.size <= _MOST_RECORDED else None for name, x in values.items()}
    return json.dumps(small)


def from_record(record: str) -> dict[str, Array | None]:
    return {name: None if x is None else np.asarray(x) for name, x in json.loads(record).items()}
