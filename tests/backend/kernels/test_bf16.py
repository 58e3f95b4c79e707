"""bf16 in the kernels of every kind of target: its rounding, its range, and the tuned templates."""

import numpy as np
import pytest

from cldnnc.frontends.lowering import linear, reductions, views
from cldnnc.ir.dtypes import DType
from tests.support.gpu import pinned, runnable, takes_newest
from tests.support.graphs import TOLERANCES, check, contents_of, random_inputs, run
from tests.support.layers import Net

BF16 = DType.bf16.numpy
ERROR = TOLERANCES["bf16"]


def every_way_to_round():
    """Each bf16, and the floats just off it and around the tie with its neighbour."""
    low = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    return (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | low).view(np.float32).ravel()


@pytest.mark.parametrize("optimize", [True, False])
def test_stores_and_casts_round_to_nearest_even_and_keep_nan(target, optimize):
    """Fused, only the output's cast rounds. Unfused, a store does."""
    net, values = Net(), every_way_to_round()
    inputs = {"x": values, "odd": values[1::7][:-1]}
    assert inputs["odd"].size % 2
    sources = [net.image(x.size, name=name) for name, x in inputs.items()]
    graph = net.done(*(net.compute(x.shape, DType.bf16, x.__getitem__) for x in sources))
    for result, given in zip(
        run(graph, target, inputs, optimize=optimize).values(), inputs.values(), strict=True
    ):
        with np.errstate(all="ignore"):
            expected = given.astype(BF16).astype(np.float32)
        is_nan = np.isnan(given)
        assert np.isnan(result[is_nan]).all()
        np.testing.assert_array_equal(result[~is_nan].view(np.uint32), expected[~is_nan].view(np.uint32))


def convolutions(net):
    x = net.relu(net.conv(net.image(1, 16, 11, 13), 72))
    return net.conv(net.relu(net.add(net.conv(x, 72, 3), x)), 24)


def encoder(net):
    return net.encoder_layer(net.image(1, 40, 64), 2)


def beyond_f16(graph):
    return {name: 1e12 * values for name, values in random_inputs(graph).items()}


def stored_types(plan):
    return {group.result.data_type for group in plan.groups if group.result}


def test_values_far_beyond_f16_are_stored_with_no_check(target):
    net = Net()
    graph = net.done(convolutions(net))
    plan = check(graph, target, beyond_f16(graph), precision="bf16")
    assert "bf16" in stored_types(plan)
    assert not plan.faults


def test_a_given_mask_of_the_lowest_float_stays_finite():
    net = Net()
    scores = net.add(linear.matmul(net, net.image(8, 32), net.weights(32, 16)), net.image(8, 16, name="mask"))
    graph = net.done(reductions.softmax(net, scores, [1]))
    mask = np.triu(np.full((8, 16), np.finfo(np.float32).min))
    check(graph, "auto", random_inputs(graph) | {"mask": mask}, precision="bf16")


def test_weights_take_half_the_room_on_a_cpu():
    net = Net()
    graph = net.done(net.dense(net.relu(net.dense(net.image(3, 256), 512)), 256))
    whole, narrow = (
        sum(blob.nbytes for blob in contents_of(graph, "cpu-avx2", precision=precision).blobs)
        for precision in ("native", "bf16")
    )
    assert narrow < 0.52 * whole


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("nvidia-sm80", "tensor_tiles"),
        ("nvidia-sm80", "tensor_warps"),
        ("nvidia-sm90", "tensor_tiles"),
        ("nvidia-sm90", "tensor_windows"),
        ("cpu-avx2", "cpu_gemm"),
        ("cpu-avx2", "cpu_sparse"),
        ("cpu-avx2", "cpu_winograd"),
    ],
)
def test_products(name, template):
    net, target = Net(), runnable(name)
    x = net.relu(net.conv(net.bounded_image(1, 8, 11, 13), 64))
    graph = net.done(net.conv(x, 64, 1 if template == "cpu_sparse" else 3))
    options = pinned(graph, target, template, precision="bf16", persistent=False)
    assert template in {x.template for x in check(graph, target, **options).launches}


def test_products_of_one_row():
    net, target = Net(), runnable("nvidia-sm80")
    graph = net.done(net.dense(net.relu(net.dense(net.image(1, 256), 192)), 128))
    options = pinned(graph, target, "gemv", precision="bf16", persistent=False)
    assert "gemv" in {x.template for x in check(graph, target, beyond_f16(graph), **options).launches}


@pytest.mark.parametrize("name", ["nvidia-sm80", "nvidia-sm90"])
@pytest.mark.parametrize("is_declared", [False, True])
def test_attention_on_tensor_cores(is_declared, name):
    """By the precision, or because the model's own tensors are bf16."""
    net, dtype = Net(), DType.bf16 if is_declared else DType.f32
    query, key, value = (net.image(2, 40, 32, name=name, dtype=dtype) for name in "qkv")
    scores = linear.matmul(net, query, views.permute(net, key, (0, 2, 1)), dtype=DType.f32)
    weights = reductions.softmax(net, net.elementwise(lambda score: score / 6, scores), [2])
    graph = net.done(linear.matmul(net, weights, value, dtype=dtype))
    inputs = random_inputs(graph)
    inputs["v"] *= 1e12
    precision, target = "native" if is_declared else "bf16", runnable(name)
    options = pinned(
        graph, target, "attention", 0, takes_newest(target), precision=precision, persistent=False
    )
    plan = check(graph, target, inputs, ERROR, **options)
    assert "attention" in {launch.template for launch in plan.launches}


def test_f16_precision_keeps_the_range_of_what_a_model_computes_in_bf16():
    net = Net()
    x = net.image(64, 64, dtype=DType.bf16)
    graph = net.done(linear.matmul(net, x, net.weights(64, 64), dtype=DType.f32))
    plan = check(graph, runnable("nvidia-sm80"), beyond_f16(graph), ERROR, precision="f16", persistent=False)
    assert any(launch.template.startswith("tensor_") for launch in plan.launches)


@pytest.mark.parametrize("network", [convolutions, encoder])
def test_one_persistent_kernel(network):
    net, target = Net(), runnable("nvidia-sm90")
    graph = net.done(network(net))
    contents = contents_of(graph, "nvidia-sm90", precision="bf16")
    source = "".join(program.source for program in contents.programs)
    assert len(contents.plans[0].launches) == 1
    assert ".f32.bf16.bf16" in source
    assert "mma_half(totals" not in source
    if target.ptx:  # PoCL miscompiles some persistent kernels of stand-ins
        check(graph, target, precision="bf16")
