"""The means by which the benchmarks measure."""

import numpy as np
import pytest

import cldnnrt
from benchmarks.gpu import lasting_inputs
from tests.support.graphs import compiled, random_inputs
from tests.support.layers import Net


def repeated(graph):
    with cldnnrt.load(compiled(graph, "generic")) as model:
        inputs = random_inputs(graph)
        first = model.run(inputs)["y0"]
        model.upload(inputs)
        model.execute()
        model.execute()
        return first, model.download()["y0"]


def test_timed_runs_read_the_real_inputs():
    net = Net()
    graph = net.done(net.conv(net.conv(net.conv(net.image(1, 16, 9, 9), 16, 3), 16, 3), 16, 3))
    with pytest.raises(cldnnrt.Error, match="overwrote the inputs"):
        repeated(graph)
    with lasting_inputs():
        np.testing.assert_array_equal(*repeated(graph))
