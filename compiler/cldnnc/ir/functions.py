"""Scalar functions for building expressions. Any name in `expr.FLOAT_FUNCTIONS` also works with `apply`."""

from collections.abc import Iterable, Sequence
from functools import reduce

from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Const, Expr, Scalar, apply, cast, constant, position, where
from cldnnc.ir.index import Index
from cldnnc.ir.sizes import Dim, Size, lowest

__all__ = [
    "all_of", "apply", "cast", "clip", "constant", "equal", "exp", "inside", "is_nan", "log", "maximum",
    "minimum", "not_equal", "position", "power", "present", "selected", "sigmoid", "softplus", "sqrt",
    "where",
]  # fmt: skip


def maximum(left: Scalar, right: Scalar) -> Expr:
    """NaN if either is, as in numpy."""
    return apply("max", left, right)


def minimum(left: Scalar, right: Scalar) -> Expr:
    return apply("min", left, right)


def clip(value: Scalar, low: Scalar, high: Scalar) -> Expr:
    return minimum(maximum(value, low), high)


def equal(left: Scalar, right: Scalar) -> Expr:
    return apply("eq", left, right)


def not_equal(left: Scalar, right: Scalar) -> Expr:
    return apply("ne", left, right)


def is_nan(value: Expr) -> Expr:
    return not_equal(value, value) if value.dtype.is_float else constant(False, DType.bool)


def exp(value: Scalar) -> Expr:
    return apply("exp", value)


def log(value: Scalar) -> Expr:
    return apply("log", value)


def sqrt(value: Scalar) -> Expr:
    return apply("sqrt", value)


def power(base: Scalar, exponent: Scalar) -> Expr:
    """C's pow: a negative base with a whole exponent is finite."""
    return apply("pow", base, exponent)


def sigmoid(value: Expr) -> Expr:
    return 1.0 / (1.0 + exp(-value))


def softplus(value: Expr) -> Expr:
    """`log(1 + exp(x))` without overflow."""
    return maximum(value, 0.0) + apply("log1p", exp(-abs(value)))


def selected(options: Sequence[Expr], which: Scalar) -> Expr:
    """`options[which]`, or else the first."""
    result = options[0]
    for number, option in enumerate(options[1:], 1):
        result = where(equal(which, number), option, result)
    return result


def all_of(conditions: Iterable[Expr]) -> Expr:
    open_conditions = [test for test in conditions if not (isinstance(test, Const) and test.value)]
    return reduce(Expr.__and__, open_conditions) if open_conditions else constant(True, DType.bool)


def inside(indices: Sequence[Index], sizes: Sequence[Size]) -> Expr:
    """Whether every index is in range. Only the bounds that can be crossed are tested."""
    tests = [position(index) >= 0 for index in indices if index.low < 0]
    tests += [position(at) < size for at, size in zip(indices, sizes, strict=True) if at.high >= lowest(size)]
    return all_of(tests)


def present(point: Sequence[Index], sizes: Sequence[Size]) -> Expr:
    """Whether a point of the largest shape lies within the actual one."""
    pairs = [pair for pair in zip(point, sizes, strict=True) if isinstance(pair[1], Dim)]
    return all_of(position(at) < size for at, size in pairs if at.high >= lowest(size))
