"""The QLinear operators. Each dequantises its inputs, does a standard operator's work, and quantises."""

from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.linear import transposed
from cldnnc.frontends.onnx.contrib import contrib, standard
from cldnnc.frontends.onnx.operators import elementwise, normalization, pooling, quantization
from cldnnc.frontends.onnx.operators.microsoft.products import WINDOW, channels_first, channels_last
from cldnnc.frontends.onnx.registry import Call, single
from cldnnc.frontends.onnx.tensors import ONNX_TYPES
from cldnnc.frontends.shapes import misfit
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor

contrib("QuantizeLinear", "T T any", axis=int | None)(quantization.quantize)
contrib("DequantizeLinear", "any T any", axis=int | None)(quantization.dequantize)


def _real(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return quantization.dequantize(
        standard(call, "DequantizeLinear"), x, single(scale), zero and single(zero)
    )


def _stored(call: Call, x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    plain = standard(call, "QuantizeLinear", output_dtype=ONNX_TYPES[dtype])
    return quantization.quantize(plain, x, single(scale), zero and single(zero))


@contrib("QLinearAdd", "Q f32 Q Q f32 Q f32 Q")
@contrib("QLinearMul", "Q f32 Q Q f32 Q f32 Q")
def binary(
    call: Call,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    function = elementwise.FUNCTIONS[call.operator.removeprefix("QLinear")]
    operands = _real(call, a, a_scale, a_zero), _real(call, b, b_scale, b_zero)
    return _stored(call, call.builder.elementwise(function, *operands), scale, zero, a.dtype)


@contrib("QLinearSigmoid", "Q f32 Q f32 Q")
@contrib("QLinearLeakyRelu", "Q f32 Q f32 Q", alpha=0.01)
@contrib("QLinearSoftmax", "Q f32 Q f32 Q", axis=-1, opset=int)
@contrib("QLinearGlobalAveragePool", "Q f32 Q f32 Q", channels_last=0)
@contrib("QLinearAveragePool", "Q f32 Q f32 Q", **WINDOW, ceil_mode=0, count_include_pad=0, channels_last=0)
def unary(
    call: Call, x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor | None = None
) -> Tensor:
    name, real = call.operator.removeprefix("QLinear"), _real(call, x, x_scale, x_zero)
    plain = standard(call, name, version=call["opset"])
    if name == "Softmax":
        result = normalization.softmax(plain, real)
    elif name.endswith("Pool"):
        pool = pooling.average_pool if name == "AveragePool" else pooling.global_pool
        is_last = call["channels_last"]
        result = (
            channels_last(call, pool(plain, channels_first(call, real))) if is_last else pool(plain, real)
        )
    else:
        result = elementwise.pointwise(plain, real)
    return _stored(call, result, scale, zero, x.dtype)


@contrib("QLinearConcat", "f32 byte any", axis=int)
def concat(call: Call, scale: Tensor, zero: Tensor, *inputs: Tensor) -> Tensor:
    if len(inputs) % 3:
        raise ShapeError("each of its parts needs a scale and a zero point")
    parts = [_real(call, *inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return views.concat(
        call.builder, [_stored(call, x, scale, zero, zero.dtype) for x in parts], call["axis"]
    )


@contrib("QLinearWhere", "bool Q f32 Q Q f32 Q f32 Q")
def where(
    call: Call,
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    options = _real(call, x, x_scale, x_zero), _real(call, y, y_scale, y_zero)
    return _stored(call, call.builder.elementwise(fn.where, condition, *options), scale, zero, x.dtype)


@contrib("QGemm", "byte f32 byte byte f32 byte i32 f32 byte", alpha=1.0, transA=0, transB=0)
def gemm(
    call: Call,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    builder = call.builder
    left, right = (transposed(builder, x) if call[name] else x for x, name in ((a, "transA"), (b, "transB")))
    sums = quantization.integer_matmul(call, left, right, a_zero, b_zero)
    if bias:
        builder.sizing.require_spread(bias.sizes, sums.sizes, str(misfit("a bias", bias, sums, "a product")))
        sums = builder.elementwise(Expr.__add__, sums, bias)
    first = builder.elementwise(lambda value: call["alpha"] * value, single(a_scale))
    scales = [quantization.spread_along(builder, values, sums, -1) for values in (first, b_scale)]
    if scale and zero:
        scale, zero = (
            quantization.spread_along(builder, single(values), sums, -1) for values in (scale, zero)
        )
        return quantization.requantized(builder, sums, [*scales, scale], zero)
    if scale or zero:
        raise ShapeError("the result's scale and zero point must come together")
    return builder.elementwise(lambda total, one, other: total * (one * other), sums, *scales)
