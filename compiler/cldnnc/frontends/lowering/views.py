"""Operations that move elements without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.shapes import broadcast_load, check_rank
from cldnnc.frontends.sizing import MOST_LENGTHS
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Scalar, ShapeError, Subscript, Tensor
from cldnnc.ir.extents import divided, offset, reshaped
from cldnnc.ir.index import Index, with_axis
from cldnnc.ir.sizes import Dim, Size, Sizes

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
_MOST_CHOSEN_PARTS = 8  # of a concatenation that is a map, and so loads from each for every element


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
    return builder.compute(source.sizes, source.dtype, source.__getitem__)


def fitted(builder: Builder, source: Tensor, sizes: Sizes, cause: str) -> Tensor:
    """`source`, which must have these sizes, and is known to from here on."""
    own = builder.sizing.matched(source.sizes, sizes, cause)
    return source if own == source.sizes else builder.gather(source, own, lambda point: point)


def convert(builder: Builder, source: Tensor, dtype: DType) -> Tensor:
    if source.dtype is dtype:
        return source
    return builder.compute(source.sizes, dtype, lambda point: fn.cast(source[point], dtype))


def reshape(builder: Builder, source: Tensor, shape: Sequence[Size]) -> Tensor:
    """One size may be -1, to be inferred."""
    check_rank(len(shape))
    sizes = [size if isinstance(size, Dim) else int(size) for size in shape]
    count, known = sz.product(source.sizes), sz.product(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and sz.highest(known) > 0 and sz.lowest(count % known) == 0:
        sizes[sizes.index(-1)] = count // known
    cause = f"the {count} elements of {list(source.sizes)} do not fill the shape {sizes}"
    if any(sz.highest(size) < 0 for size in sizes):
        raise ShapeError(cause)
    builder.sizing.unified(sz.product(sizes), count, cause)
    own = builder.checked_sizes(
        [
            sz.minimum(x, sz.highest(count)) if isinstance(x, Dim) and x.high > source.size > 0 else x
            for x in sizes
        ]
    )
    if own == source.sizes:
        return source
    return builder.gather(source, own, lambda point: reshaped(point, own, source.sizes))


def permute(builder: Builder, source: Tensor, order: Sequence[int]) -> Tensor:
    """Output axis i is input axis `order[i]`."""
    if sorted(order) != list(range(source.rank)):
        raise ShapeError(f"the order {list(order)} is not a permutation of the {source.rank} axes")
    shape = [source.sizes[axis] for axis in order]
    return builder.gather(source, shape, lambda point: [point[order.index(at)] for at in range(source.rank)])


class Cells(NamedTuple):
    """As a `range`, of which the start and the length may be known only at run time."""

    start: Size
    length: Size
    step: int = 1

    @staticmethod
    def of(cells: range | Cells) -> Cells:
        return Cells(cells.start, len(cells), cells.step) if isinstance(cells, range) else cells

    @staticmethod
    def sliced(size: Size, start: Size, stop: Size, step: int) -> Cells:
        """As Python does, but a start before the beginning is the first cell even going backwards."""
        start, stop = (end + size * sz.minimum(sz.maximum(-end, 0), 1) for end in (start, stop))
        last = size if step > 0 else size - 1
        start = sz.minimum(sz.maximum(start, 0), last)
        stop = sz.minimum(sz.maximum(stop, 0 if step > 0 else -1), last)
        length = sz.maximum(sz.ceiling(stop - start if step > 0 else start - stop, abs(step)), 0)
        return Cells(start, length, step)


def strided_slice(builder: Builder, source: Tensor, ranges: Sequence[range | Cells]) -> Tensor:
    """The elements at `ranges`, one per axis, which must lie inside the source."""
    for axis, (own, size) in enumerate(zip(ranges, source.sizes, strict=True)):
        if isinstance(own, range) and own:
            cause = f"{own[0]} to {own[-1]} lies outside axis {axis} of {list(source.sizes)}"
            if min(own[0], own[-1]) < 0:
                raise ShapeError(cause)
            builder.sizing.require_room(max(own[0], own[-1]) + 1, size, cause)
    cells = list(map(Cells.of, ranges))

    def place(point: Point) -> list[Index]:
        return [index * own.step + offset(own.start) for index, own in zip(point, cells, strict=True)]

    return builder.gather(source, [own.length for own in cells], place)


def narrow(builder: Builder, source: Tensor, axis: int, cells: range | Cells) -> Tensor:
    return strided_slice(builder, source, with_axis([Cells(0, size) for size in source.sizes], axis, cells))


def expand(builder: Builder, source: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast both ways, as numpy does."""
    check_rank(len(shape))
    full = builder.broadcast(source.sizes, tuple(map(builder.sizing.as_axis, shape)))
    return builder.compute(full, source.dtype, lambda point: broadcast_load(source, point, full))


def tile(builder: Builder, source: Tensor, repeats: Sequence[Size]) -> Tensor:
    if len(repeats) != source.rank:
        raise ShapeError(f"{len(repeats)} repeats were given for the shape {list(source.sizes)}")

    def place(index: Index, size: Size, count: Size) -> Index:
        return index if count == 1 else divided(index, size)[1]

    shape = [size * builder.sizing.as_axis(count) for size, count in zip(source.sizes, repeats, strict=True)]
    return builder.gather(source, shape, lambda point: map(place, point, source.sizes, repeats))


def pad(
    builder: Builder,
    source: Tensor,
    before: Sequence[Size],
    after: Sequence[Size],
    mode: PadMode = "constant",
    fill: Scalar = 0,
) -> Tensor:
    """numpy's pad. A negative width crops."""
    shape = [size + low + high for size, low, high in zip(source.sizes, before, after, strict=True)]
    if mode != "constant":
        builder.sizing.require_filled(source.sizes, shape, f"the mode {mode} cannot pad an empty axis")
    # An axis that is not padded is as long as the source's in every run.
    pairs = zip(source.sizes, before, after, strict=True)
    sizes = [sz.highest(size) if low == high == 0 else size for size, low, high in pairs]

    def element(point: Point) -> Expr:
        shifted = [index + offset(-low) for index, low in zip(point, before, strict=True)]
        if mode != "constant":
            return source[tuple(map(partial(_fold_back, mode), shifted, sizes))]
        return fn.where(fn.inside(shifted, sizes), source[tuple(shifted)], fn.cast(fill, source.dtype))

    return builder.compute(shape, source.dtype, element)


def _fold_back(mode: PadMode, index: Index, size: Size) -> Subscript:
    if index.within(sz.lowest(size)) or sz.highest(size) <= 1:
        return index
    if mode == "edge":
        return fn.minimum(index, size - 1) if isinstance(size, Dim) else index
    period = {"wrap": size, "reflect": 2 * size - 2}.get(mode, 2 * size)
    if isinstance(period, Dim):
        rest = fn.apply("rem", index, period)
        phase: Expr | Index = fn.where(rest < 0, rest + period, rest)
    else:
        phase = index % period
    mirror = period if mode == "reflect" else period - 1
    return (
        phase
        if mode == "wrap"
        else fn.minimum(
            phase, fn.apply("sub", mirror, phase) if isinstance(phase, Expr) else offset(mirror) - phase
        )
    )


def concat(builder: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis, sizes = checked_axis(axis, first.rank), with_axis(first.sizes, checked_axis(axis, first.rank), 0)
    for part in parts:
        cause = f"{list(first.sizes)} and {list(part.sizes)} differ on another axis than {axis}"
        if part.rank != first.rank:
            raise ShapeError(cause)
        sizes = builder.sizing.matched(sizes, with_axis(part.sizes, axis, 0), cause)
        if part.dtype is not first.dtype:
            raise ShapeError(f"{first.dtype.name} and {part.dtype.name} cannot be joined")
    filled = [part for part in parts if part.size]
    *starts, length = accumulate((part.sizes[axis] for part in filled or parts), initial=sz.ZERO)
    if len(filled) > 2 and len(sz.symbols_of([length])) > MOST_LENGTHS:
        return _concat_of_halves(builder, filled, axis)
    sizes = builder.checked_sizes(with_axis(sizes, axis, length), first.dtype)
    shape = sz.largest(sizes)
    if len(filled) == 1:
        return builder.gather(filled[0], sizes, lambda point: point)
    if sz.is_fixed(starts) and all(x.shape == with_axis(shape, axis, x.shape[axis]) for x in filled):
        return builder.emit(
            ops.Concat(shape, tuple(map(ops.Operand.of, filled)), axis), first.dtype, sizes=sizes
        )
    if len(filled) > _MOST_CHOSEN_PARTS:
        return _concat_of_halves(builder, filled, axis)
    return builder.compute(sizes, first.dtype, partial(joined, filled, starts, axis))


def joined(parts: Sequence[Tensor], starts: Sequence[Size], axis: int, point: Point) -> Expr:
    """An element of a concatenation whose parts start at places that vary."""
    value = parts[0][point]
    for part, start in zip(parts[1:], starts[1:], strict=True):
        own = part[with_axis(point, axis, point[axis] + offset(-start))]
        value = fn.where(fn.position(point[axis]) < start, value, own)
    return value


def _concat_of_halves(builder: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    return concat(builder, [concat(builder, half, axis) for half in halves], axis)


def drop_axes(builder: Builder, source: Tensor, axes: Sequence[int]) -> Tensor:
    along = checked_axes(axes, source.rank)
    if not source.is_fixed:
        for axis in along:
            builder.sizing.unified(
                source.sizes[axis], 1, f"axis {axis} of {list(source.sizes)} is not 1 long"
            )
        kept = [axis for axis in range(source.rank) if axis not in along]
        return builder.gather(
            source,
            [source.sizes[axis] for axis in kept],
            lambda point: (0 if axis in along else point[kept.index(axis)] for axis in range(source.rank)),
        )
    return reshape(builder, source, [extent for axis, extent in enumerate(source.shape) if axis not in along])


def with_new_axes(builder: Builder, source: Tensor, axes: Sequence[int]) -> Tensor:
    rank = source.rank + len(axes)
    check_rank(rank)
    new, sizes = checked_axes(axes, rank), iter(source.sizes)
    return reshape(builder, source, [1 if axis in new else next(sizes) for axis in range(rank)])


def stack(builder: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat(builder, [with_new_axes(builder, part, [axis]) for part in parts], axis)


def entry(builder: Builder, source: Tensor, axis: int, position: int) -> Tensor:
    """The slice at one position of an axis, without that axis."""
    axis = checked_axis(axis, source.rank)
    return drop_axes(builder, narrow(builder, source, axis, range(position, position + 1)), [axis])


def split_into(builder: Builder, source: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    axis = checked_axis(axis, source.rank)
    cause = f"axis {axis} of {list(source.sizes)} cannot be split into {list(sizes)}"
    if any(sz.highest(size) < 0 for size in sizes):
        raise ShapeError(cause)
    *starts, total = accumulate(sizes, initial=sz.ZERO)
    builder.sizing.unified(total, source.sizes[axis], cause)
    lengths = (sz.minimum(size, source.shape[axis]) for size in sizes)
    return [narrow(builder, source, axis, cells) for cells in map(Cells, starts, lengths)]


def wrapped(index: Expr, size: Size) -> Expr:
    """A negative index counts from the end."""
    wide = fn.cast(index, DType.i64 if index.dtype.size == 8 or sz.highest(size) >= 1 << 31 else DType.i32)
    return fn.where(wide < 0, wide + size, wide)


def indexed(builder: Builder, result: Tensor, indices: Tensor, sizes: Size | Sequence[Size]) -> Tensor:
    """`result`, once the model's `indices`, which may count from the end, are sure to be in range."""
    each = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    known = indices.data if indices.is_fixed else None
    if known is not None and known.nbytes <= limits.MAX_EVALUATED_BYTES:
        least, most = (np.array([end(size) for size in each]) for end in (sz.lowest, sz.highest))
        if ((known >= -least) & (known < least)).all():
            return result
        outside = np.atleast_1d((known < -most) | (known >= most))
        if outside.any() and not builder.regions.open:
            raise ShapeError(
                f"the index {np.atleast_1d(known)[outside][0]} lies outside an axis of size {sizes}"
            )
    if isinstance(sizes, Sequence):
        return builder.checked(result, indices, [-size for size in sizes], [size - 1 for size in sizes])
    return builder.checked(result, indices, -sizes, sizes - 1)


def take(builder: Builder, source: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's take. An index that is out of range gives any element."""
    axis = checked_axis(axis, source.rank)
    end, size = axis + indices.rank, source.sizes[axis]
    shape = (*source.sizes[:axis], *indices.sizes, *source.sizes[axis + 1 :])
    return builder.gather(
        source, shape, lambda at: (*at[:axis], wrapped(indices[at[axis:end]], size), *at[end:])
    )


def take_along(builder: Builder, source: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's take_along_axis; the result has the shape of `indices`."""
    axis = checked_axis(axis, source.rank)
    size = source.sizes[axis]
    return builder.gather(source, indices.sizes, lambda at: with_axis(at, axis, wrapped(indices[at], size)))
