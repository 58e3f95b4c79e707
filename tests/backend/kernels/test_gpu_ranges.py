"""The GPU's tuned templates on sizes that are known only at run time, the largest first."""

import pytest

from cldnnc.frontends.lowering import linear, reductions, views
from tests.support.gpu import pinned, runnable, takes_newest
from tests.support.layers import Net
from tests.support.ranges import check_sizes


def images(net, channels, least=1):
    size = net.sizing.range
    return net.image(size("b", 0, 2, 1), channels, size("h", least, 11, 7), size("w", least, 13, 9))


def first_layer(net):
    return net.relu(net.conv(images(net, 3), 40, 7, 2)), [(2, 11, 13), (1, 6, 7), (2, 1, 1), (0, 3, 3)]


def residual(net):
    x = net.conv(images(net, 8), 72)
    return net.relu(net.add(net.conv(x, 72, 3), x)), [(2, 11, 13), (2, 5, 7), (1, 2, 1)]


def odd_groups(net):
    y = net.conv(images(net, 18, 3), 3 * 13, (3, 2), 2, groups=3, dilation=2)
    return y, [(2, 11, 13), (2, 4, 5)]


def unpadded_window(net):
    y = net.conv(net.conv(images(net, 8, 5), 48), 48, 3, pad=0, groups=2, dilation=2)
    return y, [(2, 11, 13), (2, 11, 5), (2, 5, 12)]


def dense(net):
    x = net.image(net.sizing.range("b", 1, 3, 2), net.sizing.range("n", 0, 40, 9), 328)
    return net.gelu(net.dense(x, 100)), [(3, 40), (2, 7), (1, 1), (2, 0)]


def varying_columns(net):
    batch, length = net.sizing.range("b", 1, 2, 2), net.sizing.range("n", 1, 70, 30)
    keys = views.permute(net, net.image(batch, 2, length, 40, name="keys"), (0, 1, 3, 2))
    return linear.matmul(net, net.image(batch, 2, length, 40), keys), [(2, 70), (2, 13), (1, 1)]


def varying_depth(net):
    depth = net.sizing.range("n", 0, 600, 300)
    y = linear.matmul(net, net.image(2, 21, depth), net.image(2, depth, 24, name="right"))
    return y, [(600,), (131,), (1,), (0,)]


def mostly_shallow(net):
    depth = net.sizing.range("n", 1, 200, 9)
    return linear.matmul(net, net.image(21, depth), net.image(depth, 24, name="right")), [(200,), (9,)]


LAYERS = [first_layer, residual, odd_groups, dense, varying_columns, varying_depth, mostly_shallow]
KINDS = [
    ("generic", "native", "fma_tiles"),
    ("nvidia-sm90", "f16", "tensor_tiles"),
    ("nvidia-sm80", "f16", "tensor_warps"),
    ("nvidia-sm80", "f16", "tensor_tiles"),
    ("nvidia-sm80", "tf32", "tensor_tiles"),
    ("nvidia-sm80", "tf32", "tensor_warps"),
]


def check_layer(layer, name, precision, template, seed, where=lambda _: True):
    net, target = Net(), runnable(name)
    output, runs = layer(net)
    graph = net.done(output)
    options = pinned(graph, target, template, seed, where, precision=precision, persistent=False)
    assert template in {launch.template for launch in check_sizes(graph, target, runs, **options).launches}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("name", "precision", "template"), KINDS[:3])
def test_products(layer, name, precision, template):
    check_layer(layer, name, precision, template, LAYERS.index(layer))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 12))
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("name", "precision", "template"), KINDS)
def test_more_variants(layer, name, precision, template, seed):
    check_layer(layer, name, precision, template, 7 * seed + LAYERS.index(layer))


@pytest.mark.parametrize("layer", [dense, varying_depth])
@pytest.mark.parametrize(("name", "precision", "template"), [KINDS[0], KINDS[3]])
def test_split_sums(layer, name, precision, template):
    check_layer(layer, name, precision, template, 0, lambda parameters: parameters["splits"] > 1)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
@pytest.mark.parametrize("layer", [residual, unpadded_window])
def test_taps_that_share_a_patch(layer, seed):
    check_layer(layer, "nvidia-sm90", "f16", "tensor_windows", seed)


@pytest.mark.parametrize(("length", "stride"), [(3, 2), (4, 1)])
def test_windows_in_strips(length, stride):
    net, target = Net(), runnable("generic")
    x = net.relu(net.conv(net.conv(images(net, 8), 24), 24, 3, stride, groups=24))
    graph = net.done(net.conv(net.pool(net.pool(x, "average_no_padding", 3, 1, 1), "max", 3, 1, 1), 8))
    options = pinned(graph, target, "strips", where=lambda parameters: parameters["length"] == length)
    plan = check_sizes(graph, target, [(2, 11, 13), (2, 4, 9), (1, 1, 1)], **options)
    assert [launch.template for launch in plan.launches].count("strips") == 3


@pytest.mark.parametrize("name", ["nvidia-sm80", "nvidia-sm90"])
@pytest.mark.parametrize(("size", "width"), [(32, 32), pytest.param(20, 25, marks=pytest.mark.slow)])
def test_attention(size, width, name):
    net, target = Net(), runnable(name)
    heads, queries, keys = map(net.sizing.range, "bmn", (1, 1, 0), (2, 131, 70), (2, 9, 30))
    scores = net.elementwise(
        lambda score, mask: score * size**-0.5 + mask,
        linear.matmul(net, net.image(heads, queries, size), net.image(heads, size, keys, name="key")),
        net.image(queries, keys, name="mask"),
    )
    values = net.image(heads, keys, width, name="value")
    graph = net.done(linear.matmul(net, reductions.softmax(net, scores, [2]), values))
    runs = [(2, 131, 70), (2, 19, 37), (1, 1, 1), (1, 3, 0)]
    options = pinned(
        graph, target, "attention", where=takes_newest(target), precision="f16", persistent=False
    )
    plan = check_sizes(graph, target, runs, **options)
    assert "attention" in {launch.template for launch in plan.launches}


def is_small(chosen):
    return chosen.get("rows", 0) <= 64 and chosen.get("columns", 0) <= 128 and chosen.get("splits", 1) == 1


@pytest.mark.parametrize("template", ["tensor_tiles", "tensor_warps", "tensor_windows"])
def test_tiles_of_a_persistent_kernel(template):
    net, target = Net(), runnable("nvidia-sm90")
    output, runs = residual(net)
    graph = net.done(net.conv(output, 24))
    options = pinned(graph, target, template, 0, is_small, precision="f16")
    # PoCL 3.0 miscompiles some persistent kernels of stand-ins.
    plan = check_sizes(graph, target, runs, in_steps=not target.ptx, **options)
    assert [launch.template for launch in plan.launches] == ["persistent"]
