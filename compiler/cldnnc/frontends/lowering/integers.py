"""Arithmetic that integers make exact: means and lengths of integers, and a rounded quotient."""

from collections.abc import Callable

from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError

MAX_COUNT = 1 << 31  # of 64-bit values in a mean, whose remainders add up to the square of it
_LONGEST_EXACT = 0.9999 * 2**32  # the square of a length up to here fits 64 bits


def _sum_type(dtype: DType, count: int) -> DType | None:
    """The narrowest type, of 32 bits or more, that holds every sum of `count` values."""
    low, high = (0, 1) if dtype is DType.bool else (int(dtype.lowest), int(dtype.highest))
    wider = (DType.i32, DType.i64, DType.u64)
    return next((wide for wide in wider if wide.lowest <= low * count and high * count <= wide.highest), None)


def mean_terms(dtype: DType, most: int) -> list[Callable[..., Expr]]:
    """What to sum for a mean of at most `most` values. Each term is given a `value` and the `count`."""
    if wide := _sum_type(dtype, most):
        return [lambda value, count: fn.cast(value, wide)]
    if most > MAX_COUNT:
        raise ShapeError(f"it averages {most:,} values of {dtype.name}; the limit is {MAX_COUNT:,}")
    return [lambda value, count: fn.apply("rem", value, fn.cast(count, dtype)), _share]


def _share(value: Expr, count: Expr | int) -> Expr:
    return value / fn.cast(count, value.dtype)


def mean_from(count: Expr | int, total: Expr, shares: Expr | None = None) -> Expr:
    """The mean, truncated toward zero, from the sums of `mean_terms`."""
    if shares is None:
        return _share(total, count)
    whole, rest = shares + _share(total, count), fn.apply("rem", total, fn.cast(count, total.dtype))
    return fn.where((whole > 0) & (rest < 0), whole - 1, fn.where((whole < 0) & (rest > 0), whole + 1, whole))


def square(value: Expr) -> Expr:
    """Modulo 2**64."""
    wide = fn.cast(value, DType.u64)
    return wide * wide


def length_from(rough: Expr, squares: Expr, dtype: DType) -> Expr:
    """The truncated root of a sum that is given twice: in f32, and exactly but modulo 2**64. It saturates."""
    estimate = fn.sqrt(rough)
    start = fn.maximum(fn.cast(fn.sqrt(fn.cast(squares, DType.f32)), DType.u64), 1)
    # One step of Newton's method lands on the root or just above it.
    near = (start + squares / start) / 2
    root = fn.where(near * near > squares, near - 1, near)
    exact = fn.cast(fn.minimum(root, dtype.highest), dtype)
    return fn.where(estimate < _LONGEST_EXACT, exact, fn.cast(estimate, dtype))


def rounded_quotient(value: Expr, divisor: Expr) -> Expr:
    """The nearest f32, which a GPU's own division may miss. Both are 0, or from 2**-30 to 2**60."""

    def power(exponent: Expr) -> Expr:
        is_negative = exponent < 0
        whole = fn.apply(
            "shl", fn.constant(1, DType.i64), fn.where(is_negative, exponent + 62, exponent) & 63
        )
        return fn.cast(whole, DType.f32) * fn.where(is_negative, 2.0**-62, 1.0)

    # Both become whole numbers of 25 to 28 bits, and the quotient's last bit tells whether it is exact.
    up, down = (fn.cast(fn.clip(26 - fn.apply("log2", x), -62, 62), DType.i64) for x in (value, divisor))
    top, bottom = fn.cast(value * power(up), DType.i64) * (1 << 32), fn.cast(divisor * power(down), DType.i64)
    bits = top / bottom * 2 + fn.minimum(fn.apply("rem", top, bottom), 1)
    return fn.cast(bits, DType.f32) * 2.0**-33 * power(-up) * power(down)
