"""Convolutions and matrix products, with the transposes and activations that ONNX Runtime fuses into them."""

from collections.abc import Callable, Mapping
from typing import Any

from cldnnc.frontends.lowering import views
from cldnnc.frontends.lowering.linear import matmul, transposed
from cldnnc.frontends.onnx.contrib import contrib
from cldnnc.frontends.onnx.operators.convolution import AUTO_PADS, conv
from cldnnc.frontends.onnx.operators.elementwise import FUNCTIONS
from cldnnc.frontends.onnx.operators.linear import gemm, matrix_product
from cldnnc.frontends.onnx.operators.microsoft.activations import fast_gelu
from cldnnc.frontends.onnx.registry import Call
from cldnnc.ir import functions as fn
from cldnnc.ir.expr import Expr, ShapeError, Tensor

# Each with its parameters in their order, and their defaults.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "": (lambda x: x, {}),
    **{
        name: (FUNCTIONS[name], {})
        for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", "HardSwish")
    },
    "LeakyRelu": (FUNCTIONS["LeakyRelu"], {"alpha": 0.01}),
    "ThresholdedRelu": (FUNCTIONS["ThresholdedRelu"], {"alpha": 1.0}),
    "Elu": (FUNCTIONS["Elu"], {"alpha": 1.0}),
    "Selu": (FUNCTIONS["Selu"], {"alpha": 1.67326319, "gamma": 1.05070102}),
    "HardSigmoid": (FUNCTIONS["HardSigmoid"], {"alpha": 0.2, "beta": 0.5}),
    "Clip": (fn.clip, {"low": float("-inf"), "high": float("inf")}),
}
WINDOW: dict[str, Any] = {
    "auto_pad": AUTO_PADS,
    **dict.fromkeys(("kernel_shape", "pads", "strides"), list[int] | None),
}


def _activated(call: Call, x: Tensor, given: Callable[[Mapping[str, float]], Mapping[str, float]]) -> Tensor:
    function, defaults = _ACTIVATIONS[call["activation"]]
    return call.builder.elementwise(lambda value: function(value, **given(defaults)), x)


def channels_first(call: Call, x: Tensor) -> Tensor:
    return views.permute(call.builder, x, (0, x.rank - 1, *range(1, x.rank - 1)))


def channels_last(call: Call, x: Tensor) -> Tensor:
    return views.permute(call.builder, x, (0, *range(2, x.rank), 1))


@contrib(
    "FusedConv", "T T T T", **WINDOW, dilations=list[int] | None, group=1,
    activation=tuple(_ACTIVATIONS), activation_params=list[float] | None,
)  # fmt: skip
def fused_conv(
    call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None, residual: Tensor | None = None
) -> Tensor:
    def parameters(defaults: Mapping[str, float]) -> Mapping[str, float]:
        given = call.get("activation_params", ())
        if len(given) < len(defaults):
            raise ShapeError(f"{call['activation']} needs {len(defaults)} activation_params")
        return dict(zip(defaults, given, strict=False))

    result = conv(call, x, weights, bias)
    if residual:
        result = call.builder.elementwise(Expr.__add__, result, residual)
    return _activated(call, result, parameters)


@contrib("NhwcConv", "T T T", **WINDOW, dilations=list[int] | None, group=1)
def channels_last_conv(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return channels_last(call, conv(call, channels_first(call, x), channels_first(call, weights), bias))


@contrib(
    "FusedGemm", "T T T", alpha=1.0, beta=1.0, transA=0, transB=0, activation=tuple(_ACTIVATIONS),
    activation_alpha=float | None, activation_beta=float | None, activation_gamma=float | None,
)  # fmt: skip
def fused_gemm(call: Call, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    def parameters(defaults: Mapping[str, float]) -> Mapping[str, float]:
        return {name: call.get(f"activation_{name}", default) for name, default in defaults.items()}

    return _activated(call, gemm(call, left, right, bias), parameters)


@contrib("TransposeMatMul", "T T", alpha=1.0, transA=0, transB=0)
@contrib("FusedMatMul", "T T", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def fused_matmul(call: Call, left: Tensor, right: Tensor) -> Tensor:
    builder, alpha = call.builder, call["alpha"]

    def arranged(x: Tensor, side: str) -> Tensor:
        if call[f"transBatch{side}"]:
            x = views.permute(builder, x, (*range(1, x.rank - 1), 0, x.rank - 1))
        return transposed(builder, x) if call[f"trans{side}"] and x.rank > 1 else x

    rows, columns = arranged(left, "A"), arranged(right, "B")
    if alpha == 1:
        return matrix_product(call, rows, columns)
    product = matmul(builder, rows, columns, dtype=left.dtype.widened)  # the factor may keep it in range
    return builder.elementwise(lambda value: value * alpha, product, dtype=left.dtype)


@contrib("GemmFastGelu", "T T T")
def gemm_fast_gelu(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(call, matmul(call.builder, x, weights), bias)
