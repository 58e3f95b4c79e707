"""Reductions, and the normalisations made of them. Values between the steps are f32, never f16."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

from cldnnc.frontends.builder import Builder, Point, broadcast_load, broadcast_shape
from cldnnc.frontends.lowering.views import checked_axes, checked_axis, convert, drop_axes, permute
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.index import axes as axes_of

ReduceMode = Literal[
    "sum", "max", "min", "mean", "prod", "sum_square", "l1", "l2", "log_sum", "log_sum_exp",
    "logical_and", "logical_or",
]  # fmt: skip


def fold_axes(
    builder: Builder, kind: ops.FoldKind, axes: Sequence[int], term: Callable[..., Expr], *tensors: Tensor
) -> Tensor:
    """Fold `term` of the broadcast elements over `axes`, which stay with size 1."""
    shape = broadcast_shape(*(tensor.shape for tensor in tensors))
    along = checked_axes(axes, len(shape))

    def body(point: Point, step: Point) -> Expr:
        full = [step[along.index(axis)] if axis in along else index for axis, index in enumerate(point)]
        return term(*(broadcast_load(tensor, full) for tensor in tensors))

    kept = [1 if axis in along else extent for axis, extent in enumerate(shape)]
    return builder.fold(kind, kept, [shape[axis] for axis in along], body)


def mean_of(builder: Builder, axes: Sequence[int], term: Callable[..., Expr], *tensors: Tensor) -> Tensor:
    shape = broadcast_shape(*(tensor.shape for tensor in tensors))
    total = fold_axes(builder, "add", axes, term, *tensors)
    return builder.elementwise(lambda value: value / math.prod(shape[axis] for axis in axes), total)


def as_float(value: Expr) -> Expr:
    return value if value.dtype.is_float else fn.cast(value, DType.f32)


def _summand(value: Expr) -> Expr:
    """Narrow integers are summed in 32 bits, so that a mean is right."""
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
        case "mean":
            result = mean_of(builder, axes, _summand, source)
        case "sum_square":
            result = fold("add", lambda value: _summand(value) * _summand(value))
        case "l1":
            result = fold("add", lambda value: abs(_summand(value)))
        case "l2":
            result = builder.elementwise(
                fn.sqrt, fold("add", lambda value: as_float(value) * as_float(value))
            )
        case "log_sum":
            result = builder.elementwise(fn.log, fold("add", as_float))
        case "log_sum_exp":
            result = _log_sum_exp(builder, source, axes)
        case "logical_and" | "logical_or":
            result = fold("min" if mode == "logical_and" else "max", lambda value: fn.cast(value, DType.bool))
    result = convert(builder, result, DType.bool if mode.startswith("logical") else source.dtype)
    return result if keep_dims else drop_axes(builder, result, axes)


def _log_of_shares(builder: Builder, source: Tensor, peak: Tensor, axes: Sequence[int]) -> Tensor:
    """`log(sum(exp(source - peak)))`. The peak's own 1 stays out of the sum, lest it swamp the rest."""

    def share(value: Expr, top: Expr) -> Expr:
        return fn.where(fn.equal(value, top), 0, fn.exp(as_float(value) - top))

    rest = fold_axes(builder, "add", axes, share, source, peak)
    ties = fold_axes(builder, "add", axes, lambda value, top: as_float(fn.equal(value, top)), source, peak)
    return builder.elementwise(lambda small, count: fn.apply("log1p", small + (count - 1)), rest, ties)


def _log_sum_exp(builder: Builder, source: Tensor, axes: Sequence[int]) -> Tensor:
    peak = fold_axes(builder, "max", axes, as_float, source)
    return builder.elementwise(Expr.__add__, _log_of_shares(builder, source, peak, axes), peak)


def softmax(
    builder: Builder, source: Tensor, axes: Sequence[int], logarithm: bool = False, dtype: DType | None = None
) -> Tensor:
    """Jointly over all of `axes`."""
    peak = fold_axes(builder, "max", axes, lambda value: value, source)
    if logarithm:
        shares = _log_of_shares(builder, source, peak, axes)
        return builder.elementwise(
            lambda value, top, whole: value - top - whole, source, peak, shares, dtype=dtype
        )
    total = fold_axes(builder, "add", axes, lambda value, top: fn.exp(value - top), source, peak)
    return builder.elementwise(
        lambda value, top, whole: fn.exp(value - top) / whole, source, peak, total, dtype=dtype
    )


def moments(builder: Builder, source: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the population variance, with `axes` kept."""
    mean = mean_of(builder, axes, as_float, source)
    return mean, mean_of(
        builder, axes, lambda value, centre: (value - centre) * (value - centre), source, mean
    )


def arg_extreme(
    builder: Builder, source: Tensor, kind: Literal["max", "min"], axis: int, last: bool = False
) -> Tensor:
    """The i32 position of the first (or last) extreme along `axis`, kept with size 1. NaN is extreme."""
    axis = checked_axis(axis, source.rank)
    length = source.shape[axis]
    best = fold_axes(builder, kind, [axis], lambda value: value, source)
    shape = [length if at == axis else 1 for at in range(source.rank)]
    positions = builder.compute(shape, DType.i32, lambda point: point[axis])

    def candidate(value: Expr, extreme: Expr, at: Expr) -> Expr:
        return fn.where(fn.equal(value, extreme) | fn.is_nan(value), at, 0 if last else length - 1)

    return fold_axes(builder, "max" if last else "min", [axis], candidate, source, best, positions)


def top_positions(builder: Builder, source: Tensor, axis: int, count: int, descending: bool) -> Tensor:
    """The i32 positions of the `count` largest (or smallest) along `axis`, in order; ties by position."""
    axis = checked_axis(axis, source.rank)
    if not 0 <= count <= source.shape[axis]:
        raise ShapeError(f"{count} elements cannot be taken from axis {axis} of {list(source.shape)}")
    swap = list(range(source.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    keys = permute(builder, source, swap)
    order = builder.emit(ops.Sort((*keys.shape[:-1], count), ops.Operand.of(keys), descending), DType.i32)
    return permute(builder, order, swap)


def cumulative(builder: Builder, source: Tensor, kind: ops.FoldKind, axis: int) -> Tensor:
    fold = ops.Fold(kind, source[axes_of(source.shape)])
    return builder.emit(ops.Cumulative(source.shape, fold, checked_axis(axis, source.rank)), source.dtype)
