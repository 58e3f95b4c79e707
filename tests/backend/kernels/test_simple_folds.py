"""Reductions, row operations and windows on a device, against formulas in f64."""

from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from cldnnc.backend.kernels.space import memory_order
from cldnnc.backend.layouts.storage import Storage
from cldnnc.frontends.lowering import reductions, views, windows
from cldnnc.ir import functions as fn
from cldnnc.ir import index
from cldnnc.ir.dtypes import DType
from cldnnc.ir.layout import FORMATS
from cldnnrt import container
from tests.support.graphs import check, compiled, contents_of, plan_of, random_inputs, run
from tests.support.layers import Net

FORMULAS = {
    "sum": np.sum,
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "prod": np.prod,
    "sum_square": lambda x, **how: np.sum(x * x, **how),
    "l1": lambda x, **how: np.sum(abs(x), **how),
    "l2": lambda x, **how: np.sum(x * x, **how) ** 0.5,
    "log_sum": lambda x, **how: np.log(np.sum(x, **how)),
    "log_sum_exp": np.logaddexp.reduce,
    "logical_and": np.all,
    "logical_or": np.any,
}
SETTINGS = [
    ((2, 19, 5, 7), (1,)),
    ((3, 4, 9, 11), (2, 3)),
    ((2, 3, 4, 5, 8), (0, 2, 3)),
    ((2, 3, 2, 3, 4, 5), (1, 3, 5)),
    ((2, 3, 2, 3, 4), (0, 1, 2, 3, 4)),
]


def reduce_modes(target, setting_of):
    net, inputs, outputs, expected = Net(), {}, {}, {}
    for number, mode in enumerate(get_args(reductions.ReduceMode)):
        shape, axes = setting_of(number)
        x = net.rng.uniform(-0.5, 2.0, shape)
        if mode == "log_sum_exp":
            x = x * 1000
        elif mode.startswith("logical"):
            x = x * ((net.rng.random(shape) < 0.02) ^ (mode == "logical_and"))
        inputs[mode], keep = x.astype(np.float32), number % 2 == 0
        outputs[mode] = reductions.reduce(net, net.image(*shape, name=mode), mode, axes, keep)
        expected[mode] = FORMULAS[mode](inputs[mode].astype(np.float64), axis=axes, keepdims=keep)
    for mode, actual in run(net.finish(outputs), target, inputs).items():
        np.testing.assert_allclose(actual * 1.0, expected[mode] * 1.0, 1e-5, 1e-37, err_msg=mode)
        assert actual.shape == expected[mode].shape


def test_every_mode(target):
    reduce_modes(target, lambda number: SETTINGS[(number + (target == "generic")) % len(SETTINGS)])


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_every_mode_on_every_set_of_axes(setting, target):
    reduce_modes(target, lambda _: setting)


@pytest.mark.parametrize(("shape", "axis"), [((1, (1 << 24) + 5), 1), ((1 << 20, 3), 0)])
def test_long_sums_are_parallel_and_precise(shape, axis, target):
    net = Net()
    graph = net.done(reductions.reduce(net, net.image(*shape), "mean", [axis], False))
    bundle = compiled(graph, target)
    assert container.Container(bundle).contents.plans[0].launches[0].parameters["chunks"] >= 16
    np.testing.assert_allclose(
        run(graph, target, {"x": np.full(shape, 0.1, np.float32)})["y0"], 0.1, rtol=3e-6
    )


def test_f16_is_summed_in_f32_and_nan_wins(target):
    net = Net()
    x = net.image(2, 5003, dtype=DType.f16)
    graph = net.done(*(reductions.reduce(net, x, mode, [1], False) for mode in ("mean", "max")))
    values = np.full(x.shape, 60_000, np.float16)
    values[1, 77] = np.nan
    for result in run(graph, target, {"x": values}).values():
        np.testing.assert_array_equal(result, [60_000, np.nan])


@pytest.mark.parametrize(
    ("shape", "axes"), [((7, 1000), (1,)), ((3, 197), (1,)), ((2, 21, 6, 8), (1,)), ((2, 30_001), (1,))]
)
def test_softmax_of_large_values(shape, axes, target):
    net = Net()
    graph = net.done(reductions.softmax(net, net.add(net.image(*shape), net.image(*shape, name="z")), axes))
    inputs = {name: np.rint(values * 8) + 500 for name, values in random_inputs(graph).items()}
    raised = np.exp((inputs["x"] + inputs["z"]).astype(np.float64) - 1000)
    expected = raised / raised.sum(axes, keepdims=True)
    np.testing.assert_allclose(run(graph, target, inputs)["y0"], expected, rtol=1e-5, atol=1e-30)


def test_rows_of_f16_that_are_not_aligned(target):
    net = Net()
    check(net.done(reductions.softmax(net, net.image(672, 17, dtype=DType.f16), [1])), target)


def lrn_by_formula(x, axes, size):
    widths = [((size - 1) // 2, size // 2) if axis in axes else (0, 0) for axis in range(x.ndim)]
    squares = np.pad(x.astype(np.float64) ** 2, widths)
    views_of_squares = np.lib.stride_tricks.sliding_window_view(squares, (size,) * len(axes), axes)
    return x * (2 + 1e-2 * views_of_squares.mean(tuple(range(-len(axes), 0)))) ** -0.75


@pytest.mark.parametrize(
    ("features", "axes", "size"), [(32, (1,), 5), (19, (1,), 4), (24, (1,), 21), (20, (2, 3), 3)]
)
def test_lrn_in_f16_on_blocked_features(features, axes, size, target):
    """The squares exceed f16, and the poisoned arena puts NaN into the unused lanes."""
    net = Net()
    x = net.image(2, features, 5, 6, dtype=DType.f16)
    y = net.relu(windows.local_response_norm(net, x, axes, size, 2.0, 1e-2, 0.75))
    for tensor in (x, y):
        net.declare_format(tensor, FORMATS["b_fs_yx_fsv16"])
    graph, values = net.done(y), (net.rng.standard_normal(x.shape) * 3000).astype(np.float16)
    expected = np.maximum(lrn_by_formula(values, axes, size), 0)
    np.testing.assert_allclose(run(graph, target, {"x": values})["y0"], expected, rtol=1e-3, atol=1e-6)
    plan = plan_of(graph, target)
    assert [group.result.format for group in plan.groups] == ["b_fs_yx_fsv16", "b_fs_yx_fsv16", "bfyx"]


def test_windows_along_the_lanes_of_a_vector(target):
    net = Net()
    x = net.image(2, 16, 9, 64)
    pools = [net.pool(x, "max", 3, 2, 1), net.pool(x, "average", 3, 1, 1), net.pool(x, "max", 2, 2)]
    edged = views.pad(net, views.narrow(net, x, 3, range(64)[::-1]), (0, 0, 0, 21), (0, 0, 0, 27), "edge")
    across = windows.local_response_norm(net, x, [1], 5, 2.0, 1e-2, 0.75)
    check(net.done(*pools, edged, views.pad(net, x, (0, 0, 0, 21), (0, 0, 0, 27), "edge"), across), target)


@pytest.mark.parametrize("name", ["generic", "cpu-avx2", "nvidia-sm90"])
def test_tensors_past_31_bits_are_indexed_in_64(name):
    net = Net()
    x = net.image(3, 30_000, 24_000, dtype=DType.u8)
    for result in (net.add(x, x), reductions.reduce(net, x, "max", [0, 1, 2], False), net.pool(x, "max", 2)):
        (program, *_) = contents_of(net.done(result), name).programs
        reads = [line for line in program.source.splitlines() if "t0 + (" in line]
        assert "(long)" in reads[0]


@pytest.mark.slow
def test_the_far_end_of_a_tensor_past_31_bits(target):
    net = Net()
    column = net.image(3, 30_000, 1, dtype=DType.u8)
    huge = net.add(column, net.image(24_000, name="row", dtype=DType.u8))
    corner = views.strided_slice(net, huge, [range(2, 3), range(29_990, 30_000), range(23_984, 24_000)])
    graph = net.done(corner, reductions.reduce(net, huge, "max", [2], False))
    inputs = random_inputs(graph)
    results = run(graph, target, inputs, optimize=False)
    np.testing.assert_array_equal(results["y0"], inputs["x"][2:, -10:] + inputs["row"][-16:])
    np.testing.assert_array_equal(results["y1"], inputs["x"][..., 0] + inputs["row"].max())


@pytest.mark.parametrize("channels", [8, 12])
def test_a_group_norm_reads_neighbouring_channels_as_vectors(channels, target):
    """Its statistics run over one axis that merges channels and pixels, which lie the other way round."""
    net = Net()
    x = net.conv(net.image(1, 8, 10, 9), 2 * channels)
    graph = net.done(*reductions.moments(net, views.reshape(net, x, (1, 2, channels * 90)), [2]))
    check(graph, target)
    context = SimpleNamespace(storage=Storage())
    context.storage.layouts[x] = FORMATS["byxf"]
    group, merged = index.axes((2, channels * 90))
    runs = memory_order(context, x[index.unflatten(group * channels * 90 + merged, x.shape)], [merged])
    assert [(run.stride, run.extent) for run in runs] == [(2 * channels, 90), (1, channels)]


@pytest.mark.parametrize("kind", ["min", "max"])
@pytest.mark.parametrize("dtype", [DType.i32, DType.i8])
def test_extremes_of_negated_integers(kind, dtype, target):
    """NVIDIA's assembler loses a negation in a chain of these."""
    net = Net()
    x = net.image(64, 12, dtype=dtype)
    graph = net.done(net.fold(kind, (64,), (12,), lambda row, step: -x[(*row, *step)]))
    check(graph, target, {"x": net.rng.integers(-100, 100, x.shape).astype(dtype.numpy)})


def test_all_of_converted_values(target):
    net = Net()
    x = net.image(128, 384)
    graph = net.done(
        net.fold(
            "min", (128,), (384,), lambda row, step: fn.cast(fn.cast(x[(*row, *step)], DType.i8), DType.bool)
        )
    )
    values = np.full(x.shape, 2, np.float32)
    values[np.arange(0, 128, 2), net.rng.integers(0, 384, 64)] = 0.5
    check(graph, target, {"x": values})
