"""A result beside what it should be: whether it is within its tolerance, and how far off it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cldnnc.goldens.tolerances import Reference
from cldnnc.ir.dtypes import Array
from cldnnrt.compare import mismatch

_SENTINEL = 1e4  # a mask's values, which would dwarf the others


@dataclass(frozen=True)
class Comparison:
    actual: Array
    wanted: Reference

    @cached_property
    def difference(self) -> str | None:
        return mismatch(self.actual, self.wanted.values, self.wanted.rtol, self.wanted.atol)

    @cached_property
    def error(self) -> float:
        """The difference's norm over that of the values. Of indices and flags, the share that differ."""
        actual, wanted = self.actual, self.wanted.values
        if actual.shape != wanted.shape:
            return np.inf
        is_equal = (actual == wanted) | ((actual != actual) & (wanted != wanted))
        if np.all(is_equal):
            return 0.0
        if not self._holds_amounts:
            return 1 - float(np.mean(is_equal))
        with np.errstate(all="ignore"):
            values = wanted.astype(np.float64)
            counted = ~is_equal | (np.abs(values) < _SENTINEL)
            ratio = np.linalg.norm((actual - values)[counted]) / np.linalg.norm(values[counted])
        return np.inf if np.isnan(ratio) else float(ratio)

    @property
    def _holds_amounts(self) -> bool:
        dtype = self.wanted.values.dtype
        return dtype.kind == "f" or dtype in (np.int8, np.uint8)

    def __str__(self) -> str:
        if self._holds_amounts:
            return f"relative error {self.error:.2g}"
        return f"{100 * min(self.error, 1):.3g}% of the elements differ"
