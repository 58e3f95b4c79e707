"""Rolls and rotary embeddings, which exporters spell as crops and a concatenation."""

import numpy as np
import pytest

from cldnnc.frontends.lowering import views
from tests.support.graphs import check, plan_of, run
from tests.support.layers import Net


def crops(net, x, axis, *spans):
    return [views.narrow(net, x, axis, range(*span)) for span in spans]


def roll(net, x, axis, shift):
    length = x.shape[axis]
    return views.concat(net, crops(net, x, axis, (length - shift, length), (0, length - shift)), axis)


def test_rolls_are_read_through(target):
    net = Net()
    graph = net.done(net.relu(roll(net, roll(net, net.image(2, 9, 16), 1, 4), 2, 3)))
    x = np.arange(288, dtype=np.float32).reshape(2, 9, 16)
    np.testing.assert_array_equal(run(graph, target, {"x": x})["y0"], np.roll(x, (4, 3), (1, 2)))
    assert len(plan_of(graph, target).launches) == 1


def test_products_take_a_rolled_source(target):
    net = Net()
    x = roll(net, roll(net, net.image(1, 16, 12, 16), 2, 5), 3, 3)
    check(net.done(net.conv(x, 16, 3), net.dense(x, 24)), target)


@pytest.mark.parametrize("width", [32, 6])
def test_a_rotary_embedding_is_one_kernel(width, target):
    net = Net()
    x = views.permute(net, net.image(1, 5, 3, width), (0, 2, 1, 3))
    low, high = crops(net, x, 3, (0, width // 2), (width // 2, width))
    turned = views.concat(net, [net.elementwise(lambda value: -value, high), low], 3)
    angles = net.weights(5, width), net.weights(5, width)
    graph = net.done(net.elementwise(lambda a, b, cos, sin: a * cos + b * sin, x, turned, *angles))
    assert len(check(graph, target).launches) == 1


@pytest.mark.parametrize(
    "spans", [((5, 8), (0, 4)), ((3, 8), (0, 4)), ((4, 7), (2, 4)), ((1, 8), (0, 1)), ((4, 8, 2), (0, 4))]
)
def test_other_pairs_of_crops_keep_their_order(spans):
    net = Net()
    graph = net.done(views.concat(net, crops(net, net.image(8), 0, *spans), 0))
    actual = run(graph, "generic", {"x": np.arange(8, dtype=np.float32)})["y0"]
    assert actual.tolist() == [*range(*spans[0]), *range(*spans[1])]
