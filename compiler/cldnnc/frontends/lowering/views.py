"""Operations that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder, Point, broadcast_load, broadcast_shape, check_rank
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Scalar, ShapeError, Subscript, Tensor
from cldnnc.ir.index import Index, flatten, unflatten, with_axis

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def checked_axis(axis: int, rank: int) -> int:
    """A numpy-style axis, made positive."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in a tensor of {rank} axes")
    return int(axis) % rank


def checked_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    positive = sorted(checked_axis(axis, rank) for axis in axes)
    if len(set(positive)) < len(positive):
        raise ShapeError(f"the axes {list(axes)} name one axis twice")
    return tuple(positive)


def copy(builder: Builder, source: Tensor) -> Tensor:
    """A tensor of its own, which can have another name or format."""
    return builder.compute(source.shape, source.dtype, source.__getitem__)


def convert(builder: Builder, source: Tensor, dtype: DType) -> Tensor:
    if source.dtype is dtype:
        return source
    return builder.compute(source.shape, dtype, lambda point: fn.cast(source[point], dtype))


def reshape(builder: Builder, source: Tensor, shape: Sequence[int]) -> Tensor:
    """One size may be -1, to be inferred."""
    check_rank(len(shape))
    sizes = [int(size) for size in shape]
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known > 0 and source.size % known == 0:
        sizes[sizes.index(-1)] = source.size // known
    if math.prod(sizes) != source.size or any(size < 0 for size in sizes):
        raise ShapeError(f"the {source.size} elements of {list(source.shape)} do not fill the shape {sizes}")
    if tuple(sizes) == source.shape:
        return source
    return builder.gather(source, sizes, lambda point: unflatten(flatten(point, sizes), source.shape))


def permute(builder: Builder, source: Tensor, order: Sequence[int]) -> Tensor:
    """Output axis i is input axis `order[i]`."""
    if sorted(order) != list(range(source.rank)):
        raise ShapeError(f"the order {list(order)} is not a permutation of the {source.rank} axes")
    shape = [source.shape[axis] for axis in order]
    return builder.gather(source, shape, lambda point: [point[order.index(at)] for at in range(source.rank)])


def strided_slice(builder: Builder, source: Tensor, ranges: Sequence[range]) -> Tensor:
    """The elements at `ranges`, one per axis, which must lie inside the source."""
    for axis, (cells, extent) in enumerate(zip(ranges, source.shape, strict=True)):
        if cells and not (0 <= cells[0] < extent and 0 <= cells[-1] < extent):
            raise ShapeError(f"{cells[0]} to {cells[-1]} lies outside axis {axis} of {list(source.shape)}")

    def place(point: Point) -> list[Index]:
        return [index * cells.step + cells.start for index, cells in zip(point, ranges, strict=True)]

    return builder.gather(source, [len(cells) for cells in ranges], place)


def narrow(builder: Builder, source: Tensor, axis: int, cells: range) -> Tensor:
    ranges = [cells if at == axis else range(extent) for at, extent in enumerate(source.shape)]
    return strided_slice(builder, source, ranges)


def expand(builder: Builder, source: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcast both ways, as numpy does."""
    full = broadcast_shape(source.shape, tuple(shape))
    return builder.compute(full, source.dtype, lambda point: broadcast_load(source, point))


def tile(builder: Builder, source: Tensor, repeats: Sequence[int]) -> Tensor:
    if len(repeats) != source.rank:
        raise ShapeError(f"{len(repeats)} repeats were given for the shape {list(source.shape)}")

    shape = [extent * int(count) for extent, count in zip(source.shape, repeats, strict=True)]
    return builder.gather(source, shape, lambda point: map(Index.__mod__, point, source.shape))


def pad(
    builder: Builder,
    source: Tensor,
    before: Sequence[int],
    after: Sequence[int],
    mode: PadMode = "constant",
    fill: Scalar = 0,
) -> Tensor:
    """numpy's pad. A negative width crops."""
    shape = [extent + low + high for extent, low, high in zip(source.shape, before, after, strict=True)]

    def element(point: Point) -> Expr:
        shifted = [index - int(low) for index, low in zip(point, before, strict=True)]
        if mode != "constant":
            return source[tuple(map(partial(_fold_back, mode), shifted, source.shape))]
        return fn.where(fn.inside(shifted, source.shape), source[tuple(shifted)], fn.cast(fill, source.dtype))

    return builder.compute(shape, source.dtype, element)


def _fold_back(mode: PadMode, index: Index, extent: int) -> Subscript:
    if index.within(extent) or mode == "edge" or extent <= 1:
        return index
    if mode == "wrap":
        return index % extent
    period, mirror = (2 * extent - 2, 2 * extent - 2) if mode == "reflect" else (2 * extent, 2 * extent - 1)
    return fn.minimum(index % period, mirror - index % period)


def concat(builder: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis = checked_axis(axis, first.rank)
    for part in parts:
        if part.rank != first.rank or with_axis(part.shape, axis, 0) != with_axis(first.shape, axis, 0):
            raise ShapeError(f"{list(first.shape)} and {list(part.shape)} differ on another axis than {axis}")
        if part.dtype is not first.dtype:
            raise ShapeError(f"{first.dtype.name} and {part.dtype.name} cannot be joined")
    shape = with_axis(first.shape, axis, sum(part.shape[axis] for part in parts))
    filled = [part for part in parts if part.size]
    if len(filled) == 1:
        return copy(builder, filled[0])
    return builder.emit(ops.Concat(shape, tuple(map(ops.Operand.of, filled)), axis), first.dtype)


def drop_axes(builder: Builder, source: Tensor, axes: Sequence[int]) -> Tensor:
    along = checked_axes(axes, source.rank)
    return reshape(builder, source, [extent for axis, extent in enumerate(source.shape) if axis not in along])


def with_new_axes(builder: Builder, source: Tensor, axes: Sequence[int]) -> Tensor:
    rank = source.rank + len(axes)
    check_rank(rank)
    new, sizes = checked_axes(axes, rank), iter(source.shape)
    return reshape(builder, source, [1 if axis in new else next(sizes) for axis in range(rank)])


def stack(builder: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat(builder, [with_new_axes(builder, part, [axis]) for part in parts], axis)


def entry(builder: Builder, source: Tensor, axis: int, position: int) -> Tensor:
    """The slice at one position of an axis, without that axis."""
    axis = checked_axis(axis, source.rank)
    return drop_axes(builder, narrow(builder, source, axis, range(position, position + 1)), [axis])


def split_into(builder: Builder, source: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    axis = checked_axis(axis, source.rank)
    if sum(sizes) != source.shape[axis] or any(size < 0 for size in sizes):
        raise ShapeError(f"axis {axis} of {list(source.shape)} cannot be split into {list(sizes)}")
    return [narrow(builder, source, axis, range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def wrapped(index: Expr, extent: int) -> Expr:
    """A negative index counts from the end."""
    wide = fn.cast(index, DType.i64 if index.dtype.size == 8 or extent >= 1 << 31 else DType.i32)
    return fn.where(wide < 0, wide + extent, wide)


def indexed(builder: Builder, result: Tensor, indices: Tensor, extents: int | Sequence[int]) -> Tensor:
    """`result`, once the model's `indices`, which may count from the end, are sure to be in range."""
    known = indices.data
    if known is not None and known.nbytes <= limits.MAX_EVALUATED_BYTES:
        outside = ~((known >= np.negative(extents)) & (known < extents))
        if not outside.any():
            return result
        if not builder.is_conditional:
            raise ShapeError(f"the index {known[outside][0]} lies outside an axis of size {extents}")
    return builder.checked(result, indices, np.negative(extents).tolist(), np.subtract(extents, 1).tolist())


def take(builder: Builder, source: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's take. An index that is out of range gives the nearest element."""
    axis = checked_axis(axis, source.rank)
    end, extent = axis + indices.rank, source.shape[axis]
    shape = (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
    return builder.gather(
        source, shape, lambda at: (*at[:axis], wrapped(indices[at[axis:end]], extent), *at[end:])
    )


def take_along(builder: Builder, source: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's take_along_axis; the result has the shape of `indices`."""
    axis = checked_axis(axis, source.rank)
    extent = source.shape[axis]
    return builder.gather(source, indices.shape, lambda at: with_axis(at, axis, wrapped(indices[at], extent)))
