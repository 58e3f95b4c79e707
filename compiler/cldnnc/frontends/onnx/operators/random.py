"""Random operators."""

from cldnnc.frontends.lowering import random
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.onnx.tensors import dtype_of
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import ShapeError, Tensor


def _result_type(call: Call, like: Tensor | None) -> DType:
    return like.dtype if like and not call["dtype"] else dtype_of(call["dtype"])


@operator("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random_numbers(call: Call, like: Tensor | None = None) -> Tensor:
    shape, dtype = like.sizes if like else call["shape"], _result_type(call, like)
    if not dtype.is_float:
        raise ShapeError(f"its result must be of a floating-point type, not {dtype.name}")
    if call.operator.startswith("RandomNormal"):
        return random.normal(call.builder, shape, dtype, call["mean"], call["scale"], call["seed"])
    return random.uniform(call.builder, shape, dtype, call["low"], call["high"], call["seed"])


@operator("Bernoulli")
def bernoulli(call: Call, chances: Tensor) -> Tensor:
    return random.bernoulli(call.builder, chances, _result_type(call, chances), call["seed"])


@operator("Multinomial")
def multinomial(call: Call, logits: Tensor) -> Tensor:
    if (dtype := _result_type(call, logits)) not in (DType.i32, DType.i64):
        raise ShapeError(f"its result must be i32 or i64, not {dtype.name}")
    return random.multinomial(call.builder, logits, call["sample_size"], dtype, call["seed"])
