"""Products of 8-bit operands with float results, and the layers that quantise their inputs for them."""

from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.contrib import contrib
from cldnnc.frontends.onnx.operators import quantization
from cldnnc.frontends.onnx.operators.microsoft.activations import biased
from cldnnc.frontends.onnx.operators.microsoft.attention import HEADS, self_attention
from cldnnc.frontends.onnx.registry import Call
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor


@contrib("MatMulIntegerToFloat", "byte byte T T byte byte T")
def integer_matmul(
    call: Call,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    builder, sums = call.builder, quantization.integer_matmul(call, a, b, a_zero, b_zero)
    # The optimiser takes the two from a product of scales, in either order, so both broadcast as they are.
    scales = (views.reshape(builder, x, ()) if x.size == 1 else x for x in (a_scale, b_scale))
    real = builder.elementwise(
        lambda total, one, other: total * (one * other), sums, *scales, dtype=DType.f32
    )
    return views.convert(builder, biased(call, real, bias), a_scale.dtype)


@contrib("DynamicQuantizeMatMul", "f32 byte f32 byte f32")
def dynamic_matmul(
    call: Call,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    steps, scale, zero = quantization.dynamic_quantize(call, a)
    return integer_matmul(call, steps, b, scale, b_scale, zero, b_zero, bias)


@contrib(
    "QAttention", "byte byte T T T i32 byte byte T", outputs=2, **HEADS, do_rotary=(0,),
    past_present_share_buffer=(0,),
)  # fmt: skip
def attention(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
) -> list[Tensor]:
    projected = integer_matmul(call, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return self_attention(call, projected, mask_index, past)
