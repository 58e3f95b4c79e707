"""Index arithmetic, simplified however it likes, must agree with plain integers."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cldnnc.ir.index import Clamped, Index, Quotient, Var, axes, flatten, unflatten, variable
from tests.support.indices import values_of

seeded = settings(derandomize=True, deadline=None, max_examples=400, database=None)
shapes = st.lists(st.sampled_from([1, 2, 3, 4, 6, 8, 16]), min_size=1, max_size=4).map(tuple)
divisors = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 64])
formulas = st.recursive(
    st.tuples(st.just("axis"), st.integers(0, 3)),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from("+-"), inner, inner),
        st.tuples(
            st.sampled_from(["*", "shift"]), inner, st.sampled_from([-8, -3, -1, 0, 1, 2, 3, 4, 8, 16])
        ),
        st.tuples(st.sampled_from(["//", "%", "clamp"]), inner, divisors),
        st.tuples(st.just("digits"), inner, divisors, divisors),
    ),
    max_leaves=6,
)


def compute(formula, point):
    """The formula on indices or on arrays."""
    kind, first, *rest = formula
    if kind == "axis":
        return point[first % len(point)]
    value = compute(first, point)
    if kind in "+-":
        return value + compute(rest[0], point) * (1 if kind == "+" else -1)
    number = rest[0]
    if kind == "clamp":
        return value.clamp(number) if isinstance(value, Index) else np.clip(value, 0, number - 1)
    if kind == "digits":
        return value // number % rest[1] * number + value % number
    if kind in ("*", "shift"):
        return value * number if kind == "*" else value + number
    return value // number if kind == "//" else value % number


def dividends(index):
    for atom in index.terms:
        if not isinstance(atom, Var):
            yield from [] if isinstance(atom, Clamped) else [atom.of]
            yield from dividends(atom.of)


@seeded
@given(shapes, formulas)
def test_values_and_bounds(shape, formula):
    index, expected = compute(formula, axes(shape)), compute(formula, np.indices(shape))
    np.testing.assert_array_equal(values_of(index, shape), expected)
    assert index.low <= expected.min() <= expected.max() <= index.high
    assert all(dividend.low >= 0 for dividend in dividends(index)), "C would round the other way"


@seeded
@given(shapes, shapes, formulas, st.lists(formulas, min_size=4, max_size=4))
def test_substitution_is_composition(outer_shape, shape, outer, inner):
    def through(point):
        return [compute(formula, point) % extent for formula, extent in zip(inner, outer_shape, strict=False)]

    bound = {axis.atom: index for axis, index in zip(axes(outer_shape), through(axes(shape)), strict=True)}
    index = compute(outer, axes(outer_shape)).substitute(bound.get)
    np.testing.assert_array_equal(values_of(index, shape), compute(outer, through(np.indices(shape))))
    assert all(dividend.low >= 0 for dividend in dividends(index))


@seeded
@given(shapes)
def test_flattening_undoes_unflattening_with_no_division_left(shape):
    position = variable("position", math.prod(shape))
    assert flatten(unflatten(position, shape), shape) == position
    assert unflatten(flatten(axes(shape), shape), shape) == axes(shape)


def test_lanes_leave_a_division_that_they_cannot_carry_into():
    block, lane = variable("block", 100), variable("lane", 8)
    assert (block * 8 + lane) // 64 == block // 8
    assert isinstance((block // 8).atom, Quotient)
    assert (block * 8 + lane) % 64 == block % 8 * 8 + lane
