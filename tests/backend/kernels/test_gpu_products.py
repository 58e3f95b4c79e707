"""The tiling and indexing of the GPU's convolution, matmul and attention templates."""

import numpy as np
import pytest

import cldnnrt
from cldnnc import reference
from cldnnc.backend.kernels.gpu import epilogue, matrices
from cldnnc.bundle import writer
from cldnnc.bundle.stepwise import stepwise
from cldnnc.frontends.lowering import linear, reductions, views
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnrt import container
from tests.support.gpu import pinned, runnable, slow_without_a_gpu
from tests.support.graphs import TOLERANCES, check, compiled, random_inputs, relative_error
from tests.support.layers import Net


def first_layer(net):
    return net.relu(net.conv(net.image(2, 3, 19, 21), 40, 7, 2))


def residual(net):
    x = net.conv(net.image(1, 8, 11, 13), 72)
    return net.relu(net.add(net.conv(x, 72, 3), x))


def odd_groups(net):
    return net.conv(net.image(2, 18, 9, 8), 3 * 13, (3, 2), 2, groups=3, dilation=2)


def volume(net):
    return net.conv(net.image(1, 16, 4, 5, 6), 12, 3)


def dense(net):
    return net.gelu(net.dense(net.image(3, 23, 328), 100))


def batched(net):
    keys = views.permute(net, net.image(2, 3, 21, 40, name="keys"), (0, 1, 3, 2))
    return linear.matmul(net, net.image(2, 3, 37, 40), keys)


LAYERS = [first_layer, residual, odd_groups, volume, dense, batched]
KINDS = [
    ("generic", "native", "fma_tiles"),
    ("nvidia-sm80", "f16", "tensor_tiles"),
    ("nvidia-sm90", "f16", "tensor_tiles"),
    ("nvidia-sm80", "f16", "tensor_warps"),
    ("nvidia-sm80", "tf32", "tensor_tiles"),
    ("nvidia-sm80", "tf32", "tensor_warps"),
    ("nvidia-sm80", "native", "fma_tiles"),
]


def check_layer(layer, name, precision, template, seed, where=lambda _: True):
    net, target = Net(), runnable(name)
    graph = net.done(layer(net))
    options = pinned(graph, target, template, seed, where, precision=precision, persistent=False)
    assert template in {launch.template for launch in check(graph, target, **options).launches}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("name", "precision", "template"), KINDS[:4])
def test_products(layer, name, precision, template):
    check_layer(layer, name, precision, template, LAYERS.index(layer))


@pytest.mark.parametrize(("name", "precision", "template"), KINDS[4:])
def test_products_in_f32(name, precision, template):
    check_layer(dense, name, precision, template, 0)


@pytest.mark.parametrize(("name", "precision", "template"), KINDS[:2])
def test_split_sums(name, precision, template):
    check_layer(dense, name, precision, template, 0, lambda parameters: parameters["splits"] > 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 14))
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("name", "precision", "template"), KINDS)
def test_more_variants(layer, name, precision, template, seed):
    check_layer(layer, name, precision, template, 7 * seed + LAYERS.index(layer))


def wide_window(net):
    return net.conv(net.conv(net.image(3, 8, 7, 9), 136), 40, (1, 7))


def unpadded_window(net):
    return net.conv(net.conv(net.image(2, 8, 13, 12), 48), 48, 3, pad=0, groups=2, dilation=2)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
@pytest.mark.parametrize("layer", [residual, wide_window, unpadded_window])
def test_taps_that_share_a_patch(layer, seed):
    check_layer(layer, "nvidia-sm90", "f16", "tensor_windows", seed)


def even_window(net):
    return net.conv(net.conv(net.image(1, 8, 9, 8), 200), 32, 2, pad=0)


def test_an_even_number_of_taps_in_several_blocks():
    check_layer(even_window, "nvidia-sm90", "f16", "tensor_windows", 0)


def is_small(chosen):
    return chosen.get("rows", 0) <= 64 and chosen.get("columns", 0) <= 128 and chosen.get("splits", 1) == 1


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
@pytest.mark.parametrize("template", ["tensor_tiles", "tensor_warps", "tensor_windows"])
def test_tiles_that_start_before_their_inputs_are_there(template, seed):
    net, target = Net(), runnable("nvidia-sm90")
    graph = net.done(net.conv(residual(net), 24))
    options = pinned(graph, target, template, seed, is_small, precision="f16")
    contents, inputs = container.Container(compiled(graph, target, **options)).contents, random_inputs(graph)
    assert any("held1[" in program.source for program in contents.programs)
    # PoCL 3.0 miscompiles some persistent kernels of stand-ins.
    with cldnnrt.load(writer.to_bytes(contents if target.ptx else stepwise(contents))) as model:
        assert relative_error(model.run(inputs)["y0"], reference.run(graph, inputs)["y0"]) < TOLERANCES["f16"]


def test_prefetches_change_no_result(monkeypatch):
    monkeypatch.setattr(epilogue, "_LARGE_BYTES", 0)
    monkeypatch.setattr(matrices, "_FEWEST_PREFETCHED_BYTES", 0)
    check_layer(residual, "nvidia-sm90", "f16", "tensor_tiles", 1)


def test_a_launch_starts_where_the_last_one_over_its_source_ended():
    net = Net()
    x = net.image(1, 16, 256, 257)
    for _ in range(3):
        x = net.pool(x, "max", 3, 1, 1)
    assert [len(launch.global_size) for launch in check(net.done(x), "generic").launches] == [1, 2, 1]


@pytest.mark.parametrize(("length", "stride", "size"), [(1, 1, 3), (3, 2, 3), (4, 1, 5), (7, 1, 3)])
def test_windows_in_strips(length, stride, size):
    net = Net()
    x = net.relu(net.conv(net.conv(net.image(2, 8, 9, 17), 24), 24, size, stride, groups=24))
    graph = net.done(net.conv(net.pool(net.pool(x, "average_no_padding", 3, 1, 1), "max", 3), 8))
    target = runnable("generic")
    options = pinned(graph, target, "strips", where=lambda parameters: parameters["length"] == length)
    assert [launch.template for launch in check(graph, target, **options).launches].count("strips") == 3


def test_integer_products_are_exact():
    net = Net()
    left = views.convert(net, net.image(33, 70, dtype=DType.u8), DType.i32)
    right = views.convert(net, net.constant(net.rng.integers(-128, 128, (70, 19)), DType.i8), DType.i32)
    plan = check(net.done(linear.matmul(net, left, right)), "generic")
    assert "fma_tiles" in {launch.template for launch in plan.launches}


def attention(queries, length, size, width, zeroes_nan=False):
    net = Net()
    query, key = net.image(2, queries, size), net.image(2, size, length, name="key")
    scores = net.elementwise(
        lambda score, mask: score * size**-0.5 + mask,
        linear.matmul(net, query, key),
        net.image(queries, length, name="mask"),
    )
    weights = reductions.softmax(net, scores, [2])
    if zeroes_nan:
        weights = net.elementwise(lambda weight: fn.where(fn.is_nan(weight), 0.0, weight), weights)
    return net.done(linear.matmul(net, weights, net.image(2, length, width, name="value")))


# Values are wider than 16: below that, PoCL 3.0 shares the stand-ins' sums between work-items.
@pytest.mark.parametrize(
    ("sizes", "instruction", "keys"),
    [
        ((19, 70, 32, 32), None, 48),
        ((131, 37, 20, 25), None, 48),
        ((131, 37, 20, 25), "wgmma", 48),
        ((70, 70, 72, 80), "wgmma", 32),
        *(
            pytest.param((200, 230, size, width), "wgmma", keys, marks=slow_without_a_gpu)
            for size, width, keys in ((64, 64, 112), (128, 128, 64), (40, 88, 80), (96, 24, 16), (64, 48, 96))
        ),
    ],
)
def test_attention_is_one_kernel(sizes, instruction, keys):
    graph, target = (
        attention(*sizes, zeroes_nan=True),
        runnable("nvidia-sm90" if instruction else "nvidia-sm80"),
    )

    def is_wanted(chosen):
        return (chosen.get("instruction"), chosen["keys"]) == (instruction, keys)

    options = pinned(graph, target, "attention", where=is_wanted, precision="f16", persistent=False)
    inputs = random_inputs(graph)
    inputs["mask"][1] = inputs["mask"][2, :-1] = -np.inf
    inputs["mask"][3] = np.finfo(np.float32).min
    plan = check(graph, target, inputs, **options)
    assert [group.operation for group in plan.groups] == ["attention"]
    assert plan.launches[-1].template == "attention"


def test_attention_in_f32_takes_three_kernels():
    plan = check(attention(19, 21, 16, 8), runnable("nvidia-sm80"), persistent=False)
    assert [launch.template for launch in plan.launches] == ["fma_tiles", "fold", "fma_tiles"]
