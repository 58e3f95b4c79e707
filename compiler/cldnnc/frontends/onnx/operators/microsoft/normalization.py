"""Normalisations, with the sums that ONNX Runtime fuses into them."""

from dataclasses import replace

from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.contrib import contrib, standard
from cldnnc.frontends.onnx.operators.microsoft.products import channels_first, channels_last
from cldnnc.frontends.onnx.operators.normalization import group_norm, layer_norm, rms_normalized
from cldnnc.frontends.onnx.registry import Call
from cldnnc.frontends.onnx.tensors import dtype_of
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor

# ONNX Runtime writes this into models of any opset. From 17 on, ONNX's own schema holds.
contrib("LayerNormalization", "float T T", outputs=3, domain="", axis=-1, epsilon=1e-5, stash_type=1)(
    layer_norm
)


@contrib("SimplifiedLayerNormalization", "float T", outputs=2, domain="", axis=-1, epsilon=1e-5, stash_type=1)
def simplified_norm(call: Call, x: Tensor, scale: Tensor) -> list[Tensor]:
    result, factor = rms_normalized(call, x, scale)
    if call.output_count == 1:
        return [result]
    return [result, views.convert(call.builder, factor, dtype_of(call["stash_type"]))]


def _of_rows(call: Call) -> Call:
    return replace(standard(call, "LayerNormalization", axis=-1, stash_type=1), output_count=3)


def _sum(call: Call, x: Tensor, *others: Tensor | None) -> Tensor:
    """The sum keeps its range where it is no output."""
    dtype = x.dtype if call.output_count > 3 else x.dtype.widened
    terms = filter(None, others)
    return call.builder.elementwise(lambda first, *rest: sum(rest, first), x, *terms, dtype=dtype)


@contrib("SkipLayerNormalization", "T T T T T", outputs=4, epsilon=1e-12)
def skip_norm(
    call: Call, x: Tensor, skip: Tensor, gamma: Tensor, beta: Tensor | None = None, bias: Tensor | None = None
) -> list[Tensor]:
    total = _sum(call, x, skip, bias)
    result, mean, factor = layer_norm(_of_rows(call), total, gamma, beta)
    return [views.convert(call.builder, result, x.dtype), mean, factor, total]


@contrib("SkipSimplifiedLayerNormalization", "T T T T", outputs=4, epsilon=1e-12)
def skip_simplified_norm(
    call: Call, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    total = _sum(call, x, skip, bias)
    result, factor = rms_normalized(_of_rows(call), total, gamma)
    mean = call.builder.compute(factor.sizes, DType.f32, lambda _: fn.constant(0, DType.f32))
    return [result, mean, views.convert(call.builder, factor, DType.f32), total]


def _group_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor, dtype: DType) -> Tensor:
    plain, is_last = standard(call, "GroupNormalization", num_groups=call["groups"]), call["channels_last"]
    result = group_norm(plain, channels_first(call, x) if is_last else x, gamma, beta)
    result = call.builder.elementwise(
        lambda value: value * fn.sigmoid(value) if call["activation"] else value, result, dtype=dtype
    )
    return channels_last(call, result) if is_last else result


@contrib("GroupNorm", "T float float", groups=int, activation=(0, 1), channels_last=1, epsilon=1e-5)
def activated_group_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return _group_norm(call, x, gamma, beta, x.dtype)


@contrib(
    "SkipGroupNorm", "T float float T T", outputs=2, groups=int, activation=(0, 1), channels_last=(1,),
    epsilon=1e-5,
)  # fmt: skip
def skip_group_norm(
    call: Call, x: Tensor, gamma: Tensor, beta: Tensor, skip: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    total = _sum(call, x, views.with_new_axes(call.builder, skip, (1, 2)) if skip.rank == 2 else skip, bias)
    return [_group_norm(call, total, gamma, beta, x.dtype), views.convert(call.builder, total, x.dtype)]
