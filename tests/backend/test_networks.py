"""Small networks through the whole compiler, against the reference."""

import numpy as np
import pytest

from cldnnc.frontends.lowering import linear, reductions, views
from tests.support.graphs import check, random_inputs
from tests.support.layers import Net


def residual_network():
    net = Net()
    x = net.pool(net.relu(net.conv(net.image(2, 3, 29, 27), 16, 7, 2)), "max", 3, 2, 1)
    x = net.bottleneck(net.bottleneck(x, 64), 64)
    x = net.dense(reductions.reduce(net, net.inception(x, 16), "mean", [2, 3], False), 10)
    return net.done(reductions.softmax(net, x, [1]))


def encoder():
    net = Net()
    return net.done(net.encoder_layer(net.image(2, 19, 64), 2, net.image(2, 1, 1, 19, name="mask")))


@pytest.mark.parametrize("precision", ["native", "f16"])
@pytest.mark.parametrize("network", [residual_network, encoder])
def test_optimised(network, precision, target):
    check(network(), target, precision=precision)


@pytest.mark.parametrize("axes", [[3], [1], [2, 3]])
def test_reductions_that_feed_each_other_are_one_kernel(axes, target):
    net = Net()
    x = net.image(3, 20, 6, 37)
    graph = net.done(
        reductions.reduce(net, x, "log_sum_exp", axes, False), reductions.arg_extreme(net, x, "max", axes[0])
    )
    assert [group.operation for group in check(graph, target).groups] == ["summary", "summary"]


def test_products_read_through_a_reflection_of_the_axis_that_they_sum(target):
    net = Net()
    x, rows = net.image(2, 13, 3, 3), net.image(9, 13, name="rows")
    features = views.pad(net, x, (0, 3, 0, 0), (0, 0, 0, 0), "reflect")
    columns = views.pad(net, rows, (0, 1), (0, 2), "symmetric")
    check(net.done(net.conv(features, 32), net.dense(columns, 32)), target)


@pytest.mark.parametrize(("shape", "axes"), [((3, 5, 40, 60), [1, 2, 3]), ((9000, 8), [0])])
def test_a_few_long_rows_are_read_twice_for_a_softmax(shape, axes, target):
    net = Net()
    graph = net.done(reductions.softmax(net, net.image(*shape), axes))
    x = 5 * random_inputs(graph)["x"]
    x.reshape(-1)[:9000] = -np.inf
    x[-1 if axes[0] else (..., -1)] = np.finfo(np.float32).min
    plan = check(graph, target, {"x": x})
    assert [group.operation for group in plan.groups] == ["summary", "summary", "map"]


@pytest.mark.parametrize("network", [residual_network, encoder])
def test_unoptimised(network):
    check(network(), "auto", optimize=False)


def test_steps_that_differ_only_in_where_they_work_share_a_kernel(target):
    net = Net()
    sequence, weights, steps = net.image(6, 1, 24), net.weights(24, 24, scale=0.2), []
    state = views.narrow(net, sequence, 0, range(1))
    for step in range(1, 6):
        state = net.add(
            linear.matmul(net, state, weights), views.narrow(net, sequence, 0, range(step, step + 1))
        )
        steps.append(state)
    plan = check(net.done(views.concat(net, steps, 0)), target, persistent=False)
    assert len(plan.launches) == 5
    assert len({launch.kernel for launch in plan.launches}) <= 2
