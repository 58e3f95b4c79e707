"""The rest of the native library, which users' kernels call, against numpy and exact arithmetic."""

import numpy as np
import pytest

from tests.support.library import BUILT, RUNNABLE, TYPES, assert_same, build, results, sweep

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
WIDTHS = (1, 3)

# Of Python's integers and the type's limits. The result is wrapped to the type.
INTEGER = {
    "min(a, b)": lambda a, b, c, t: min(a, b),
    "max(a, (SCALAR)3)": lambda a, b, c, t: max(a, 3),
    "clamp(a, min(b, c), max(b, c))": lambda a, b, c, t: sorted((a, b, c))[1],
    "AS(abs(a))": lambda a, b, c, t: abs(a),
    "AS(abs_diff(a, b))": lambda a, b, c, t: abs(a - b),
    "hadd(a, b)": lambda a, b, c, t: a + b >> 1,
    "rhadd(a, b)": lambda a, b, c, t: a + b + 1 >> 1,
    "add_sat(a, b)": lambda a, b, c, t: min(max(a + b, t.min), t.max),
    "sub_sat(a, b)": lambda a, b, c, t: min(max(a - b, t.min), t.max),
    "mul_hi(a, b)": lambda a, b, c, t: a * b >> t.bits,
    "mad_hi(a, b, c)": lambda a, b, c, t: (a * b >> t.bits) + c,
    "rotate(a, b)": lambda a, b, c, t: a << b % t.bits | a % 2**t.bits >> t.bits - b % t.bits,
    "clz(a)": lambda a, b, c, t: t.bits - (a % 2**t.bits).bit_length(),
    "popcount(a)": lambda a, b, c, t: (a % 2**t.bits).bit_count(),
    "bitselect(a, b, c)": lambda a, b, c, t: a & ~c | b & c,
}
EXACT = {
    "fmin(a, b) + 0": lambda a, b, c: np.fmin(a, b) + 0,
    "fmax(a, (SCALAR)1)": lambda a, b, c: np.fmax(a, 1),
    "clamp(a, (SCALAR)1, (SCALAR)2)": lambda a, b, c: np.fmin(np.fmax(a, 1), 2),
    "copysign(fabs(a), b)": lambda a, b, c: np.copysign(a, b),
    "fdim(a, b)": lambda a, b, c: np.where(a <= b, 0, a - b),
    "step(a, b)": lambda a, b, c: np.where(b < a, 0.0, 1.0),
    "sign(a)": lambda a, b, c: np.where(a == 0, a, np.nan_to_num(np.sign(a))),
    "select(a, b, MASK(isnan(c)))": lambda a, b, c: np.where(np.isnan(c), b, a),
    "isinf(c) ? a : isnormal(c) ? b : c": lambda a, b, c: np.where(
        np.isinf(c), a, np.where(np.abs(c) >= np.finfo(c.dtype).tiny, b, c)
    ),
    "signbit(c) && isfinite(c) ? a : b": lambda a, b, c: np.where(np.signbit(c) & np.isfinite(c), a, b),
    "isless(a, b) || isunordered(a, b) ? a : b": lambda a, b, c: np.where(a >= b, b, a),
    "ldexp(a, convert_int@_sat(b))": lambda a, b, c: np.ldexp(
        a, np.nan_to_num(b).clip(-9999, 9999).astype(int)
    ),
    "int@ e; r = frexp(a, &e);": lambda a, b, c: np.frexp(a)[0],
    "int@ e; frexp(a, &e); r = convert_SCALAR@(e);": lambda a, b, c: (
        np.frexp(a)[1] * np.isfinite(a) * 1.0 + 0
    ),
    "r = modf(a, &b);": lambda a, b, c: np.modf(a)[0],
    "fract(a, &r);": lambda a, b, c: np.floor(a),
}
# For arguments between 0.5 and 2.
CLOSE = {
    "mad(a, b, c)": lambda a, b, c: a * b + c,
    "mix(a, b, 0.25f)": lambda a, b, c: a + (b - a) / 4,
    "smoothstep(0.0f, 2.0f, a)": lambda a, b, c: (a / 2) ** 2 * (3 - a),
    "degrees(a) + 99 * radians(b)": lambda a, b, c: np.degrees(a) + 99 * np.radians(b),
    "pown(-a, 3) * powr(b, c)": lambda a, b, c: -(a**3) * b**c,
    "r = fract(-a, &b);": lambda a, b, c: -a % 1,
    "r = sincos(a, &b); r += 2 + b;": lambda a, b, c: np.sin(a) + 2 + np.cos(a),
    "native_divide(a, half_recip(b))": lambda a, b, c: a * b,
    "native_exp(a) + half_log2(b) + native_rsqrt(c)": lambda a, b, c: np.exp(a) + np.log2(b) + c**-0.5,
    "native_powr(a, b) + half_sin(c)": lambda a, b, c: a**b + np.sin(c),
}
# Of whole vectors, as rows.
ACROSS = {
    "dot(a, b)": lambda a, b: (a * b).sum(1, keepdims=True),
    "cross(a, b)": np.cross,
    "length(a * 1e30f) / 1e30f": lambda a, b: np.linalg.norm(a, axis=1, keepdims=True),
    "distance(a, b)": lambda a, b: np.linalg.norm(a - b, axis=1, keepdims=True),
    "normalize(a * 1e-30f)": lambda a, b: a / np.linalg.norm(a, axis=1, keepdims=True),
    "any(a > b) + all(a > b)": lambda a, b: (a > b).any(1, keepdims=True) * 1 + (a > b).all(1, keepdims=True),
    "shuffle2(a.xy, b.xy, (uint4)(3, 0, 6, 1)).xyz": lambda a, b: np.c_[b[:, 1], a[:, 0], b[:, 0]],
}
INTEGERS = ("char", "ushort", "int", "uint", "long", "ulong")


def form(text, type_name):
    text = text.replace("SCALAR", type_name).replace(
        "MASK", "convert_int@" if type_name == "float" else "convert_long@"
    )
    return (text.replace("AS(", f"as_{type_name}@("), *[type_name] * 4)


FORMS = (
    *(form(text, type_name) for text in INTEGER for type_name in INTEGERS),
    *(form(text, type_name) for text in EXACT for type_name in ("float", "double")),
    *(form(text, "float") for text in CLOSE),
)


@pytest.mark.parametrize("instructions", BUILT)
def test_nothing_is_imported(instructions):
    _, offsets = build(instructions, FORMS, WIDTHS)
    assert len(offsets) == len(FORMS) * len(WIDTHS)


@pytest.mark.parametrize("instructions", RUNNABLE)
class TestValues:
    @pytest.mark.parametrize("text", INTEGER)
    def test_integers(self, text, instructions):
        for type_name in INTEGERS:
            arrays, limits = [sweep(type_name, 200, seed) for seed in range(3)], np.iinfo(TYPES[type_name])
            rows = zip(*(array.tolist() for array in arrays), strict=True)
            expected = np.array([INTEGER[text](*row, limits) % 2**64 for row in rows], np.uint64)
            for actual in results(instructions, FORMS, WIDTHS, form(text, type_name), *arrays):
                np.testing.assert_array_equal(actual, expected.astype(actual.dtype), type_name)

    @pytest.mark.parametrize("text", EXACT)
    @pytest.mark.parametrize("real", ["float", "double"])
    def test_exact_functions(self, text, real, instructions):
        arrays = [sweep(real, 1000, seed) for seed in range(3)]
        for actual in results(instructions, FORMS, WIDTHS, form(text, real), *arrays):
            assert_same(actual, EXACT[text](*arrays))

    @pytest.mark.parametrize("text", CLOSE)
    def test_inexact_functions(self, text, instructions):
        arrays = np.random.default_rng(0).uniform(0.5, 2, (3, 300)).astype(np.float32)
        for actual in results(instructions, FORMS, WIDTHS, form(text, "float"), *arrays):
            np.testing.assert_allclose(actual, CLOSE[text](*arrays.astype(np.float64)), rtol=1e-6)

    @pytest.mark.parametrize("text", ACROSS)
    def test_whole_vectors(self, text, instructions):
        forms = tuple(form(each, "float") for each in ACROSS)
        a, b = np.random.default_rng(0).uniform(0.5, 2, (2, 100, 3)).astype(np.float32)
        (actual,) = results(instructions, forms, (3,), form(text, "float"), a.ravel(), b.ravel())
        expected = np.broadcast_to(ACROSS[text](a.astype(np.float64), b.astype(np.float64)), a.shape)
        np.testing.assert_allclose(actual, expected.ravel(), rtol=1e-6, atol=1e-6)
