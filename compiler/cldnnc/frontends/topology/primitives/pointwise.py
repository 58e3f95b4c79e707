"""Elementwise work."""

import functools
from collections.abc import Callable
from typing import Literal

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering.reductions import as_float
from cldnnc.frontends.lowering.views import Cells, fitted, reshape, split_into, strided_slice
from cldnnc.frontends.topology.fields import AnyCase, Finite, Number, OneOrMore, Positive
from cldnnc.frontends.topology.operands import (
    comparable,
    feature_count,
    per_feature,
    per_spatial_axis,
    stretched,
)
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor

Parameter = Expr | float

_PLAIN_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "none": lambda x: x,
    "logistic": lambda x: fn.sigmoid(as_float(x)),
    "hyperbolic_tan": lambda x: fn.apply("tanh", as_float(x)),
    "relu": lambda x: fn.maximum(x, 0),
    "softrelu": lambda x: fn.softplus(as_float(x)),
    "abs": abs,
    "square": lambda x: x * x,
    "floor": lambda x: fn.apply("floor", x) if x.dtype.is_float else x,
    "ceil": lambda x: fn.apply("ceil", x) if x.dtype.is_float else x,
    "negative": lambda x: -x,
    "not": lambda x: fn.equal(x, 0),
}
_FUNCTIONS_WITH_PARAMETERS: dict[str, Callable[[Expr, Parameter, Parameter], Expr]] = {
    "relu_negative_slope": lambda x, a, _: fn.where(x < 0, x * a, x),
    "clamp": lambda x, a, b: fn.maximum(fn.minimum(x, b), a),
    "linear": lambda x, a, b: x * a + b,
    "elu": lambda x, a, _: fn.where(x < 0, fn.apply("expm1", as_float(x)) * a, x),
}
_DEFAULTS = {
    "relu_negative_slope": {"b": 0.0},
    "clamp": {},
    "linear": {"a": 1.0, "b": 0.0},
    "elu": {"a": 1.0, "b": 0.0},
}

Function = Literal[
    "none", "logistic", "hyperbolic_tan", "relu", "relu_negative_slope", "clamp", "softrelu", "abs", "linear",
    "square", "sqrt", "elu", "sin", "asin", "sinh", "cos", "acos", "cosh", "log", "log2", "exp", "tan",
    "atan", "floor", "ceil", "negative", "not",
]  # fmt: skip
Mode = Literal[
    "sum", "sub", "prod", "div", "max", "min", "pow", "mod",
    "eq", "ne", "lt", "le", "gt", "ge", "logic_and", "logic_or",
]  # fmt: skip
_ARITHMETIC = {"sum": "add", "prod": "mul", "mod": "rem"}
_ARITHMETIC |= {name: name for name in ("sub", "div", "max", "min", "pow")}


class Activation(Primitive):
    """A function of each element; the type stays. Four functions have parameters:

    - `relu_negative_slope` is `max(x, 0) + a * min(x, 0)`.
    - `clamp` is `max(a, min(b, x))`.
    - `linear` is `a * x + b`, by default with a = 1 and b = 0.
    - `elu` is `max(x, 0) + a * (exp(min(x, 0)) - 1)`, by default with a = 1.

    The second input gives them per feature instead: `[f]` for a, which makes PReLU, or `[f,2]` for a and b.
    `logistic` is the sigmoid, `softrelu` is `log(1 + exp(x))`, and `not` is 1 where x is 0.
    """

    type: Literal["activation"] = "activation"
    function: AnyCase[Function]
    a: Number | None = None
    b: Number | None = None

    def lower(self, builder: Builder, x: Tensor, parameters: Tensor | None = None) -> Tensor:
        if self.function not in _FUNCTIONS_WITH_PARAMETERS:
            if parameters is not None:
                raise ShapeError(f"the function {self.function} takes no parameters")
            plain = _PLAIN_FUNCTIONS.get(self.function, lambda v: fn.apply(self.function, as_float(v)))
            return builder.elementwise(plain, x, dtype=x.dtype)
        supplied = [] if parameters is None else _parameters_per_feature(builder, parameters, x)
        fixed = [_exact(self._parameter(name), x.dtype) for name in "ab"[len(supplied) :]]
        function = _FUNCTIONS_WITH_PARAMETERS[self.function]
        return builder.elementwise(lambda *values: function(*values, *fixed), x, *supplied, dtype=x.dtype)

    def _parameter(self, name: str) -> float:
        given = self.a if name == "a" else self.b
        number = _DEFAULTS[self.function].get(name) if given is None else given
        if number is None:
            raise ShapeError(f"the function {self.function} needs the key {name!r}")
        return number


def _parameters_per_feature(builder: Builder, parameters: Tensor, x: Tensor) -> list[Tensor]:
    features = feature_count(x)
    columns, long_axes = [parameters], [size for size in parameters.sizes if size != 1]
    is_paired = len(long_axes) > 1 and long_axes[-1] == 2 and not sz.is_fixed([features, *long_axes])
    if is_paired or (sz.product(long_axes) == 2 * features and long_axes[-1] in (2, 2 * features)):
        columns = split_into(builder, reshape(builder, parameters, (features, 2)), 1, [1, 1])
    return [per_feature(builder, column, x, "parameter input", shared=True) for column in columns]


class Eltwise(Primitive):
    """Combines the inputs from left to right. They have equal ranks, and axes of size 1 are broadcast.

    Comparisons and logic give `i8` 0 or 1; otherwise the type is that of the first input. Integer `div`
    truncates toward zero, `mod` has the sign of the dividend, and `pow` is not for integers.
    `coefficients` weight the inputs of `sum`. `strides` has one `[y,x]` step for each input.
    """

    type: Literal["eltwise"] = "eltwise"
    mode: AnyCase[Mode]
    coefficients: tuple[Finite, ...] = ()
    strides: tuple[OneOrMore[Positive], ...] = ()

    def lower(self, builder: Builder, first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
        tensors = [first, second, *others]
        for name, values in (("coefficients", self.coefficients), ("strides", self.strides)):
            if len(values) not in (0, len(tensors)):
                raise ShapeError(f"it has {len(tensors)} inputs but {len(values)} {name}")
        if self.coefficients and self.mode != "sum":
            raise ShapeError(f"only sum takes coefficients, not {self.mode}")
        if self.mode == "pow" and not first.dtype.is_float:
            raise ShapeError(f"pow is not for integers, but the first input is {first}")
        if len({tensor.rank for tensor in tensors if tensor.size > 1}) > 1:
            raise ShapeError(f"its inputs must have equal ranks, but are {', '.join(map(str, tensors))}")
        for number, stride in enumerate(self.strides):
            steps = (1, 1, *per_spatial_axis("a stride", stride, tensors[number]))
            cells = [
                Cells(0, sz.ceiling(n, step), step)
                for n, step in zip(tensors[number].sizes, steps, strict=True)
            ]
            tensors[number] = strided_slice(builder, tensors[number], cells)

        def element(*values: Expr) -> Expr:
            pairs = zip(values, self.coefficients, strict=False)
            weighted = [value * _exact(weight, value.dtype) for value, weight in pairs]
            return functools.reduce(self._combine, weighted or values)

        dtype = first.dtype if self.mode in _ARITHMETIC else DType.i8
        return builder.elementwise(element, *tensors, dtype=dtype)

    def _combine(self, left: Expr, right: Expr) -> Expr:
        left, right = comparable(left, right)
        if self.mode in _ARITHMETIC:
            return fn.apply(_ARITHMETIC[self.mode], left, right)
        if self.mode in ("logic_and", "logic_or"):
            truth = fn.apply(self.mode.removeprefix("logic_"), fn.not_equal(left, 0), fn.not_equal(right, 0))
        elif self.mode in ("gt", "ge"):
            truth = left > right if self.mode == "gt" else left >= right
        else:
            truth = fn.apply(self.mode, left, right)
        return fn.cast(truth, DType.i8)


def _exact(number: float, dtype: DType) -> float:
    """A whole number stays an integer beside i32 and i64, which f32 arithmetic would round."""
    whole = dtype in (DType.i32, DType.i64) and number.is_integer() and abs(number) < 1 << 31
    return int(number) if whole else number


class Scale(Primitive):
    """`x * scale + bias`, in the type of x. Each of scale and bias is `[f]`, or has the rank of x with
    every axis matching or 1.
    """

    type: Literal["scale"] = "scale"

    def lower(self, builder: Builder, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
        factor = stretched(builder, scale, x, "scale")
        if bias is None:
            return builder.elementwise(Expr.__mul__, x, factor, dtype=x.dtype)
        shift = stretched(builder, bias, x, "bias")
        return builder.elementwise(lambda value, by, plus: value * by + plus, x, factor, shift, dtype=x.dtype)


class Select(Primitive):
    """a where the mask is not zero, else b. The shapes are equal, and the type is that of a."""

    type: Literal["select"] = "select"

    def lower(self, builder: Builder, a: Tensor, b: Tensor, mask: Tensor) -> Tensor:
        cause = f"its inputs must have equal shapes, but are {a}, {b}, {mask}"
        sizes = builder.sizing.matched(builder.sizing.matched(a.sizes, b.sizes, cause), mask.sizes, cause)

        def chosen(then: Expr, otherwise: Expr, flag: Expr) -> Expr:
            return fn.where(fn.not_equal(flag, 0), then, fn.cast(otherwise, then.dtype))

        return builder.elementwise(
            chosen, *(fitted(builder, x, sizes, cause) for x in (a, b, mask)), dtype=a.dtype
        )
