"""The native library's real functions, against numpy's in a wider type."""

import math
from fractions import Fraction

import numpy as np
import pytest

from cldnnc.ir.expr import FLOAT_FUNCTIONS
from tests.support import library
from tests.support.library import BUILT, RUNNABLE, TYPES, WIDTHS, assert_same, special_values, sweep

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
COUNT = 4000
REALS = ("float", "double")


def in_doubles(function):
    return lambda x: np.vectorize(function)(x.astype(np.float64))


def power(x, y):
    # In long doubles, glibc makes (-inf) ** -(2 ** 63) infinite.
    return np.where(np.isinf(x), x.astype(np.float64) ** y.astype(np.float64), x**y)


# The reference, and the error allowed in ulps. None is above OpenCL's limit.
UNARY = {
    "exp": (np.exp, 1.5), "exp2": (np.exp2, 1.5), "exp10": (lambda x: 10**x, 1.5), "expm1": (np.expm1, 2),
    "log": (np.log, 1.5), "log2": (np.log2, 2), "log10": (np.log10, 1), "log1p": (np.log1p, 1.5),
    "sin": (np.sin, 2), "cos": (np.cos, 2), "tan": (np.tan, 4),
    "asin": (np.arcsin, 4), "acos": (np.arccos, 3), "atan": (np.arctan, 3),
    "sinh": (np.sinh, 2), "cosh": (np.cosh, 2), "tanh": (np.tanh, 3),
    "asinh": (np.arcsinh, 3), "acosh": (np.arccosh, 3), "atanh": (np.arctanh, 3),
    "erf": (in_doubles(math.erf), 3), "erfc": (in_doubles(math.erfc), 8),
    "sqrt": (np.sqrt, 0.501), "rsqrt": (lambda x: 1 / np.sqrt(x), 2), "cbrt": (np.cbrt, 2),
    "floor": (np.floor, 0), "ceil": (np.ceil, 0), "rint": (np.rint, 0), "trunc": (np.trunc, 0),
    "round": (lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x), 0),
}  # fmt: skip
BINARY = {"pow": (power, 1.5), "fmod": (np.fmod, 0), "atan2": (np.arctan2, 3), "hypot": (np.hypot, 2)}
CALLS = [f"{name}(a)" for name in UNARY] + [f"{name}(a, b)" for name in BINARY] + ["fma(a, b, c)"]
FORMS = {(call.split("(")[0], t): (call, t, *[t] * (call.count(",") + 1)) for call in CALLS for t in REALS}


def results(instructions, widths, name, real, *arrays):
    return library.results(instructions, tuple(FORMS.values()), widths, FORMS[name, real], *arrays)


def ulps(actual, exact):
    """The largest error. Zeros, infinities and NaN must be just where they belong."""
    rounded = exact.astype(actual.dtype)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(actual[is_special], rounded[is_special])
    actual, exact = actual[~is_special], exact[~is_special]
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(exact))
    info = np.finfo(actual.dtype)
    last_bit = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
    return np.ldexp(np.abs(actual - exact), -last_bit).max()


def pairs(name, real):
    grid = [each.ravel() for each in np.meshgrid(special_values(real), special_values(real))]
    x, y = sweep(real, COUNT, 1), sweep(real, COUNT, 2)
    if name == "pow":  # results of every size
        reach = np.random.default_rng(0).uniform(-1.1, 1.1, len(x)) * np.log(np.finfo(x.dtype).max)
        further = np.abs(x), (reach / np.log(np.abs(x))).astype(x.dtype)
    else:  # whole vectors of short quotients
        further = y * np.random.default_rng(0).integers(-9, 9, len(x)).astype(x.dtype) / 4, y
    return map(np.concatenate, zip(grid, (x, y), further, strict=True))


def test_every_function_of_the_ir_is_among_them():
    assert FLOAT_FUNCTIONS - {"round_half", "round_bfloat"} <= {*UNARY, *BINARY}


@pytest.mark.parametrize("widths", WIDTHS, ids=str)
@pytest.mark.parametrize("instructions", BUILT)
def test_nothing_is_imported(instructions, widths):
    _, offsets = library.build(instructions, tuple(FORMS.values()), widths)
    assert len(offsets) == len(FORMS) * len(widths)


@pytest.mark.parametrize("name", [*UNARY, *BINARY, "fma"])
def test_a_function_brings_what_it_calls(name):
    code, _ = library.build("sse2", (FORMS[name, "float"],), (1,))
    assert code


@pytest.mark.parametrize("widths", WIDTHS, ids=str)
@pytest.mark.parametrize("instructions", RUNNABLE)
@pytest.mark.parametrize("real", REALS)
class TestValues:
    @pytest.mark.parametrize("name", [*UNARY, *BINARY])
    def test_accuracy(self, name, real, instructions, widths):
        reference, allowed = (UNARY | BINARY)[name]
        arrays = [sweep(real, COUNT)] if name in UNARY else list(pairs(name, real))
        exact = reference(*(x.astype(np.float64 if real == "float" else np.longdouble) for x in arrays))
        for actual in results(instructions, widths, name, real, *arrays):
            assert ulps(actual, exact) <= allowed

    @pytest.mark.parametrize("name", ["sin", "cos", "tan"])
    def test_angles_next_to_quarter_turns(self, name, real, instructions, widths):
        nearest = [16367173 * 2.0**72] if real == "float" else [6381956970095103 * 2.0**797]
        quarter = np.arctan(np.longdouble(1)) * 2
        x = np.append(np.arange(1, 1 << 20, 7) * quarter, nearest).astype(TYPES[real])
        exact = UNARY[name][0](x.astype(np.longdouble))
        for actual in results(instructions, widths, name, real, x):
            assert ulps(actual, exact) <= UNARY[name][1]

    def test_whole_powers_are_exact(self, real, instructions, widths):
        limit = 2 ** (np.finfo(TYPES[real]).nmant + 1)
        cases = [(x, y, x**y) for x in range(-300, 3000) for y in range(54) if abs(x**y) <= limit]
        x, y, expected = np.array(cases).T
        for actual in results(instructions, widths, "pow", real, x, y):
            np.testing.assert_array_equal(actual, expected)

    def test_fma_rounds_once(self, real, instructions, widths):
        dtype, rng = TYPES[real], np.random.default_rng(0)
        a, b, c = (np.append(sweep(real, 300, n), rng.choice(special_values(real), 3000)) for n in range(3))
        c[::3] = -(a * b)[::3]
        expected = np.array([fused(*each) for each in zip(a, b, c, strict=True)], dtype)
        for actual in results(instructions, widths, "fma", real, a, b, c):
            assert_same(actual, expected)


def fused(a, b, c):
    if not (np.isfinite(a) and np.isfinite(b) and a and b):
        return a * b + c
    if not np.isfinite(c):
        return c
    exact, info = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)), np.finfo(a.dtype)
    leading = exact.numerator.bit_length() - exact.denominator.bit_length()
    unit = Fraction(2) ** (max(leading, info.minexp) - info.nmant)
    size = round(abs(exact) / unit) * unit
    return (float(size) if size <= float(info.max) else math.inf) * (-1 if exact < 0 else 1)
