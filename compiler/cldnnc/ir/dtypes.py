"""Element types."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
HALF_MAX = 65504.0
HALF_MIN = 2.0**-14  # the least f16 that has all its digits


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
    f32 = "float32"
    f64 = "float64"

    def __init__(self, numpy_name: str) -> None:
        self.numpy: np.dtype[Any] = np.dtype(numpy_name)
        self.size = self.numpy.itemsize
        self.is_float = self.numpy.kind == "f"
        self.is_integer = self.numpy.kind in "iu"
        self.is_signed = self.numpy.kind in "if"

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        return DType(np.dtype(dtype).name)

    @property
    def widened(self) -> DType:
        """The type that values have inside an expression: f16 is for storage only."""
        return DType.f32 if self is DType.f16 else self

    @property
    def lowest(self) -> float:
        return -np.inf if self.is_float else np.iinfo(self.numpy).min if self.is_integer else False

    @property
    def highest(self) -> float:
        return np.inf if self.is_float else np.iinfo(self.numpy).max if self.is_integer else True
