"""Sorting, scatter and suppression under bounds far above their extents, whose work must not follow those."""

import re
from dataclasses import replace

import numpy as np
import pytest

from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import arrange, lay_out
from cldnnc.backend.targets import TARGETS
from cldnnc.frontends.lowering import reductions
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from tests.support.layers import Net
from tests.support.ranges import check_sizes, inputs_at
from tests.support.selection import random_boxes, scatter, suppression


def top_k(count=None):
    net = Net()
    rows, length = net.sizing.range("b", 0, 3, 2), net.sizing.range("n", 0, 100_000, 500)
    wanted = length if count is None else sz.minimum(length, count)
    keys = net.elementwise(lambda value: value * 9, net.image(2, rows, length), dtype=DType.i32)
    return net.done(reductions.top_positions(net, keys, 2, wanted, descending=count is None))


def updates(combine):
    net = Net()
    return net.done(scatter(net, net.image(4, 3), net.sizing.range("n", 0, 100_000, 500), combine))


def boxes():
    net = Net()
    rows, length = net.sizing.range("b", 1, 80, 3), net.sizing.range("n", 0, 100_000, 500)
    return net.done(suppression(net, rows, length, 50))


@pytest.mark.parametrize("count", [None, 37])
def test_sorting(count, target):
    check_sizes(top_k(count), target, [(3, 9001), (2, 129), (1, 32), (3, 1), (2, 0), (0, 5)])


@pytest.mark.parametrize("combine", [None, "add"])
def test_scatter(combine, target):
    check_sizes(updates(combine), target, [(3000,), (17,), (1,), (0,)])


def test_suppression(target):
    graph = boxes()
    check_sizes(graph, target, [random_boxes(3, 400), random_boxes(2, 65), inputs_at(graph, (2, 0))])


@pytest.mark.parametrize("name", ["generic", "cpu-avx2"])
@pytest.mark.parametrize("graph", [top_k, lambda: updates("add"), boxes])
def test_no_kernel_walks_the_largest_size(graph, name):
    graph = graph()
    for dispatch in arrange(lay_out(graph, TARGETS[name], Options()))[0]:
        for kernel in dispatch.kernels:
            tiles = kernel.tile_count if kernel.tile_count is not None else kernel.tiles
            assert sz.value_of(tiles, lambda symbol: 2) <= 16
            assert not re.search(r"for \(.*< 100000;", kernel.source)


def test_a_tensor_of_one_element_or_none(target):
    net = Net()
    check_sizes(net.done(net.relu(net.image(net.sizing.range("n", 0, 1, 1)))), target, [(1,), (0,)])


def test_few_work_groups_take_many_tiles():
    net = Net()
    graph = net.done(net.relu(net.image(net.sizing.range("n", 0, 100_000, 9), 3)))
    target = replace(TARGETS["generic"], compute_units=1)
    (launch,) = check_sizes(graph, target, [(100_000,), (5001,), (1,), (0,)]).launches
    assert np.prod(launch.global_size) == target.threads_per_unit
