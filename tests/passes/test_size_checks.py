"""Checks that sizes bring along cost few launches, and each keeps its own message."""

import numpy as np
import pytest

import cldnnrt
from cldnnc.frontends.lowering import views
from cldnnc.ir.dtypes import DType
from tests.support.graphs import compiled, plan_of
from tests.support.layers import Net


def templates(graph):
    return [launch.template for launch in plan_of(graph, "generic").launches]


def test_checks_of_the_inputs_shapes_share_a_launch(target):
    net = Net()
    size = net.sizing.range("n", 1, 99, 50)
    for step in (2, 3, 5):
        with net.layer(f"by{step}"):
            net.sizing.require_at_most(size % step, 0, "got a remainder")
    graph = net.done(net.relu(net.image(size)))
    assert templates(graph) == ["check", "map"]
    with cldnnrt.load(compiled(graph, target)) as model:
        for length, step in ((1, 2), (45, 2), (4, 3), (12, 5)):
            with pytest.raises(cldnnrt.InputError, match=f"layer 'by{step}' got a remainder"):
                model.run({"x": np.ones(length, np.float32)})
        assert model.run({"x": np.ones(60, np.float32)})["y0"].sum() == 60


@pytest.mark.parametrize(("rows", "checks"), [(8, 0), (7, 1)])
def test_a_stretch_of_constant_indices_is_checked_only_if_some_could_fail(rows, checks):
    net = Net()
    size = net.sizing.range("n", 1, 8, 4)
    places = views.narrow(net, net.constant(np.arange(20), DType.i64), 0, views.Cells(0, size))
    taken = views.indexed(net, views.take(net, net.weights(rows), places, 0), places, rows)
    assert templates(net.done(net.add(net.image(size), taken))).count("check") == checks


def test_an_input_without_gaps_is_not_copied_first():
    net = Net()
    x = net.image(1, 3, net.sizing.range("h", 1, 9, 4), net.sizing.range("w", 1, 9, 4))
    assert len(templates(net.done(net.fold("add", [], x.sizes, lambda _, at: x[at])))) == 1
