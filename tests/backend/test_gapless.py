"""A light layer that reads only inputs writes straight into an output whose inner axes vary."""

import numpy as np
import pytest

import cldnnrt
from cldnnc import reference
from cldnnc.backend.targets import find_target
from cldnnc.frontends.lowering import views
from tests.support.gpu import pinned
from tests.support.graphs import compiled, plan_of
from tests.support.layers import Net
from tests.support.ranges import check_sizes, inputs_at

pytestmark = pytest.mark.usefixtures("on_a_cpu")


def images(net, *features):
    sizes = list(map(net.sizing.range, "nhw", (1, 3, 3), (2, 9, 48), (1, 6, 24)))
    return [net.image(sizes[0], count, *sizes[1:], name=f"x{n}") for n, count in enumerate(features)]


@pytest.mark.parametrize("is_simple", [False, True])
def test_no_store_lands_on_the_next_line(is_simple):
    net, target = Net(), find_target("cpu-avx2")
    a, b = images(net, 3, 5)
    turned = views.permute(net, net.image(*a.sizes[::-1], name="turned"), (3, 2, 1, 0))
    graph = net.done(views.concat(net, [a, turned, b, a], 1), net.pool(b, "max", 3, 2, 1))
    options = pinned(graph, target, "simple") if is_simple else {}
    plan = check_sizes(graph, target, [(2, 9, 48), (1, 3, 3), (2, 5, 17), (1, 8, 41)], **options)
    assert "cpu_lines" not in {x.template for x in plan.launches}
    assert all(port.in_place for port in plan.outputs.values())


@pytest.mark.parametrize(("template", "seed"), [("simple", 0), *(("cpu_window", seed) for seed in range(3))])
def test_a_wide_depthwise_convolution(template, seed):
    net, target = Net(), find_target("cpu-avx2")
    a, b = images(net, 3, 16)
    graph = net.done(net.relu(net.conv(a, 3, 9, groups=3)), net.conv(b, 16, (3, 11), 2, groups=16))
    sizes = [(2, 9, 48), (1, 3, 3), (2, 5, 17), (1, 8, 41)]
    plan = check_sizes(graph, target, sizes, **pinned(graph, target, template, seed))
    assert "cpu_lines" not in {x.template for x in plan.launches}


def test_parts_of_one_shape_share_a_kernel():
    net = Net()
    plan = plan_of(net.done(views.concat(net, images(net, *[4] * 6), 1)), "cpu-avx2")
    assert len(plan.launches) == 6 and len({x.kernel for x in plan.launches}) == 1


def test_a_result_holds_no_more_memory_than_its_own():
    net = Net()
    x = net.image(1, 4, *map(net.sizing.range, "hw", (3, 3), (600, 600), (100, 100)))
    graph = net.done(views.concat(net, [x, x], 1), net.conv(x, 8, 3))
    with cldnnrt.load(compiled(graph, "cpu-avx2")) as model:
        for seed in range(3):
            inputs = inputs_at(graph, (101, 93), seed)
            results = model.run(inputs)
            for name, wanted in reference.run(graph, inputs).items():
                np.testing.assert_allclose(results[name], wanted, atol=1e-5)
        assert all(0 < y.base.nbytes - y.nbytes <= 256 for y in results.values())
