"""The searches, the heap and the radix sort of a CPU."""

import numpy as np
import pytest

from cldnnc.frontends.lowering import reductions
from cldnnc.ir.dtypes import DType
from tests.support.gpu import runnable
from tests.support.graphs import check
from tests.support.layers import Net


@pytest.mark.parametrize(
    ("name", "dtype", "descending"),
    [
        ("cpu-avx2", DType.f32, True),
        ("cpu-avx512", DType.f16, False),
        ("cpu-neon", DType.i64, True),
        ("cpu-avx2", DType.f64, False),
        ("cpu-avx2", DType.u8, True),
        ("cpu-avx2", DType.i32, False),
    ],
)
def test_ties_and_extreme_keys(name, dtype, descending):
    net = Net()
    if dtype.is_float:
        extremes = np.array([-np.inf, np.nan, np.inf, -np.nan, 0.0, -0.0], dtype.numpy)
    else:
        extremes = np.array([dtype.lowest, dtype.highest, 0], dtype.numpy)
    inputs, outputs = {}, []
    for length, counts in [(5, [2]), (203, [7, 60]), (2501, [9, 2501])]:
        keys = (net.rng.standard_normal((5, length)) * 40).astype(np.int64).astype(dtype.numpy)
        keys[1], keys[2], keys[3] = net.rng.choice(extremes, length), extremes[0], extremes[1]
        keys[4].sort()
        inputs[f"x{length}"] = keys
        x = net.image(5, length, name=f"x{length}", dtype=dtype)
        outputs += [reductions.top_positions(net, x, 1, count, descending) for count in counts]
    plan = check(net.done(*outputs), runnable(name), inputs)
    assert {launch.template for launch in plan.launches} == {"cpu_sort"}
