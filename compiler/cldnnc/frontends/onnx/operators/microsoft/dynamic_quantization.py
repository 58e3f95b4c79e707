"""Products of 8-bit operands with float results, and the layers that quantise their inputs for them."""

from collections.abc import Callable
from dataclasses import dataclass

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.linear import transposed
from cldnnc.frontends.lowering.recurrence import Projection
from cldnnc.frontends.onnx.contrib import contrib, standard
from cldnnc.frontends.onnx.operators import quantization
from cldnnc.frontends.onnx.operators.microsoft.activations import biased
from cldnnc.frontends.onnx.operators.microsoft.attention import HEADS, self_attention
from cldnnc.frontends.onnx.operators.recurrent import recurrent_layer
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


@dataclass(frozen=True, kw_only=True)
class _DynamicProjection(Projection):
    call: Call
    scale: Tensor
    zero: Tensor

    def bind(self, builder: Builder) -> Callable[[Tensor], Tensor]:
        columns = transposed(builder, self.weights)
        return lambda x: dynamic_matmul(self.call, x, columns, self.scale, self.zero, self.bias)


@contrib(
    "DynamicQuantizeLSTM", "f32 Q Q f32 i32 f32 f32 f32 f32 Q f32 Q", outputs=3,
    direction=("forward", "reverse", "bidirectional"), hidden_size=int | None, input_forget=0,
    clip=float | None, activations=list[str] | None, activation_alpha=list[float] | None,
    activation_beta=list[float] | None,
)  # fmt: skip
def lstm(
    call: Call,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    weight_scale: Tensor,
    weight_zero: Tensor,
    recurrent_scale: Tensor,
    recurrent_zero: Tensor,
) -> list[Tensor]:
    builder = call.builder
    matrices = transposed(builder, weights), transposed(builder, recurrent)
    grids = dict(zip(matrices, ((weight_scale, weight_zero), (recurrent_scale, recurrent_zero)), strict=True))

    def projection(matrix: Tensor, side: int, bias: Tensor | None) -> Projection:
        own, scale, zero = (views.entry(builder, tensor, 0, side) for tensor in (matrix, *grids[matrix]))
        return _DynamicProjection(own, bias, call=call, scale=scale, zero=zero)

    others = biases, lengths, hidden, memory, peepholes
    return recurrent_layer(standard(call, "LSTM"), x, *matrices, *others, projection=projection)
