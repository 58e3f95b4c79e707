"""Operators whose results follow from shapes and attributes."""

import math

import numpy as np

from cldnnc.common.arithmetic import ceil_div
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.registry import Call, operator, single
from cldnnc.frontends.onnx.tensors import dtype_of
from cldnnc.frontends.sizing import LONGEST, UNBOUNDED
from cldnnc.frontends.symbolic import simplified
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Const, Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Size


@operator("Constant")
def constant(call: Call) -> Tensor:
    if len(call.attributes) != 1:
        raise ShapeError("it must have exactly one value")
    ((name, value),) = call.attributes.items()
    if name.startswith("value_string"):
        raise UnsupportedError("the type string is not supported")
    if name.startswith("value_"):
        return call.builder.constant(value, DType.i64 if name.startswith("value_int") else DType.f32)
    return call.four_bit.marked(call.builder.constant(value.array), value.is_four_bit)


@operator("ConstantOfShape")
def constant_of_shape(call: Call, shape: Tensor) -> Tensor:
    fill = call["value"].array if call["value"] else np.zeros(1, np.float32)
    dtype = DType.of(fill.dtype)
    result = call.builder.compute(call.sizes(shape), dtype, lambda _: fn.constant(fill.item(), dtype))
    return call.four_bit.marked(result, bool(call["value"] and call["value"].is_four_bit))


@operator("Shape")
def shape_of(call: Call, x: Tensor) -> Tensor:
    return call.builder.tensor_of(x.sizes[call["start"] : call["end"]])


@operator("Size")
def size_of(call: Call, x: Tensor) -> Tensor:
    return call.builder.tensor_of([sz.product(x.sizes)], ())


@operator("Range")
def arange(call: Call, first: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    builder, dtype = call.builder, first.dtype.widened
    start, stop, step = (builder.elements(single(tensor))[0] for tensor in (first, limit, delta))
    stated = call.known_number(delta)
    if stated == 0:
        raise ShapeError("its step is 0")
    if all(map(builder.is_constant, (first, limit, delta))):
        span = call.number(limit) - call.number(first)
        count: Size = math.ceil(span / stated) if dtype.is_float else ceil_div(span, stated)
    elif not dtype.is_float and (known := _count_of_sizes(call, first, limit, delta)) is not None:
        count = known
    else:
        if stated is None:
            builder.sizing.require(fn.not_equal(step, 0), "got a step of 0")
        steps = _float_count(start, stop, step) if dtype.is_float else _integer_count(start, stop, step)
        count = builder.sizing.size_of(simplified(fn.cast(steps, DType.i64)))
    length = sz.maximum(builder.sizing.limited(count), 0)
    return builder.compute([length], first.dtype, lambda point: fn.cast(point[0], dtype) * step + start)


def _count_of_sizes(call: Call, first: Tensor, limit: Tensor, delta: Tensor) -> Size | None:
    """Unless that could be wrong, since a size stops at `UNBOUNDED` and the values may go far beyond."""
    start, stop, step = (call.sizes(tensor)[0] for tensor in (first, limit, delta))
    near, far = sorted(max(-sz.lowest(end), sz.highest(end)) for end in (start, stop))
    # Where only one end is cut off, steps of 1 still come to more than any maximum length.
    is_sound = far < UNBOUNDED or (near < UNBOUNDED - LONGEST and step in (1, -1))
    if is_sound and (isinstance(step, int) or 0 < step.low <= step.high < UNBOUNDED):
        return -((start - stop) // step)
    return None


def _integer_count(start: Expr, stop: Expr, step: Expr) -> Expr:
    """Unsigned, since the span may not fit a signed integer."""
    start, stop, step = (fn.cast(x, DType.i64) for x in (start, stop, step))
    low, high = fn.where(step > 0, start, stop), fn.where(step > 0, stop, start)
    span = fn.cast(high, DType.u64) - fn.cast(low, DType.u64)
    further = fn.minimum((span - 1) / fn.cast(abs(step), DType.u64), UNBOUNDED)
    return fn.where(low < high, fn.cast(further, DType.i64) + 1, 0)


def _float_count(start: Expr, stop: Expr, step: Expr) -> Expr:
    """In f64 as ONNX Runtime counts, unless f32 is exact, since not every device has f64."""
    is_exact = isinstance(step, Const) and abs(math.frexp(step.value)[0]) == 0.5
    if not (is_exact and isinstance(start, Const) and start.value == 0):
        start, stop, step = (fn.cast(x, DType.f64) for x in (start, stop, step))
    return fn.apply("ceil", (stop - start) / step)


@operator("EyeLike")
def eye_like(call: Call, x: Tensor) -> Tensor:
    if x.rank != 2:
        raise ShapeError(f"its input must be a matrix, not of shape {list(x.sizes)}")
    dtype = dtype_of(call["dtype"]) if call["dtype"] else x.dtype
    return call.builder.compute(x.sizes, dtype, lambda point: fn.equal(point[1] - point[0] - call["k"], 0))
