"""Random logic in which comparisons of single values meet those of vectors, which optimisers find hard."""

import random

import numpy as np
import pytest

from cldnnc import reference
from cldnnc.frontends.lowering import reductions
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from tests.support.graphs import run
from tests.support.layers import Net

NUMBERS = (*[DType.f32] * 5, DType.f64, DType.i32, DType.i32, DType.i64, DType.u8, DType.i16)
LOGIC = ("and", "and", "and", "or", "or", "xor", "min", "max")
HARD_SEEDS = (10, 15, 39)  # LLVM 14 and 15 with AVX-512 fail these without `OPAQUE`


def condition(rng, draw, depth):
    chance = rng.random()
    if depth <= 0 or chance < 0.25:
        dtype = rng.choice(NUMBERS)
        other = draw(dtype, depth - 2) if rng.random() < 0.5 else fn.constant(rng.randrange(3), dtype)
        return fn.apply(rng.choice(("lt", "le", "eq", "ne")), *rng.sample([draw(dtype, depth - 2), other], 2))
    if chance < 0.85:
        return fn.apply(rng.choice(LOGIC), *(draw(DType.bool, depth - 1) for _ in range(2)))
    if chance < 0.9:
        return fn.apply("not", draw(DType.bool, depth - 1))
    if chance < 0.95:
        return fn.where(*(draw(DType.bool, depth - 1) for _ in range(3)))
    return fn.cast(draw(rng.choice(NUMBERS), depth - 1), DType.bool)


def number(rng, draw, depth, dtype):
    chance = rng.random()
    if chance < 0.4:
        otherwise = draw(dtype, depth - 2) if rng.random() < 0.5 else fn.constant(0, dtype)
        return fn.where(draw(DType.bool, depth - 1), draw(dtype, depth - 2), otherwise)
    if chance < 0.65:
        return fn.cast(draw(DType.bool, depth - 1), dtype)
    names = ("add", "mul", "mul", "min", "max", *(("and", "or") if dtype.is_integer else ()))
    return fn.apply(rng.choice(names), draw(dtype, depth - 1), draw(dtype, depth - 1))


def expression(rng, dtype, depth, per_row, per_element):
    """Whole branches are the same along a row, and so are computed once for all lanes."""
    leaves = per_row if rng.random() < 0.3 else per_element

    def draw(dtype, depth):
        return expression(rng, dtype, depth, per_row, leaves)

    if dtype is DType.bool:
        return condition(rng, draw, depth)
    return number(rng, draw, depth, dtype) if depth > 0 else fn.cast(rng.choice(leaves), dtype)


def random_output(rng, net, name, rows):
    width, dtype = rng.choice((2, 4, 8, 16, 32)), rng.choice((DType.bool, DType.f32, DType.f32, DType.i32))

    def source(*shape):
        stored = rng.choice((*[DType.f32] * 5, DType.f16, DType.i32, DType.bool))
        return net.image(*shape, name=f"{name}_{rng.getrandbits(32)}", dtype=stored)

    def element(point):
        row, column = point
        per_row = [source(rows)[row] for _ in range(3)]
        per_element = [source(rows, width)[row, column] for _ in range(3)]
        per_element += [source(width, rows)[column, row], fn.position(column % 3)]
        return expression(rng, dtype, rng.choice((2, 3, 3, 4)), per_row, per_element)

    result = net.compute((rows, width), dtype, element)
    if dtype is not DType.bool and rng.random() < 0.25:
        return reductions.reduce(net, result, rng.choice(("sum", "max")), [rng.randrange(2)], False)
    return result


@pytest.mark.parametrize(
    "seed", [n if n in HARD_SEEDS else pytest.param(n, marks=pytest.mark.slow) for n in range(40)]
)
def test_scalar_and_vector_conditions_mix(seed, target):
    rng, net = random.Random(seed), Net(seed)
    graph = net.finish({f"y{n}": random_output(rng, net, f"x{n}", 200 + n) for n in range(24)})
    # Small whole numbers keep every result exact.
    inputs = {name: net.rng.integers(0, 4, x.shape).astype(x.dtype.numpy) for name, x in graph.inputs.items()}
    actual = run(graph, target, inputs)
    for name, expected in reference.run(graph, inputs).items():
        np.testing.assert_array_equal(actual[name], expected, name)
