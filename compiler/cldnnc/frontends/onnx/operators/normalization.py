"""Softmax and the normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import reductions, views, windows
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.onnx.tensors import dtype_of
from cldnnc.frontends.shapes import misfit
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Tensor
from cldnnc.ir.index import with_axis

_LEAST_EPSILON = 1e-30  # with less, squares that underflow could make a deviation too small


def _axes_from(call: Call, x: Tensor) -> range:
    return range(views.checked_axis(call["axis"], x.rank), x.rank)


def probabilities(call: Call, x: Tensor, dtype: DType) -> Tensor:
    axes = [call["axis"]] if call.version >= 13 else _axes_from(call, x)
    return reductions.softmax(call.builder, x, axes, call.operator == "LogSoftmax", dtype)


@operator("Softmax", "LogSoftmax")
def softmax(call: Call, x: Tensor) -> Tensor:
    return probabilities(call, x, x.dtype)


@operator("Hardmax")
def hardmax(call: Call, x: Tensor) -> Tensor:
    builder, axis = call.builder, views.checked_axis(call["axis"], x.rank)
    flat = (*x.sizes[:axis], sz.product(x.sizes[axis:]))
    rows = x if call.version >= 13 else views.reshape(builder, x, flat)
    best = reductions.arg_extreme(builder, rows, "max", axis)
    marked = builder.compute(rows.sizes, x.dtype, lambda at: fn.equal(best[with_axis(at, axis, 0)], at[axis]))
    return views.reshape(builder, marked, x.sizes)


def _inverse_root(call: Call, variance: Tensor) -> Tensor:
    return call.builder.elementwise(
        lambda value: 1.0 / fn.sqrt(value + call["epsilon"]), variance, dtype=variance.dtype.widened
    )


def _standardized(
    call: Call, x: Tensor, axes: Sequence[int], scale: Tensor, bias: Tensor | None
) -> tuple[Tensor, reductions.Moments]:
    moments = reductions.moments(call.builder, x, axes)

    def element(value: Expr, factor: Expr, gain: Expr, shift: Expr | None = None) -> Expr:
        scaled = value * factor * gain
        return scaled if shift is None else scaled + shift

    operands = moments.centred, _inverse_root(call, moments.variance), scale, *filter(None, [bias])
    result = call.builder.elementwise(element, *operands, dtype=x.dtype)
    arrays = [tensor.data for tensor in operands[2:] if tensor.data is not None]
    if len(arrays) == len(operands[2:]) and moments.mean.size and call["epsilon"] >= _LEAST_EPSILON:
        # No element lies more than the root of their number of deviations from the mean.
        gain, *shift = (float(np.abs(array).max(initial=0)) for array in arrays)
        call.builder.declare_bound(result, 1.01 * math.sqrt(x.size / moments.mean.size) * gain + sum(shift))
    return result, moments


def _per_channel(builder: Builder, values: Tensor, x: Tensor) -> Tensor:
    fault = misfit("a parameter", values, x)
    if x.rank < 2:
        raise fault
    values = views.fitted(builder, values, x.sizes[1 : 1 + max(values.rank, 1)], str(fault))
    return views.reshape(builder, values, (*values.sizes, *[1] * (x.rank - 1 - values.rank)))


@operator("LayerNormalization")
def layer_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    result, moments = _standardized(call, x, _axes_from(call, x), scale, bias)
    if call.output_count == 1:
        return [result]
    statistics, stash = (moments.mean, _inverse_root(call, moments.variance)), dtype_of(call["stash_type"])
    return [result, *(views.convert(call.builder, tensor, stash) for tensor in statistics)]


def rms_normalized(call: Call, x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and the inverse of each root mean square."""
    mean_square = reductions.mean_of(call.builder, _axes_from(call, x), lambda value: value * value, x)
    factor = _inverse_root(call, mean_square)
    result = call.builder.elementwise(
        lambda value, by, gain: value * by * gain, x, factor, scale, dtype=scale.dtype
    )
    return result, factor


@operator("RMSNormalization")
def rms_norm(call: Call, x: Tensor, scale: Tensor) -> Tensor:
    return rms_normalized(call, x, scale)[0]


@operator("InstanceNormalization")
def instance_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    gain, shift = (_per_channel(call.builder, values, x) for values in (scale, bias))
    return _standardized(call, x, range(2, x.rank), gain, shift)[0]


@operator("GroupNormalization")
def group_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """Before opset 21 the scale and the bias are per group, and from then on per channel."""
    builder, groups = call.builder, call["num_groups"]
    grouped = views.reshape(builder, x, (x.sizes[0], groups, x.sizes[1] // max(groups, 1), *x.sizes[2:]))
    shape = (groups, grouped.sizes[2] if call.version >= 21 else 1, *[1] * (x.rank - 2))
    gain, shift = (views.reshape(builder, values, shape) for values in (scale, bias))
    result, _ = _standardized(call, grouped, range(2, grouped.rank), gain, shift)
    return views.reshape(builder, result, x.sizes)


@operator("BatchNormalization")
def batch_norm(call: Call, x: Tensor, *parameters: Tensor) -> list[Tensor]:
    builder = call.builder
    source = x if x.rank > 1 else views.reshape(builder, x, (sz.product(x.sizes), 1))
    scale, bias, mean, variance = (_per_channel(builder, values, source) for values in parameters)
    if call["training_mode"]:
        result, batch = _standardized(call, source, [0, *range(2, x.rank)], scale, bias)
        running = map(partial(_running, call), parameters[2:], (batch.mean, batch.variance))
        return [views.reshape(builder, result, x.sizes), *running]
    wide = x.dtype.widened
    factor = builder.elementwise(Expr.__mul__, scale, _inverse_root(call, variance), dtype=wide)
    shift = builder.elementwise(lambda plus, centre, by: plus - centre * by, bias, mean, factor, dtype=wide)
    result = builder.elementwise(lambda value, gain, offset: value * gain + offset, source, factor, shift)
    return [views.reshape(builder, result, x.sizes)]


def _running(call: Call, old: Tensor, current: Tensor) -> Tensor:
    kept, current = call["momentum"], views.reshape(call.builder, current, old.sizes)
    return call.builder.elementwise(
        lambda past, now: past * kept + now * (1 - kept), old, current, dtype=old.dtype
    )


@operator("LpNormalization", p=(1, 2))
def lp_norm(call: Call, x: Tensor) -> Tensor:
    builder, squared = call.builder, call["p"] == 2
    total = reductions.fold_axes(builder, "add", [call["axis"]], lambda v: v * v if squared else abs(v), x)

    def element(value: Expr, whole: Expr) -> Expr:
        return fn.where(fn.equal(whole, 0), 0, value / (fn.sqrt(whole) if squared else whole))

    return builder.elementwise(element, x, total)


@operator("MeanVarianceNormalization")
def mean_variance_norm(call: Call, x: Tensor) -> Tensor:
    _, variance, centred = reductions.moments(call.builder, x, call["axes"] or range(x.rank))
    epsilon = call.get("epsilon", 1e-9)
    return call.builder.elementwise(
        lambda value, spread: value / (fn.sqrt(spread) + epsilon), centred, variance, dtype=x.dtype
    )


@operator("LRN")
def local_response_norm(call: Call, x: Tensor) -> Tensor:
    settings = (call[name] for name in ("size", "bias", "alpha", "beta"))
    return windows.local_response_norm(call.builder, x, [1], *settings)
