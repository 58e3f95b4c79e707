"""Arithmetic on sizes, against the same arithmetic on every value of the symbols."""

import operator
import random

import numpy as np
import pytest

from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor, position
from cldnnc.ir.extents import definition, reshaped
from cldnnc.ir.index import axes
from cldnnc.reference.expressions import Grid, actual

GIVEN = Tensor("extents", (3,), DType.i32)
SYMBOLS = [
    sz.Symbol(name, low, high, high, GIVEN, slot, is_given=True)
    for slot, (name, low, high) in enumerate([("a", 0, 9), ("b", 1, 13), ("c", -4, 5)])
]
A, B, C = map(sz.of_symbol, SYMBOLS)
VALUES = sz.every_value(SYMBOLS)
OPERATIONS = [
    *((function, function) for function in (operator.add, operator.sub, operator.mul)),
    (sz.minimum, np.minimum),
    (sz.maximum, np.maximum),
]
DIVISIONS = [
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (sz.ceiling, lambda a, b: -(-a // b)),
]


def arbitrary(rng, depth):
    """A size, and its values as numpy works them out."""
    if not depth:
        symbol, number = rng.choice([*SYMBOLS, None]), rng.randint(-6, 9)
        return (sz.of_symbol(symbol), VALUES[symbol]) if symbol else (number, np.array(number))
    (a, left), (b, right) = arbitrary(rng, depth - 1), arbitrary(rng, rng.randrange(depth))
    if rng.random() < 0.3:
        b = right = rng.randint(1, 6)
    ours, numpys = rng.choice(OPERATIONS + DIVISIONS * bool(np.min(right) > 0))
    return ours(a, b), np.asarray(numpys(left, right))


@pytest.mark.parametrize("seed", range(8))
def test_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(60):
        size, expected = arbitrary(rng, 3)
        assert (sz.value_of(size, VALUES.__getitem__) == expected).all(), size
        assert sz.lowest(size) <= expected.min() and expected.max() <= sz.highest(size), size


def test_kernels_work_out_the_same_values():
    rng = random.Random(0)
    for _ in range(150):
        size, _ = arbitrary(rng, 3)
        given = {GIVEN: np.array([rng.randint(x.low, x.high) for x in SYMBOLS], np.int32)}
        assert Grid((), given).evaluate(definition(size)) == actual([size], given)[0], size


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((B + 1) // 2, (B + 2 - 3) // 2 + 1),  # a window of 3 with a stride of 2, and SAME padding
        (B // 2 // 3, B // 6),
        (A * B * 12 // (A * 4), B * 3),
        (A * B * C // (A * B * 3), C // 3),
        (B % 4 + B // 4 * 4, B),
        (sz.minimum(sz.minimum(A, B), B), sz.minimum(B, A)),
        (sz.minimum(B, 13), B),
        (B // 14, 0),
    ],
)
def test_equal_sizes_have_one_form(one, other):
    assert one == other


def test_bounds_are_exact_where_a_symbol_works_both_ways():
    rest = B - B // 4 * 4
    assert (sz.lowest(rest), sz.highest(rest)) == (0, 3)


def test_a_size_is_no_truth_value():
    with pytest.raises(TypeError, match="only at run time"):
        bool(A)


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        ((A, B, 6), (A * B, 2, 3)),
        ((A, B, 6), (A, 6 * B)),
        ((A, B), (B, A)),
        ((2, B, 3), (3, 1, B, 2)),
        ((A * B,), (A, 1, B)),
    ],
)
@pytest.mark.parametrize("given", [(9, 13), (1, 1), (4, 7)])
def test_reshapes_keep_the_row_major_order(source, sizes, given):
    values = {GIVEN: np.array([*given, 0], np.int32)}
    point, shape = axes(sz.largest(sizes)), actual(sizes, values)
    places = [Grid(point, values, (), shape).full(position(at)) for at in reshaped(point, sizes, source)]
    order = np.ravel_multi_index(places, actual(source, values))
    np.testing.assert_array_equal(order.ravel(), np.arange(order.size))


@pytest.mark.parametrize(
    ("source", "sizes"), [((A, B, 6), (A, B, 2, 3)), ((A, B), (A, 1, B, 1)), ((A, 4, B), (4 * A, B))]
)
def test_regrouping_fixed_axes_reads_no_size(source, sizes):
    places = reshaped(axes(sz.largest(sizes)), sizes, source)
    assert "clamp" not in repr(places)
