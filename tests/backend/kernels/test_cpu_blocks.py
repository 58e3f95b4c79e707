"""Products with weights in blocks, against numpy on the matrices that they stand for."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import cldnnrt
from cldnnc.backend.targets import TARGETS
from cldnnc.bundle import debug
from cldnnc.frontends.lowering.linear import block_matmul
from cldnnc.ir.blocks import BlockWeights
from cldnnrt.native.processor import processor
from tests.support.blocks import seeded_blocks
from tests.support.graphs import compiled, relative_error
from tests.support.layers import Net

pytestmark = pytest.mark.usefixtures("on_a_cpu")

# Depth, columns, bits, block, whether there are zero points, and the type of the scales.
_FORMS = [(1088, 48, 4, 32, False, np.float16), (70, 775, 8, 16, True, np.float32)]
_MORE_FORMS = [
    (1100, 35, 4, 128, True, np.float32),
    (48, 3, 2, 48, False, np.float32),
    (64, 590, 8, 64, False, np.float16),
    (20, 17, 4, 8, False, np.float32),
]


def products(forms, may_round):
    net, matrices, results = Net(), [], []
    rows = net.sizing.range("rows", 0, 150, 9)
    for number, (depth, columns, *form) in enumerate(forms):
        weights, matrix = seeded_blocks(net.rng, depth, columns, *form)
        x = net.image(rows, depth, name=f"x{number}")
        results.append(net.elementwise(lambda y: y + 1.0, block_matmul(net, x, weights, columns, may_round)))
        matrices.append(matrix)
    return net.done(*results), matrices


def whole_numbers(rng, rows, depth):
    """Which rounding leaves as they are, wherever its spans start. Each row has a scale of its own."""
    values = rng.integers(-127, 128, (rows, depth))
    values[:, ::4] = rng.choice([-127, 127], values[:, ::4].shape)
    return (values * rng.uniform(0.01, 1, (rows, 1))).astype(np.float32)


def check_forms(forms, may_round, target):
    (graph, matrices), rng = products(forms, may_round), np.random.default_rng(0)
    with cldnnrt.load(compiled(graph, target)) as model:
        templates = {launch.template for launch in debug.current_plan(model).launches}
        assert ("cpu_blocks_rounded" if may_round else "cpu_blocks") in templates
        for rows in (150, 0, 1, 2, 3, 4, 7, 8, 13):
            inputs = {f"x{at}": whole_numbers(rng, rows, len(x)) for at, x in enumerate(matrices)}
            actual = debug.run_poisoned(model, inputs)
            for at, matrix in enumerate(matrices):
                expected = inputs[f"x{at}"].astype(np.float64) @ matrix + 1
                assert relative_error(actual[f"y{at}"], expected) < 2e-6, (rows, forms[at])


@pytest.mark.parametrize("may_round", [False, True])
def test_any_number_of_rows(may_round):
    check_forms(_FORMS, may_round, "auto")


@pytest.mark.slow
@pytest.mark.parametrize("may_round", [False, True])
@pytest.mark.parametrize("name", ["cpu-avx2", "cpu-avx512", "cpu-neon"])
def test_every_form_with_the_tiles_of_every_target(name, may_round):
    check_forms(_FORMS + _MORE_FORMS, may_round, TARGETS[name])


@pytest.mark.skipif(processor().architecture != "x86-64", reason="only x86-64 has an older instruction set")
def test_the_stand_ins_for_dot_instructions():
    target = TARGETS["cpu-avx2"]
    check_forms(_FORMS, True, replace(target, instruction_sets=target.instruction_sets[-1:]))


@cache
def extreme_weights():
    """Columns of the largest code and of the least, in 2, 4 and 8 bits."""
    net, results = Net(), []
    x = net.image(net.sizing.range("rows", 1, 300, 9), 64)
    for bits in (2, 4, 8):
        codes = np.zeros((64, 2, 32), np.uint8)
        codes[::2] = (1 << bits) - 1
        weights = BlockWeights.packing(f"w{bits}", codes, np.ones((64, 2), np.float32), None, bits)
        results.append(block_matmul(net, x, weights, 64, True))
    return compiled(net.done(*results), "auto")


@pytest.mark.parametrize("value", [1.0, -1.0, 1e-30, 1e30, 0.0])
def test_no_sum_saturates(value):
    with cldnnrt.load(extreme_weights()) as model:
        actual = model.run({"x": np.full((5, 64), value, np.float32)})
    for y, half in zip(actual.values(), (2, 8, 128), strict=True):
        np.testing.assert_allclose(y, np.tile([half - 1, -half], (5, 32)) * 64 * value, rtol=1e-5)


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_what_is_not_finite_stays_so_and_in_its_row(value):
    x = np.ones((6, 64), np.float32)
    x[1, 5] = x[5, 63] = value
    with cldnnrt.load(extreme_weights()) as model:
        for y in model.run({"x": x}).values():
            assert not np.isfinite(y[[1, 5]]).any()
            assert np.isfinite(y[[0, 2, 3, 4]]).all()


def test_rounding_is_to_the_nearest_step_of_each_block():
    x = np.random.default_rng(0).standard_normal((9, 2, 32)) * [[1e-3], [50]]
    steps = np.abs(x).max(-1, keepdims=True) / 127
    with cldnnrt.load(extreme_weights()) as model:
        actual = model.run({"x": x.reshape(9, 64).astype(np.float32)})["y1"]
    np.testing.assert_allclose(actual[:, 0], 7 * (np.rint(x / steps) * steps).sum((1, 2)), rtol=1e-5)


def test_neither_the_threads_nor_the_other_rows_change_the_bits():
    x, results = np.random.default_rng(0).standard_normal((299, 64), np.float32), []
    for threads in (1, 3, 50):
        with cldnnrt.load(extreme_weights(), threads=threads) as model:
            results.append(model.run({"x": x}))
            alone = model.run({"x": x[:1]})
        np.testing.assert_equal(results[-1], results[0])
        np.testing.assert_equal(alone, {name: y[:1] for name, y in results[0].items()})
