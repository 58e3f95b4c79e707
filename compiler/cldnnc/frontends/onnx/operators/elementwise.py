"""Arithmetic, comparisons, logic, activations and casts."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.errors import UnsupportedError
from cldnnc.frontends.onnx.operators import reductions
from cldnnc.frontends.onnx.registry import Call, operator, single
from cldnnc.frontends.onnx.tensors import FOUR_BIT, carrier_of, dtype_of
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Tensor


def _elu(x: Expr, alpha: float) -> Expr:
    return fn.where(x < 0, alpha * fn.apply("expm1", x), x)


def _gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":
        return 0.5 * x * (1.0 + fn.apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1.0 + fn.apply("erf", x * math.sqrt(0.5)))


def _is_inf(x: Expr, detect_negative: int, detect_positive: int) -> Expr:
    wanted = fn.where(x < 0, bool(detect_negative), bool(detect_positive))
    return fn.equal(abs(x), math.inf) & wanted


def _modulo(x: Expr, divisor: Expr, fmod: int) -> Expr:
    rest = fn.apply("rem", x, divisor)
    if fmod or not x.dtype.is_signed:
        return rest
    floored = fn.where((rest < 0) ^ (divisor < 0), rest + divisor, rest)
    zero = fn.where(divisor < 0, -0.0, 0.0) if x.dtype.is_float else 0
    return fn.where(fn.equal(rest, 0), zero, floored)


def _shift(x: Expr, count: Expr, direction: str) -> Expr:
    """A count that is out of range shifts every bit out."""
    last = 8 * x.dtype.size - 1
    in_range = (count >= 0) & (count <= last)
    shifted = fn.apply("shl" if direction == "LEFT" else "shr", x, fn.where(in_range, count, last))
    return shifted if direction == "RIGHT" and x.dtype.is_signed else fn.where(in_range, shifted, 0)


_SAME_NAME = (
    "Abs", "Neg", "Exp", "Expm1", "Log1p", "Sqrt", "Floor", "Ceil", "Sin", "Cos", "Tan", "Asin", "Acos",
    "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "Erf", "Add", "Sub", "Mul", "Div", "And", "Or",
    "Xor", "Not",
)  # fmt: skip

# Each takes one element of every input, then the node's attributes by name.
FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{name: partial(fn.apply, name.lower()) for name in _SAME_NAME},
    **{f"Bitwise{name}": partial(fn.apply, name.lower()) for name in ("And", "Or", "Xor", "Not")},
    "BitShift": _shift,
    "Mod": _modulo,
    "Round": partial(fn.apply, "rint"),
    "Reciprocal": lambda x: 1.0 / x,
    "Sign": lambda x: fn.where(x > 0, 1, fn.where(x < 0, -1, x)),
    "IsNaN": fn.is_nan,
    "IsInf": _is_inf,
    "Equal": fn.equal,
    "Less": Expr.__lt__,
    "LessOrEqual": Expr.__le__,
    "Greater": Expr.__gt__,
    "GreaterOrEqual": Expr.__ge__,
    "Max": lambda *values: reduce(fn.maximum, values),
    "Min": lambda *values: reduce(fn.minimum, values),
    "Sum": lambda *values: reduce(Expr.__add__, values),
    "Mean": lambda *values: reduce(Expr.__add__, values) / len(values),
    "Relu": lambda x: fn.maximum(x, 0),
    "LeakyRelu": lambda x, alpha: fn.where(x < 0, alpha * x, x),
    "PRelu": lambda x, slope: fn.where(x < 0, slope * x, x),
    "ThresholdedRelu": lambda x, alpha: fn.where(x > alpha, x, 0),
    "Elu": _elu,
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "Celu": lambda x, alpha: fn.where(x < 0, alpha * fn.apply("expm1", x / alpha), x),
    "Gelu": _gelu,
    "Sigmoid": fn.sigmoid,
    "HardSigmoid": lambda x, alpha, beta: fn.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * fn.clip(x * (1 / 6) + 0.5, 0, 1),
    "Softplus": fn.softplus,
    "Softsign": lambda x: x / (1.0 + abs(x)),
    "Shrink": lambda x, bias, lambd: fn.cast(
        fn.where(x < -lambd, x + bias, fn.where(x > lambd, x - bias, 0)), x.dtype
    ),
}


@operator(*FUNCTIONS, direction=("LEFT", "RIGHT"), approximate=("none", "tanh"), fmod=(0, 1))
def pointwise(call: Call, *inputs: Tensor) -> Tensor:
    if call.operator == "Sub" and (moments := reductions.spelled_out_moments(call, *inputs)):
        return views.convert(call.builder, moments.centred, inputs[0].dtype)
    return call.builder.elementwise(partial(FUNCTIONS[call.operator], **call.attributes), *inputs)


@operator("Where")
def where(call: Call, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """Guards that never fire, such as those for fully masked rows, would stand in the way of fusion."""
    shape = call.builder.broadcast(condition.sizes, then.sizes, otherwise.sizes)
    if (flags := call.builder.known_value(condition)) is not None:
        chosen = then if flags.all() else None if flags.any() else otherwise
        if chosen and chosen.sizes == shape:
            return chosen
    return call.builder.elementwise(fn.where, condition, then, otherwise)


@operator("Log")
def logarithm(call: Call, x: Tensor) -> Tensor:
    summed = call.origin(x, "ReduceSum")
    raised = summed and call.origin(summed[1][0], "Exp")
    if summed and raised:
        # Spelled out, a log-sum-exp overflows, and loses terms far below the largest.
        return reductions.reduce(replace(summed[0], operator="ReduceLogSumExp"), raised[1][0], *summed[1][1:])
    return call.builder.elementwise(fn.log, x)


@operator("Clip")
def clip(call: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if call.version < 11:
        return call.builder.elementwise(lambda value: fn.clip(value, call["min"], call["max"]), x)
    for bound, function in ((low, fn.maximum), (high, fn.minimum)):
        if bound:
            x = call.builder.elementwise(function, x, views.reshape(call.builder, single(bound), ()))
    return x


@operator("Pow")
def power(call: Call, base: Tensor, exponent: Tensor) -> Tensor:
    known = call.known_number(exponent)

    def element(x: Expr, y: Expr) -> Expr:
        if known in (1, 2, 3, 4):
            return reduce(Expr.__mul__, [x] * int(known))
        if x.dtype.is_float:
            return fn.power(x, fn.cast(y, x.dtype))
        exact = _integer_power(x, fn.cast(y, DType.i64))
        if not y.dtype.is_float:
            return exact
        # A device's pow may fall just short of a whole result, which truncation would make one too small.
        return fn.where(fn.equal(y, fn.apply("floor", y)), exact, fn.cast(fn.power(x, y), x.dtype))

    return call.builder.elementwise(element, base, exponent, dtype=base.dtype)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    # Beyond 63 only 0, 1 and -1 do not overflow, and for them the exponent's parity is all that counts.
    bits = fn.minimum(abs(exponent), 62 + (exponent & 1))
    result: Expr = fn.constant(1, base.dtype)
    square = base
    for bit in range(6):
        result = fn.where(fn.not_equal(bits & (1 << bit), 0), result * square, result)
        square = square * square
    return fn.where((exponent < 0) & (abs(base) > 1), 0, result)


@operator("Cast")
def cast(call: Call, x: Tensor) -> Tensor:
    return _converted(call, x, carrier_of(call["to"]), call["to"] in FOUR_BIT)


@operator("CastLike")
def cast_like(call: Call, x: Tensor, like: Tensor) -> Tensor:
    return _converted(call, x, like.dtype, like in call.four_bit)


def _converted(call: Call, x: Tensor, dtype: DType, to_four_bit: bool) -> Tensor:
    if to_four_bit:
        return call.four_bit.cast(call.builder, x, dtype)
    if x in call.four_bit:  # a tensor of its own, even where the type that carries it stays
        return call.builder.compute(x.sizes, dtype, lambda point: x[point])
    return views.convert(call.builder, x, dtype)


@operator("BitCast")
def bit_cast(call: Call, x: Tensor) -> Tensor:
    dtype = dtype_of(call["to"])
    if dtype.size == x.dtype.size and dtype.is_integer and not x.dtype.is_float:
        return views.convert(call.builder, x, dtype)
    raise UnsupportedError(f"reading the bits of {x.dtype.name} as {dtype.name} is not supported")


@operator("Dropout")
def dropout(
    call: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    if training and call.number(training) and (ratio is None or call.number(ratio)):
        raise UnsupportedError("training_mode is not supported; export the model in evaluation mode")
    return [x, call.builder.compute(x.sizes, DType.bool if call.version >= 10 else x.dtype, lambda _: 1)]
