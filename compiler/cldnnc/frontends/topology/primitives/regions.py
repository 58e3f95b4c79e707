"""Pooling regions of interest."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering.detection import box_at
from cldnnc.frontends.lowering.ranges import RangeFold
from cldnnc.frontends.lowering.reductions import as_float
from cldnnc.frontends.lowering.views import reshape
from cldnnc.frontends.shapes import fixed_shape
from cldnnc.frontends.topology.fields import AboveZero, AnyCase, Count, OneOrMore, Positive
from cldnnc.frontends.topology.operands import need_axes, need_floats, repeated
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Subscript, Tensor
from cldnnc.ir.extents import not_past
from cldnnc.ir.index import Index
from cldnnc.ir.sizes import Size, Sizes


def _rows(builder: Builder, boxes: Tensor, width: int, role: str) -> Tensor:
    *counts, last = [size for size in boxes.sizes if size != 1] or [1]
    cause = f"the {role} are rows of {width} values, but have the shape {list(boxes.sizes)}"
    return reshape(builder, boxes, (sz.product(counts), builder.sizing.unified(last, width, cause)))


def _spread(near: Expr, far: Expr, index: Index, count: int) -> Expr:
    """Point `index` of `count` that lie evenly from `near` to `far`, both exactly."""
    if count == 1:
        return (near + far) * 0.5
    return fn.where(fn.position(index) < count - 1, near + (far - near) * index / (count - 1.0), far)


def _sample(source: Tensor, plane: Sequence[Subscript], y: Expr, x: Expr, extrapolate: bool = False) -> Expr:
    """Bilinear interpolation at a place between 0 and 1 on each axis. Outside lies 0, or the edge's slope."""
    height, width = source.sizes[2:]
    row, column = y * (height - 1), x * (width - 1)
    top, left = fn.apply("floor", row), fn.apply("floor", column)
    if extrapolate:
        top, left = fn.clip(top, 0, sz.maximum(height - 2, 0)), fn.clip(left, 0, sz.maximum(width - 2, 0))

    def along_x(at: Expr) -> Expr:
        line = not_past(fn.cast(at, DType.i32), height)
        near, far = (source[*plane, line, not_past(fn.cast(x, DType.i32), width)] for x in (left, left + 1))
        return near + (far - near) * (column - left)

    upper, lower = along_x(top), along_x(top + 1)
    value = upper + (lower - upper) * (row - top)
    return value if extrapolate else fn.where((y >= 0) & (y <= 1) & (x >= 0) & (x <= 1), value, 0)


class RoiPooling(Primitive):
    """Pools each of the r rows of batch, x0, y0, x1, y1 to `[r,f,pooled y,pooled x]`. Corners are multiplied
    by `spatial_scale` and rounded, and the end is inclusive. Bins run from floor to ceil; an empty one is 0.

    With a `group_size` g above 0 it is position-sensitive: of each g*g features, a bin reads the one at its
    own place in a g by g grid. `bilinear` takes corners between 0 and 1, and samples a grid that
    includes them.

    Each region reads its own batch, not always the first as in clDNN. One whose batch does not exist, like
    an unused row of `proposal`, gives zeros.
    """

    type: Literal["roi_pooling"] = "roi_pooling"
    mode: AnyCase[Literal["max", "average", "bilinear"]] = "max"
    pooled_size: OneOrMore[Positive]
    spatial_scale: AboveZero = 1.0
    group_size: Count = 0

    def lower(self, builder: Builder, x: Tensor, rois: Tensor) -> Tensor:
        need_floats(x)
        need_axes(x, "bfyx")
        rows, groups = _rows(builder, rois, 5, "rois"), max(self.group_size, 1)
        cause = f"the group size {groups} needs a multiple of {groups**2} features, not {x.sizes[1]}"
        builder.sizing.unified(x.sizes[1] % groups**2, 0, cause)
        sizes = (rows.sizes[0], x.sizes[1] // groups**2, *repeated("pooled_size", self.pooled_size, 2))
        shape, pooled = (
            sz.largest(sizes),
            None if self.mode == "bilinear" else self._folded(builder, x, rows, sizes),
        )

        def element(point: Point) -> Expr:
            batch, x0, y0, x1, y1 = (as_float(rows[point[0], column]) for column in range(5))
            if pooled is None:
                place = _spread(y0, y1, point[2], shape[2]), _spread(x0, x1, point[3], shape[3])
                value = _sample(x, self._plane(rows, point, shape), *place)
            else:
                value = pooled[point]
            return fn.where((batch >= 0) & (batch < x.sizes[0]), value, 0)

        return builder.compute(sizes, x.dtype, element)

    def _plane(self, rows: Tensor, point: Point, shape: Sequence[int]) -> tuple[Subscript, Subscript]:
        """The batch and the feature that a bin reads."""
        groups = max(self.group_size, 1)
        row, column = (point[axis] * groups // shape[axis] for axis in (2, 3))
        return fn.cast(rows[point[0], 0], DType.i32), (point[1] * groups + row) * groups + column

    def _bin(self, rows: Tensor, axis: int, extent: Size, bins: int, point: Point) -> tuple[Expr, Expr]:
        """The first cell and the end, along y (axis 2) or x, of the bin `point[1]` of region `point[0]`."""

        def rounded(column: int) -> Expr:
            scaled = fn.clip(rows[point[0], column] * self.spatial_scale, -1e9, 1e9)
            return fn.cast(scaled + fn.where(scaled < 0, -0.5, 0.5), DType.i64)

        start = rounded(4 - axis)
        length = fn.maximum(rounded(6 - axis) - start + 1, 1)
        first, end = length * point[1] / bins, (length * (point[1] + 1) + bins - 1) / bins
        first, end = (fn.cast(fn.clip(start + edge, 0, extent), DType.i32) for edge in (first, end))
        return first, end

    def _folded(self, builder: Builder, x: Tensor, rows: Tensor, sizes: Sizes) -> Tensor:
        table, runs, bounds, shape = x, [], [], sz.largest(sizes)
        for axis in (2, 3):
            fold = RangeFold("max" if self.mode == "max" else "add", x.shape[axis])
            bounds.append(functools.partial(self._bin, rows, axis, x.sizes[axis], shape[axis]))
            runs.append(fold.runs(builder, (sizes[0], shape[axis]), bounds[-1]))
            table = fold.table(builder, table, axis)

        def term(point: Point, step: Point) -> Expr:
            row, column = (runs[axis][point[0], point[2 + axis], step[axis]] for axis in (0, 1))
            value = table[(*self._plane(rows, point, shape), row, column)]
            return fn.where((row >= 0) & (column >= 0), value, fold.identity(value))

        def area(point: Point) -> Expr:
            (top, bottom), (left, right) = (bounds[axis]((point[0], point[2 + axis])) for axis in (0, 1))
            return (bottom - top) * (right - left)

        total = builder.fold(fold.kind, sizes, [run.shape[-1] for run in runs], term)
        areas = builder.compute((sizes[0], 1, *shape[2:]), DType.f32, area)
        return builder.elementwise(
            lambda value, cells: fn.where(cells > 0, value if self.mode == "max" else value / cells, 0),
            total,
            areas,
        )


class PyramidRoiAlign(Primitive):
    """Samples each box from one of four feature maps `[1,f,y,x]`, bilinearly on a grid that includes its
    corners, and gives `[boxes,f,pool y,pool x]`. Boxes are rows of y0, x0, y1, x1 between 0 and 1. A box
    takes the level `clamp(4 + round(log2(sqrt(box area * image area) / 224)), 2, 5)`.

    The image meta is the image's height and width, or Mask R-CNN's vector, which has them at 4 and 5. The
    pool size is a constant of one or two values, or as in clDNN a tensor whose own y,x size counts.

    A sample `outside` its map is 0. With `extrapolate` it continues the line through the two nearest cells on
    each axis, as in clDNN.
    """

    type: Literal["pyramid_roi_align"] = "pyramid_roi_align"
    outside: AnyCase[Literal["zero", "extrapolate"]] = "zero"

    def lower(
        self,
        builder: Builder,
        boxes: Tensor,
        image_meta: Tensor,
        p2: Tensor,
        p3: Tensor,
        p4: Tensor,
        p5: Tensor,
        pool_size: Tensor,
    ) -> Tensor:
        maps = (p2, p3, p4, p5)
        need_floats(boxes, *maps)
        cause = f"the four maps must be [1,f,y,x] with equal f, not {[list(level.sizes) for level in maps]}"
        for level in maps:
            builder.sizing.matched(level.sizes[:-2], (1, *p2.sizes[1:2]), cause)
        if math.prod(fixed_shape(image_meta, "the image meta")) in (1, 4, 5):
            raise ShapeError(
                f"the image meta of shape {list(image_meta.shape)} does not hold a height and width"
            )
        rows, meta = _rows(builder, boxes, 4, "boxes"), reshape(builder, image_meta, (-1,))
        height, width = (as_float(meta[at + (4 if meta.size > 5 else 0)]) for at in (0, 1))
        pool_y, pool_x = self._pool_size(builder, pool_size)

        def element(point: Point) -> Expr:
            y0, x0, y1, x1 = box_at(rows, point[:1])
            y, x = _spread(y0, y1, point[2], pool_y), _spread(x0, x1, point[3], pool_x)
            area = (y1 - y0) * (x1 - x0) * height * width
            value, *coarser = (
                _sample(level, (0, point[1]), y, x, self.outside == "extrapolate") for level in maps
            )
            for level, sample in enumerate(coarser, 3):
                value = fn.where(area >= (224 * 2 ** (level - 4.5)) ** 2, sample, value)
            return value

        return builder.compute((rows.sizes[0], p2.sizes[1], pool_y, pool_x), p2.dtype, element)

    @staticmethod
    def _pool_size(builder: Builder, pool_size: Tensor) -> Sequence[int]:
        fixed_shape(pool_size, "the pool size")
        if pool_size.rank == 4 and not (pool_size.size <= 2 and builder.is_constant(pool_size)):
            return pool_size.shape[2:]
        if pool_size.size > 2:
            raise ShapeError(f"the pool size has one or two values, not the shape {list(pool_size.shape)}")
        sizes = builder.value_of(pool_size).ravel()
        if not (np.isfinite(sizes) & (sizes >= 1) & (sizes == np.floor(sizes))).all():
            raise ShapeError(f"the pool size must be whole and at least 1, not {sizes.tolist()}")
        return repeated("the pool size", [int(size) for size in sizes], 2)
