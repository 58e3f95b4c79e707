"""Operators whose results follow from shapes and attributes."""

import math

import numpy as np

from cldnnc.common.arithmetic import ceil_div
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.onnx.tensors import dtype_of
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError, Tensor


@operator("Constant")
def constant(call: Call) -> Tensor:
    if len(call.attributes) != 1:
        raise ShapeError("it must have exactly one value")
    ((name, value),) = call.attributes.items()
    if name.startswith("value_string"):
        raise UnsupportedError("the type string is not supported")
    if name.startswith("value_"):
        return call.builder.constant(value, DType.i64 if name.startswith("value_int") else DType.f32)
    return call.builder.constant(value.array)


@operator("ConstantOfShape")
def constant_of_shape(call: Call, shape: Tensor) -> Tensor:
    fill = call["value"].array if call["value"] else np.zeros(1, np.float32)
    dtype = DType.of(fill.dtype)
    return call.builder.compute(call.numbers(shape), dtype, lambda _: fn.constant(fill.item(), dtype))


@operator("Shape")
def shape_of(call: Call, x: Tensor) -> Tensor:
    return call.builder.constant(x.shape[call["start"] : call["end"]], DType.i64)


@operator("Size")
def size_of(call: Call, x: Tensor) -> Tensor:
    return call.builder.constant(x.size, DType.i64)


@operator("Range")
def arange(call: Call, first: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, stop, step = map(call.number, (first, limit, delta))
    if step == 0:
        raise ShapeError("its step is 0")
    count = math.ceil((stop - start) / step) if first.dtype.is_float else ceil_div(stop - start, step)
    return call.builder.compute(
        [max(count, 0)], first.dtype, lambda point: fn.cast(point[0], first.dtype.widened) * step + start
    )


@operator("EyeLike")
def eye_like(call: Call, x: Tensor) -> Tensor:
    if x.rank != 2:
        raise ShapeError(f"its input must be a matrix, not of shape {list(x.shape)}")
    dtype = dtype_of(call["dtype"]) if call["dtype"] else x.dtype
    return call.builder.compute(x.shape, dtype, lambda point: fn.equal(point[1] - point[0] - call["k"], 0))
