"""The Gelu family, and other elementwise work that ONNX Runtime fuses."""

from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.contrib import contrib
from cldnnc.frontends.onnx.operators.elementwise import FUNCTIONS
from cldnnc.frontends.onnx.registry import Call
from cldnnc.frontends.shapes import misfit
from cldnnc.ir import functions as fn
from cldnnc.ir.expr import Expr, Tensor


def biased(call: Call, x: Tensor, bias: Tensor | None) -> Tensor:
    """With a bias along the last axis. The sum is not rounded to f16."""
    if bias is None:
        return x
    call.builder.sizing.matched(bias.sizes, x.sizes[-1:], str(misfit("a bias", bias, x)))
    return call.builder.elementwise(Expr.__add__, x, bias, dtype=x.dtype.widened)


def _gelu(call: Call, x: Tensor, bias: Tensor | None, approximate: str) -> Tensor:
    return call.builder.elementwise(
        lambda value: FUNCTIONS["Gelu"](value, approximate), biased(call, x, bias), dtype=x.dtype
    )


@contrib("Gelu", "T")
def gelu(call: Call, x: Tensor) -> Tensor:
    return _gelu(call, x, None, "none")


@contrib("BiasGelu", "T T")
def bias_gelu(call: Call, x: Tensor, bias: Tensor) -> Tensor:
    return _gelu(call, x, bias, "none")


@contrib("FastGelu", "T T")
def fast_gelu(call: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _gelu(call, x, bias, "tanh")


@contrib("QuickGelu", "T", alpha=1.702)
def quick_gelu(call: Call, x: Tensor) -> Tensor:
    return call.builder.elementwise(lambda value: value * fn.sigmoid(call["alpha"] * value), x)


@contrib("BiasSplitGelu", "T T")
def split_gelu(call: Call, x: Tensor, bias: Tensor) -> Tensor:
    halves = views.split_into(call.builder, biased(call, x, bias), -1, [x.sizes[-1] // 2] * 2)
    return call.builder.elementwise(
        lambda value, gate: value * FUNCTIONS["Gelu"](gate, "none"), *halves, dtype=x.dtype
    )


@contrib("BiasAdd", "T T T")
def bias_add(call: Call, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return call.builder.elementwise(Expr.__add__, biased(call, x, bias), skip, dtype=x.dtype)
