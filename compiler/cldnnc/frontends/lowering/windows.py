"""Sliding windows over the axes after b and f: convolution, pooling and LRN."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from cldnnc.frontends.builder import Builder, Point, misfit
from cldnnc.frontends.lowering import integers
from cldnnc.frontends.lowering.linear import ZeroPoints, factor
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.extents import offset
from cldnnc.ir.index import Index, unflatten, with_axis
from cldnnc.ir.sizes import Dim, Size, Sizes

PoolMode = Literal["max", "average", "average_no_padding"]


@dataclass(frozen=True)
class Window:
    """One axis of a window."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise ShapeError("a window's size, stride and dilation must be at least 1")

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, extent: Size, ceil: bool = False) -> Size:
        """How many windows fit. With `ceil` the last may overhang, but never starts beyond the input."""
        room = extent + self.before + self.after - self.span
        if sz.highest(room) <= (-self.stride if ceil else -1):
            raise ShapeError(f"a window of {self.span} is larger than its padded input of {room + self.span}")
        if not ceil:
            return room // self.stride + 1
        return sz.minimum(sz.ceiling(room, self.stride) + 1, sz.ceiling(extent + self.before, self.stride))

    def covered(self, count: Size) -> Size:
        """The extent of an input that `count` windows just cover, with its padding."""
        return (count - 1) * self.stride + self.span - self.before - self.after

    def cell(self, output: Index, tap: Index) -> Index:
        return output * self.stride + tap * self.dilation - self.before


def check_window(source: Tensor, sizes: Sequence[int]) -> None:
    if source.rank != len(sizes) + 2:
        raise ShapeError(f"a window of {list(sizes)} does not fit an input of shape {list(source.shape)}")


def window_counts(builder: Builder, source: Tensor, windows: Sequence[Window], ceil: bool = False) -> Sizes:
    check_window(source, [window.size for window in windows])
    counts = [window.count(extent, ceil) for window, extent in zip(windows, source.sizes[2:], strict=True)]
    for window, count in zip(windows, counts, strict=True):
        if isinstance(count, Dim):
            builder.sizing.require_at_most(
                1, count, f"got an input that is too small for its window of {window.span}"
            )
    return tuple(sz.maximum(count, 0) for count in counts)


def window_cells(windows: Sequence[Window], point: Sequence[Index], tap: Sequence[Index]) -> Point:
    """The input's spatial indices, perhaps out of range, for an output `point` and a `tap`."""
    return tuple(window.cell(*pair) for window, *pair in zip(windows, point[2:], tap, strict=True))


def window_value(source: Tensor, windows: Sequence[Window], point: Point, tap: Point) -> tuple[Expr, Expr]:
    """The element under a tap, and whether it is real rather than padding."""
    cells = window_cells(windows, point, tap)
    return source[*point[:2], *cells], fn.inside(cells, source.sizes[2:])


def add_per_feature(builder: Builder, source: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return source
    if bias.size != source.shape[1]:
        raise ShapeError(f"a bias of shape {list(bias.shape)} does not fit {source.shape[1]} output features")
    return builder.compute(
        source.sizes, source.dtype, lambda at: source[at] + bias[unflatten(at[1], bias.shape)]
    )


def check_weights(source: Tensor, weights: Tensor, groups: int) -> None:
    if weights.rank != source.rank or source.rank < 3:
        raise misfit("weights", weights, source)
    if groups < 1 or source.shape[1] % groups or weights.shape[0] % groups:
        raise ShapeError(
            f"{groups} groups do not divide {source.shape[1]} input and {weights.shape[0]} output features"
        )
    if weights.shape[1] * groups != source.shape[1]:
        raise ShapeError(
            f"weights of shape {list(weights.shape)} in {groups} group(s) take {weights.shape[1] * groups} "
            f"features, but the input of shape {list(source.shape)} has {source.shape[1]}"
        )


def convolution(
    builder: Builder,
    source: Tensor,
    weights: Tensor,
    windows: Sequence[Window],
    groups: int = 1,
    zero_points: ZeroPoints | None = None,
) -> Tensor:
    """Weights are `[o, i / groups, ...]`. Sums and the result have the type that they have in `matmul`."""
    check_weights(source, weights, groups)
    if tuple(window.size for window in windows) != weights.shape[2:]:
        raise ShapeError(f"the window does not match weights of shape {list(weights.shape)}")
    if any(window.before < 0 or window.after < 0 for window in windows):
        raise ShapeError("a convolution's padding cannot be negative")
    if not weights.is_fixed:
        raise ShapeError(f"the shape of its weights, {list(weights.sizes)}, must be fixed")
    builder.sizing.unified(source.sizes[1], source.shape[1], "the input has other features than the weights")
    shape = (source.sizes[0], weights.shape[0], *window_counts(builder, source, windows))
    dtype = DType.i32 if zero_points else source.dtype
    if source.size == 0:
        return builder.compute(shape, dtype, lambda _: 0)
    strides, dilations, pads = zip(*((w.stride, w.dilation, w.before) for w in windows), strict=True)
    image, kernel = (
        factor(tensor, with_axis(tensor.sizes, 1, tensor.shape[1]), dtype, zero)
        for tensor, zero in zip((source, weights), zero_points or (None, None), strict=True)
    )
    return builder.emit(
        ops.Conv(sz.largest(shape), image, kernel, strides, dilations, pads, groups), dtype, sizes=shape
    )


def pool(
    builder: Builder, source: Tensor, mode: PoolMode, windows: Sequence[Window], sizes: Sequence[Size]
) -> Tensor:
    """`average` counts padding but not overhang; `average_no_padding` and `max` see only real cells."""
    shape = (*source.sizes[:2], *sizes)
    extents = [window.size for window in windows]
    # Without dilation, a clamped index repeats a cell of the same window, which no maximum notices.
    clamps = all(
        window.dilation == 1
        and window.before < window.size
        and isinstance(extent, int)
        and sz.highest(size - 1) * window.stride - window.before < extent
        for window, size, extent in zip(windows, sizes, source.sizes[2:], strict=True)
    )

    def candidate(point: Point, tap: Point) -> Expr:
        value, real = window_value(source, windows, point, tap)
        return value if clamps else fn.where(real, value, fn.constant(value.dtype.lowest, value.dtype))

    def count(point: Point) -> Expr | int:
        cells: Expr | int = 1
        for window, index, extent in zip(windows, point[2:], source.sizes[2:], strict=True):
            low, high = (-window.before, extent + window.after) if mode == "average" else (0, extent)
            cells = cells * _cells_between(window, index, low, high)
        return cells

    def summand(term: Callable[..., Expr], point: Point, tap: Point) -> Expr:
        value, real = window_value(source, windows, point, tap)
        return fn.where(real, term(value, count(point)), 0)

    if mode == "max":
        best = builder.fold("max", shape, extents, candidate)
        return builder.compute(shape, source.dtype, lambda point: best[point])
    if source.dtype.is_float:
        total = builder.fold("add", shape, extents, partial(summand, lambda value, _: value))
        return builder.compute(shape, source.dtype, lambda point: total[point] / count(point))
    terms = integers.mean_terms(source.dtype, math.prod(extents))
    sums = [builder.fold("add", shape, extents, partial(summand, term)) for term in terms]
    return builder.compute(
        shape, source.dtype, lambda point: integers.mean_from(count(point), *(part[point] for part in sums))
    )


def _cells_between(window: Window, output: Index, low: int, high: Size) -> Expr | int:
    """How many of a window's cells lie in `range(low, high)`."""
    start = window.cell(output, Index())
    if start.low >= low and start.high + window.span <= sz.lowest(high):
        return window.size
    first = ((low - start + window.dilation - 1) // window.dilation).clamp(window.size + 1)
    end = ((offset(high) - start + window.dilation - 1) // window.dilation).clamp(window.size + 1)
    return fn.maximum(end - first, 1)


def local_response_norm(
    builder: Builder, source: Tensor, axes: Sequence[int], size: int, k: float, alpha: float, beta: float
) -> Tensor:
    """`x * (k + alpha * mean of squares) ** -beta`, over a window of `size` on each of `axes`."""

    def square(point: Point, tap: Point) -> Expr:
        cells = list(point)
        for axis, step in zip(axes, tap, strict=True):
            cells[axis] += step - (size - 1) // 2
        value = source[tuple(cells)]
        return fn.where(fn.inside(cells, source.sizes), value * value, 0)

    total = builder.fold("add", source.sizes, [size] * len(axes), square)
    weight = float(alpha) / size ** len(axes)
    return builder.elementwise(lambda x, sums: x * fn.power(sums * weight + k, -float(beta)), source, total)
