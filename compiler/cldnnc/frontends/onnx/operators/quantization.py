"""Quantisation. Products read their 8-bit operands as they are stored, and sum in i32."""

from collections.abc import Callable

import numpy as np

from cldnnc.common.arithmetic import ceil_div, round_up
from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import reductions, views
from cldnnc.frontends.lowering.blocks import decode, weights_of_codes
from cldnnc.frontends.lowering.linear import matmul
from cldnnc.frontends.lowering.windows import add_per_feature, convolution
from cldnnc.frontends.onnx.four_bit import RANGES
from cldnnc.frontends.onnx.operators.convolution import AUTO_PADS, windows_over
from cldnnc.frontends.onnx.registry import Call, operator, scalar
from cldnnc.frontends.onnx.tensors import FOUR_BIT, carrier_of, dtype_of
from cldnnc.frontends.shapes import broadcast_load, fixed_shape, misfit
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.blocks import BlockWeights
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, Scalar, Tensor
from cldnnc.ir.index import with_axis

_BLOCKS = (128, 64, 32)


def _quantized(steps: Expr, zero: Scalar, dtype: DType) -> Expr:
    """The cast saturates."""
    return fn.cast(fn.apply("rint", steps) + zero, dtype)


def _nonzero(call: Call, zero: Tensor | None) -> Tensor | None:
    known = call.builder.known_value(zero) if zero else None
    return zero if known is None or known.any() else None


def _parameter(call: Call, x: Tensor, values: Tensor | None) -> Callable[[Point], Scalar]:
    """The scale or zero point of each element: one for all, one for each slice, or one for each block."""
    if not values or values.size == 1:
        return lambda _: scalar(values) if values else 0
    axis, block = views.checked_axis(call.get("axis", 1), x.rank), call["block_size"]
    expected = with_axis(x.sizes, axis, sz.ceiling(x.sizes[axis], block)) if block else (x.sizes[axis],)
    cause = f"a scale or zero point has the shape {list(values.sizes)}, not {list(expected)}"
    if block or values.rank != 1:
        call.builder.sizing.matched(values.sizes, expected, cause)
        return lambda point: values[with_axis(point, axis, point[axis] // block)]
    call.builder.sizing.require_spread(values.sizes, expected, cause)
    return lambda point: broadcast_load(values, [point[axis]], expected)


def _division_type(call: Call, scale: Tensor) -> DType:
    """Before opset 23 ONNX leaves it open, and ONNX Runtime divides in f32."""
    if call["precision"]:
        return dtype_of(call["precision"])
    return scale.dtype if call.version >= 23 and scale.dtype.is_float else DType.f32


@operator("QuantizeLinear")
def quantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = zero.dtype if zero else carrier_of(call["output_dtype"]) if call["output_dtype"] else DType.u8
    is_four_bit = zero in call.four_bit if zero else call["output_dtype"] in FOUR_BIT
    precision = _division_type(call, scale)
    scale_at, zero_at = _parameter(call, x, scale), _parameter(call, x, _nonzero(call, zero))

    def element(point: Point) -> Expr:
        value = fn.cast(x[point], x.dtype)  # a fused producer would leave an f16 unrounded
        steps = fn.cast(value, precision) / fn.cast(scale_at(point), precision)
        code = _quantized(fn.cast(steps, precision), zero_at(point), dtype)
        return fn.clip(code, *RANGES[dtype]) if is_four_bit else code

    return call.four_bit.marked(call.builder.compute(x.sizes, dtype, element), is_four_bit)


@operator("DequantizeLinear")
def dequantize(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = dtype_of(call["output_dtype"]) if call["output_dtype"] else scale.dtype
    zero = _nonzero(call, zero)
    scale_at, zero_at = _parameter(call, x, scale), _parameter(call, x, zero)
    if dtype is not DType.f64 and (packed := _in_blocks(call, x, scale, zero)):
        return decode(call.builder, packed[0], x.sizes, packed[1], dtype)

    def element(point: Point) -> Expr:
        steps = fn.cast(x[point], DType.f32)
        return (steps - zero_at(point) if zero else steps) * scale_at(point)

    return call.builder.compute(x.sizes, dtype, element)


def _in_blocks(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None) -> tuple[BlockWeights, int] | None:
    """A constant matrix of 4 bits, or of 8 in blocks, and the axis along which its blocks run."""
    builder, bits = call.builder, 4 if x in call.four_bit else 8
    block = call["block_size"] if scale.size > 1 else 0
    if x.rank != 2 or not x.size or x.dtype.size != 1 or (bits == 8 and not block):
        return None
    codes, scales, zeros = (builder.known_value(part) if part else None for part in (x, scale, zero))
    if codes is None or scales is None or (zero and zeros is None):
        return None
    axis = views.checked_axis(call.get("axis", 1), 2) if max(scale.size, zero.size if zero else 0) > 1 else 1
    if block:
        along, block = axis, min(block, round_up(x.shape[axis], _BLOCKS[-1]))
    else:  # a scale for each column becomes one for each of its blocks
        along = 1 - axis
        block = next((size for size in _BLOCKS if x.shape[along] % size == 0), _BLOCKS[-1])
    if block * bits % 32:
        return None

    def by_column(values: Array) -> Array:
        own = values.reshape(-1, 1) if values.ndim != 2 else values if along else values.T
        return np.broadcast_to(own, (x.shape[1 - along], ceil_div(x.shape[along], block)))

    scales, zeros = by_column(scales), None if zeros is None else by_column(zeros)
    return weights_of_codes(x.name, codes if along else codes.T, scales, zeros, bits, block), along


@operator("DynamicQuantizeLinear")
def dynamic_quantize(call: Call, x: Tensor) -> list[Tensor]:
    builder = call.builder
    low = reductions.reduce(builder, x, "min", range(x.rank), keep_dims=False)
    high = reductions.reduce(builder, x, "max", range(x.rank), keep_dims=False)

    def step(least: Expr, most: Expr) -> Expr:
        span = fn.maximum(most, 0) - fn.minimum(least, 0)
        return fn.where(fn.equal(span, 0), 1.0, span / 255)

    scale = builder.elementwise(step, low, high)
    zero = builder.elementwise(lambda least, size: _quantized(-least / size, 0, DType.u8), low, scale)
    result = builder.elementwise(
        lambda value, size, at: _quantized(value / size, at, DType.u8), x, scale, zero
    )
    return [result, scale, zero]


def spread_along(builder: Builder, values: Tensor, target: Tensor, axis: int) -> Tensor:
    """A scale or zero point that broadcasts to `target`. A vector runs along the negative `axis`."""
    if values.size == 1:
        return views.reshape(builder, values, ())
    shaped = views.reshape(builder, values, (-1, *[1] * (-axis - 1))) if values.rank == 1 else values
    cause = str(misfit("a scale or zero point", values, target, "a tensor"))
    builder.sizing.require_spread(shaped.sizes, target.sizes, cause)
    return shaped


def _zero_along(call: Call, zero: Tensor | None, target: Tensor, axis: int) -> Tensor | None:
    zero = _nonzero(call, zero)
    return zero and spread_along(call.builder, zero, target, axis)


def requantized(builder: Builder, sums: Tensor, scales: list[Tensor], zero: Tensor) -> Tensor:
    ratio = builder.elementwise(lambda left, right, result: left * right / result, *scales, dtype=DType.f32)
    return builder.elementwise(
        lambda total, by, at: _quantized(total * by, at, zero.dtype), sums, ratio, zero
    )


@operator("MatMulInteger")
def integer_matmul(
    call: Call, left: Tensor, right: Tensor, left_zero: Tensor | None = None, right_zero: Tensor | None = None
) -> Tensor:
    zeros = _zero_along(call, left_zero, left, -2), _zero_along(call, right_zero, right, -1)
    return matmul(call.builder, left, right, zeros)


@operator("QLinearMatMul")
def linear_matmul(call: Call, *inputs: Tensor) -> Tensor:
    left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = inputs
    builder, sums = call.builder, integer_matmul(call, left, right, left_zero, right_zero)
    scales = [
        spread_along(builder, s, sums, axis) for s, axis in ((left_scale, -2), (right_scale, -1), (scale, -2))
    ]
    return requantized(builder, sums, scales, spread_along(builder, zero, sums, -2))


@operator("ConvInteger", auto_pad=AUTO_PADS)
def integer_conv(
    call: Call, x: Tensor, weights: Tensor, x_zero: Tensor | None = None, weight_zero: Tensor | None = None
) -> Tensor:
    zeros = _zero_along(call, x_zero, x, 1 - x.rank), _zero_along(call, weight_zero, weights, -weights.rank)
    windows = windows_over(call, x, fixed_shape(weights, "its weights")[2:])
    return convolution(call.builder, x, weights, windows, call["group"], zeros)


@operator("QLinearConv", auto_pad=AUTO_PADS)
def linear_conv(call: Call, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, weights, weight_scale, weight_zero, scale, zero, *bias = inputs
    builder, sums = call.builder, integer_conv(call, x, weights, x_zero, weight_zero)
    sums = add_per_feature(builder, sums, bias[0] if bias else None)
    *scales, zero = (
        spread_along(builder, values, sums, 1 - x.rank) for values in (x_scale, weight_scale, scale, zero)
    )
    return requantized(builder, sums, scales, zero)
