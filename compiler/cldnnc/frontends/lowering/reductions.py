"""Reductions, and the normalisations made of them. Values between the steps are f32, never f16."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import integers
from cldnnc.frontends.lowering.views import checked_axes, checked_axis, convert, drop_axes, permute
from cldnnc.frontends.shapes import broadcast_load
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor, extent
from cldnnc.ir.index import axes as axes_of
from cldnnc.ir.index import with_axis
from cldnnc.ir.sizes import Dim, Size

ReduceMode = Literal[
    "sum", "max", "min", "mean", "prod", "sum_square", "l1", "l2", "log_sum", "log_sum_exp",
    "logical_and", "logical_or",
]  # fmt: skip


def fold_axes(
    builder: Builder, kind: ops.FoldKind, axes: Sequence[int], term: Callable[..., Expr], *tensors: Tensor
) -> Tensor:
    """Fold `term` of the broadcast elements over `axes`, which stay with size 1."""
    shape = builder.broadcast(*(tensor.sizes for tensor in tensors))
    along = checked_axes(axes, len(shape))

    def body(point: Point, step: Point) -> Expr:
        full = [step[along.index(axis)] if axis in along else index for axis, index in enumerate(point)]
        return term(*(broadcast_load(tensor, full, shape) for tensor in tensors))

    kept = [1 if axis in along else size for axis, size in enumerate(shape)]
    return builder.fold(kind, kept, [shape[axis] for axis in along], body)


def mean_of(builder: Builder, axes: Sequence[int], term: Callable[..., Expr], *tensors: Tensor) -> Tensor:
    shape = builder.broadcast(*(tensor.sizes for tensor in tensors))
    total = fold_axes(builder, "add", axes, term, *tensors)
    return builder.elementwise(lambda value: value / sz.product(shape[axis] for axis in axes), total)


def as_float(value: Expr) -> Expr:
    return value if value.dtype.is_float else fn.cast(value, DType.f32)


def _summand(value: Expr) -> Expr:
    return fn.cast(value, DType.i32) if not value.dtype.is_float and value.dtype.size < 4 else value


def reduce(
    builder: Builder, source: Tensor, mode: ReduceMode, axes: Sequence[int], keep_dims: bool
) -> Tensor:
    """The result has the source's type, or bool for the logical modes."""

    def fold(kind: ops.FoldKind, term: Callable[[Expr], Expr]) -> Tensor:
        return fold_axes(builder, kind, axes, term, source)

    match mode:
        case "max" | "min":
            result = fold(mode, lambda value: value)
        case "sum" | "prod":
            result = fold("add" if mode == "sum" else "mul", _summand)
        case "mean" if source.dtype.is_float:
            result = mean_of(builder, axes, as_float, source)
        case "mean":
            result = _integer_mean(builder, source, axes)
        case "sum_square":
            result = fold("add", lambda value: _summand(value) * _summand(value))
        case "l1":
            result = fold("add", lambda value: abs(_summand(value)))
        case "l2":
            squares = fold("add", lambda value: as_float(value) * as_float(value))
            if source.dtype.is_integer:
                length = partial(integers.length_from, dtype=source.dtype)
                result = builder.elementwise(length, squares, fold("add", integers.square))
            else:
                result = builder.elementwise(fn.sqrt, squares)
        case "log_sum":
            result = builder.elementwise(fn.log, fold("add", as_float))
        case "log_sum_exp":
            peak = fold("max", as_float)
            result = builder.elementwise(Expr.__add__, _log_of_shares(builder, source, peak, axes), peak)
        case "logical_and" | "logical_or":
            result = fold("min" if mode == "logical_and" else "max", lambda value: fn.cast(value, DType.bool))
    result = convert(builder, result, DType.bool if mode.startswith("logical") else source.dtype)
    return result if keep_dims else drop_axes(builder, result, axes)


def _integer_mean(builder: Builder, source: Tensor, axes: Sequence[int]) -> Tensor:
    size = sz.product(source.sizes[axis] for axis in checked_axes(axes, source.rank))
    count = extent(size) if isinstance(size, Dim) else size
    sums = [
        fold_axes(builder, "add", axes, partial(term, count=count), source)
        for term in integers.mean_terms(source.dtype, sz.highest(size))
    ]
    return builder.elementwise(partial(integers.mean_from, count), *sums)


def _log_of_shares(builder: Builder, source: Tensor, peak: Tensor, axes: Sequence[int]) -> Tensor:
    """`log(sum(exp(source - peak)))`. The peak's own 1 stays out of the sum, lest it swamp the rest."""

    def share(value: Expr, top: Expr) -> Expr:
        return fn.where(fn.equal(value, top), 0, fn.exp(as_float(value) - top))

    rest = fold_axes(builder, "add", axes, share, source, peak)
    ties = fold_axes(builder, "add", axes, lambda value, top: as_float(fn.equal(value, top)), source, peak)
    return builder.elementwise(lambda small, count: fn.apply("log1p", small + (count - 1)), rest, ties)


def softmax(
    builder: Builder, source: Tensor, axes: Sequence[int], logarithm: bool = False, dtype: DType | None = None
) -> Tensor:
    """Jointly over all of `axes`."""
    peak = fold_axes(builder, "max", axes, lambda value: value, source)
    if logarithm:
        shares = _log_of_shares(builder, source, peak, axes)
        return builder.elementwise(lambda x, top, whole: x - top - whole, source, peak, shares, dtype=dtype)
    total = fold_axes(builder, "add", axes, lambda value, top: fn.exp(value - top), source, peak)
    return builder.elementwise(
        lambda x, top, whole: fn.exp(x - top) / whole, source, peak, total, dtype=dtype
    )


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor  # of the population
    centred: Tensor  # the source minus the mean


def moments(builder: Builder, source: Tensor, axes: Sequence[int], rough: Tensor | None = None) -> Moments:
    """Over `axes`, which are kept. `rough` is the mean as a plain sum gives it, if there is one already.

    That is some ulps off, which a small deviation would magnify. So the pass that sums the squares of the
    differences also sums the differences, to correct it: the corrected two-pass algorithm.
    """
    count = sz.product(source.sizes[axis] for axis in checked_axes(axes, source.rank))
    wide = as_float(source[(0,) * source.rank]).dtype
    share = 1 / fn.cast(count, wide) if isinstance(count, Dim) else 1 / count if count else math.nan
    rough = rough or mean_of(builder, axes, as_float, source)
    drift = fold_axes(builder, "add", axes, Expr.__sub__, source, rough)
    squares = fold_axes(builder, "add", axes, lambda value, centre: (d := value - centre) * d, source, rough)

    def mean(centre: Expr, off: Expr) -> Expr:
        return fn.where(fn.is_nan(off), centre, centre + off * share)  # an infinite mean stays so

    def variance(total: Expr, off: Expr) -> Expr:
        return fn.where(total < math.inf, fn.maximum(total - off * share * off, 0), total) * share

    def centred(value: Expr, centre: Expr, off: Expr) -> Expr:
        # Exactly 0 on a constant row, which `value - centre - off / count` need not be.
        return ((value - centre) * count - off) * share

    return Moments(
        builder.elementwise(mean, rough, drift, dtype=wide),
        builder.elementwise(variance, squares, drift),
        builder.elementwise(centred, source, rough, drift, dtype=wide),
    )


def arg_extreme(
    builder: Builder, source: Tensor, kind: Literal["max", "min"], axis: int, last: bool = False
) -> Tensor:
    """The position of the first (or last) extreme along `axis`, kept with size 1. NaN is extreme.

    It is an i32, or an i64 on a very long axis.
    """
    axis = checked_axis(axis, source.rank)
    length = source.sizes[axis]
    best = fold_axes(builder, kind, [axis], lambda value: value, source)

    def candidate(point: Point, step: Point) -> Expr:
        value = source[with_axis(point, axis, step[0])]
        found = fn.equal(value, best[point]) | fn.is_nan(value)
        return fn.where(found, step[0], 0 if last else source.shape[axis] - 1)

    return builder.fold("max" if last else "min", best.sizes, [length], candidate)


def top_positions(builder: Builder, source: Tensor, axis: int, count: Size, descending: bool) -> Tensor:
    """The i32 positions of the `count` largest (or smallest) along `axis`, in order; ties by position."""
    axis = checked_axis(axis, source.rank)
    cause = f"{count} elements cannot be taken from axis {axis} of {list(source.sizes)}"
    if sz.highest(count) < 0:
        raise ShapeError(cause)
    builder.sizing.require_room(count, source.sizes[axis], cause)
    swap = list(range(source.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    keys = permute(builder, source, swap)
    length = builder.sizing.limited(sz.minimum(count, keys.shape[-1]))
    return permute(builder, sorted_positions(builder, keys, length, descending), swap)


def sorted_positions(builder: Builder, keys: Tensor, length: Size, descending: bool) -> Tensor:
    """The first `length` along the last axis, which is sure to have as many."""
    sizes = builder.checked_sizes((*keys.sizes[:-1], length))
    operand = ops.Operand.of(keys)
    # Keys that are not there sort last, since the sort is stable.
    dtype = operand.value.dtype
    last = fn.constant(dtype.lowest if descending else math.nan if dtype.is_float else dtype.highest, dtype)
    value = fn.where(fn.present(axes_of(keys.shape)[-1:], keys.sizes[-1:]), operand.value, last)
    return builder.emit(
        ops.Sort(sz.largest(sizes), replace(operand, value=value), descending), DType.i32, sizes=sizes
    )


def cumulative(builder: Builder, source: Tensor, kind: ops.FoldKind, axis: int) -> Tensor:
    fold = ops.Fold(kind, source[axes_of(source.shape)])
    return builder.emit(
        ops.Cumulative(source.shape, fold, checked_axis(axis, source.rank)), source.dtype, sizes=source.sizes
    )
