"""Element types."""

from __future__ import annotations

from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class DType(Enum):
    bool = "bool"
    i8 = "int8"
    u8 = "uint8"
    i16 = "int16"
    u16 = "uint16"
    i32 = "int32"
    u32 = "uint32"
    i64 = "int64"
    u64 = "uint64"
    f16 = "float16"
    bf16 = "bfloat16"  # ml_dtypes teaches numpy this name
    f32 = "float32"
    f64 = "float64"

    def __init__(self, numpy_name: str) -> None:
        self.numpy: np.dtype[Any] = np.dtype(numpy_name)
        self.size = self.numpy.itemsize
        self.is_float = "float" in numpy_name
        self.is_integer = self.numpy.kind in "iu"
        self.is_signed = self.is_float or self.numpy.kind == "i"
        self.is_narrow = self.is_float and self.size < 4  # for storage only
        if self.is_float:
            limits = ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call, unused-ignore]
            self.digits = int(limits.nmant) + 1  # significant bits
            self.least_normal, self.largest_finite = float(limits.smallest_normal), float(limits.max)

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        return DType(np.dtype(dtype).name)

    @property
    def widened(self) -> DType:
        """The type that values have inside an expression."""
        return DType.f32 if self.is_narrow else self

    @property
    def outside(self) -> DType:
        """The type in which values cross the API, and in which the runtimes compare them."""
        return DType.f32 if self is DType.bf16 else self

    @property
    def lowest(self) -> float:
        return -np.inf if self.is_float else np.iinfo(self.numpy).min if self.is_integer else False

    @property
    def highest(self) -> float:
        return np.inf if self.is_float else np.iinfo(self.numpy).max if self.is_integer else True


HALF_MAX, HALF_MIN = DType.f16.largest_finite, DType.f16.least_normal
NARROW_TYPES = {dtype.name: dtype for dtype in DType if dtype.is_narrow}  # each also names a precision


def for_outside(values: Array) -> Array:
    """In a type of numpy's own, which loses nothing."""
    return values.astype(np.float32) if values.dtype == DType.bf16.numpy else values
