"""The native library's conversions, against numpy and exact arithmetic."""

import math

import numpy as np
import pytest

from tests.support.library import BUILT, RUNNABLE, TYPES, WIDTHS, assert_same, build, results, sweep

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("widths", WIDTHS, ids=str),
]
REALS = ("float", "double")
MODES = {"": math.trunc, "_rtz": math.trunc, "_rte": round, "_rtp": math.ceil, "_rtn": math.floor}
SATURATING = tuple(
    (f"convert_{result}@_sat{mode}(a)", result, source)
    for result in TYPES
    for source in TYPES
    for mode in (MODES if source in REALS and result in ("uchar", "long") else [""])
    if result not in REALS
)
DIRECTED = tuple(
    (f"convert_{result}@{mode}(a)", result, source)
    for result in REALS
    for source in ("int", "long", "ulong", "double")
    for mode in MODES
)
WIDEN = ("r = vload_half@(0, (half *)&a);", "float", "ushort")
NARROW = tuple(
    (f"vstore{a}_half@{mode}(a, 0, (half *)&r);", "ushort", source)
    for source in REALS
    for a, mode in [("a", "_rte"), *(("", mode) for mode in MODES)]
)
FORMS = (*SATURATING, *DIRECTED, WIDEN, *NARROW)


def mode_of(form):
    return next((mode for mode in MODES if mode and mode in form[0]), "")


def rounded(values, dtype, mode):
    nearest, exact = values.astype(dtype), values.astype(np.longdouble)
    down = np.where(nearest > exact, np.nextafter(nearest, dtype(-np.inf)), nearest)
    up = np.where(nearest < exact, np.nextafter(nearest, dtype(np.inf)), nearest)
    return {"_rtn": down, "_rtp": up, "_rtz": np.where(exact < 0, up, down)}.get(mode, nearest)


@pytest.mark.parametrize("instructions", BUILT)
def test_nothing_is_imported(instructions, widths):
    _, offsets = build(instructions, FORMS, widths)
    assert len(offsets) == len(FORMS) * len(widths)


@pytest.mark.parametrize("instructions", RUNNABLE)
def test_saturation(instructions, widths):
    for form in SATURATING:
        values, limits, to_whole = sweep(form[2], 100), np.iinfo(TYPES[form[1]]), MODES[mode_of(form)]
        expected = [0 if x != x else to_whole(min(max(x, limits.min), limits.max)) for x in values.tolist()]
        for actual in results(instructions, FORMS, widths, form, values):
            assert actual.tolist() == expected, form


@pytest.mark.parametrize("instructions", RUNNABLE)
def test_rounding_to_reals(instructions, widths):
    for form in DIRECTED:
        values = sweep(form[2], 1000)
        for actual in results(instructions, FORMS, widths, form, values):
            assert_same(actual, rounded(values, TYPES[form[1]], mode_of(form)))


@pytest.mark.parametrize("instructions", RUNNABLE)
def test_every_half_is_loaded(instructions, widths):
    bits = np.arange(1 << 16, dtype=np.uint16)
    for actual in results(instructions, FORMS, widths, WIDEN, bits):
        assert_same(actual, bits.view(np.float16).astype(np.float32))


@pytest.mark.parametrize("instructions", RUNNABLE)
@pytest.mark.parametrize("form", NARROW, ids=lambda form: f"{form[0].split('(')[0]}-{form[2]}")
def test_halves_are_stored_right_around_every_tie(instructions, widths, form):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(TYPES[form[2]])
    ties = (halves[1:] + halves[:-1]) / 2
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.concatenate([sizes, -sizes, sweep(form[2], 1000)])
    for actual in results(instructions, FORMS, widths, form, values):
        assert_same(actual.view(np.float16), rounded(values, np.float16, mode_of(form)))
