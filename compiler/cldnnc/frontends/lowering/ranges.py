"""Sums and maxima over ranges that are known only at run time.

A fold has a fixed number of steps, so it would have to visit the whole axis for each range. Instead a table
holds the folds of runs of 1, r and r * r cells from every start, and a few of those make up any range.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cldnnc.frontends.builder import Builder, Point
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Tensor
from cldnnc.ir.index import Index, with_axis
from cldnnc.ir.sizes import Size

_LEVELS = 3


@dataclass(frozen=True)
class RangeFold:
    """For one axis of at most `extent` cells."""

    kind: Literal["add", "max"]
    extent: int

    @cached_property
    def radix(self) -> int:
        return next(radix for radix in range(2, self.extent + 3) if radix**_LEVELS > self.extent)

    def table(self, builder: Builder, source: Tensor, axis: int) -> Tensor:
        """`source` with `axis` replaced by the folds of runs. Those that pass its end are never used."""

        def term(point: Point, step: Point) -> Expr:
            level, start = point[axis] // self.extent, point[axis] % self.extent
            value = source[with_axis(point, axis, start + step[0])]
            return fn.where(self._length(fn.position(level)) > step[0], value, self.identity(value))

        shape = [self.extent * _LEVELS if at == axis else size for at, size in enumerate(source.sizes)]
        return builder.fold(self.kind, shape, [self.radix ** (_LEVELS - 1)], term)

    def runs(
        self, builder: Builder, shape: Sequence[Size], bounds: Callable[[Point], tuple[Expr, Expr]]
    ) -> Tensor:
        """For each i32 range from start to end, the table's entries that make it up, or -1: `[*shape, n]`."""
        entry = self._covering if self.kind == "max" else self._dividing
        count = self.radix if self.kind == "max" else _LEVELS * (self.radix - 1)
        return builder.compute((*shape, count), DType.i32, lambda at: entry(*bounds(at[:-1]), at[-1]))

    def identity(self, like: Expr) -> Expr:
        return ops.Fold(self.kind, like).identity

    def _length(self, level: Expr) -> Expr:
        return fn.where(level < 1, 1, fn.where(level < 2, self.radix, self.radix**2))

    def _covering(self, start: Expr, end: Expr, number: Index) -> Expr:
        """The longest runs that fit. A maximum does not mind that the last ones overlap."""
        level = fn.where(end - start < self.radix, 0, fn.where(end - start < self.radix**2, 1, 2))
        length = self._length(level)
        first = fn.minimum(start + length * number, end - length)
        return fn.where(end > start, level * self.extent + first, -1)

    def _dividing(self, start: Expr, end: Expr, number: Index) -> Expr:
        """As many runs of each level as the digit of the range's length says."""
        level, repeat = fn.position(number // (self.radix - 1)), number % (self.radix - 1)
        length, cells = self._length(level), fn.maximum(end - start, 0)
        digit = fn.apply("rem", cells / length, self.radix)
        first = start + fn.apply("rem", cells, length) + length * repeat
        return fn.where(digit > repeat, level * self.extent + first, -1)
