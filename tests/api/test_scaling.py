"""Compile time grows with the size of the graph, and not with the size of what its constants ask for."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest

from cldnnc import reference
from cldnnc.api.compile import _rare_collections
from cldnnc.backend.options import Options
from cldnnc.bundle import writer
from cldnnc.frontends.lowering import views
from cldnnc.ir.expr import ShapeError
from tests.support.graphs import check, planned, random_inputs
from tests.support.layers import Net
from tests.support.simulation import Simulation


def elementwise_chain(net, nodes):
    x = net.image(1, 64)
    for _ in range(nodes // 2):
        x = net.relu(net.add(x, net.weights(64)))
    return [x]


def chain_of_views(net, nodes):
    x = net.image(4, 6, 10)
    for _ in range(nodes // 2):
        x = views.reshape(net, views.permute(net, x, (2, 0, 1)), (4, 6, 10))
    return [x]


def chain_of_layers(net, nodes):
    x = net.image(2, 16)
    for _ in range(nodes // 3):
        x = net.relu(net.dense(x, 16))
    return [x]


def residual_blocks(net, nodes):
    x = net.image(1, 16, 6, 6)
    for _ in range(nodes // 7):
        x = net.relu(net.add(x, net.conv(net.relu(net.conv(x, 16, 3)), 16)))
    return [x]


def many_outputs(net, nodes):
    x = net.image(1, 64)
    return [net.relu(net.add(x, net.weights(64))) for _ in range(nodes // 2)]


def wide_concatenation(net, nodes):
    return [views.concat(net, many_outputs(net, nodes), 1)]


def wide_sum(net, nodes):
    x = net.image(2, 16)
    total, *branches = [net.relu(net.dense(x, 16)) for _ in range(nodes // 4)]
    for branch in branches:
        total = net.add(total, branch)
    return [total]


def growing_concatenation(net, nodes):
    x = whole = net.image(1, 4)
    for _ in range(nodes // 2):
        x = net.add(x, net.weights(4))
        whole = views.concat(net, [whole, x], 1)
    return [whole]


SHAPES = [
    elementwise_chain, chain_of_views, chain_of_layers, residual_blocks, many_outputs, wide_concatenation,
    wide_sum, growing_concatenation,
]  # fmt: skip


@_rare_collections()  # as in a whole compile
def seconds(shape, nodes, target):
    net = Net()
    graph = net.done(*shape(net, nodes))
    start = time.process_time()
    writer.to_bytes(planned(graph, target, Options()))
    return time.process_time() - start


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu-avx2", "nvidia-sm90"])
@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_nodes_take_at_most_fifteen_times_as_long(shape, target):
    seconds(shape, 50, target)
    assert seconds(shape, 20_000, target) <= 15 * seconds(shape, 2_000, target)


def test_indices_stay_small_along_a_chain_of_views():
    net = Net()
    graph = net.done(*chain_of_views(net, 60))
    simulation, inputs = Simulation(graph, "generic"), random_inputs(graph)
    np.testing.assert_array_equal(simulation.run(inputs)["y0"], reference.run(graph, inputs)["y0"])
    assert max(len(kernel.source) for item in simulation.work for kernel in item.kernels) < 100_000


def test_a_map_of_prime_size_is_not_dealt_element_by_element_on_a_cpu(on_a_cpu):
    net = Net()
    (launch,) = check(net.done(net.relu(net.image(100_003))), "cpu-avx2").launches
    assert launch.global_size[0] < 1000


def doubling(primitive, count):
    return [{"id": f"c{n + 1}", **primitive(f"c{n}")} for n in range(count)]


def broadcast(name, side):
    return {"id": name, "type": "broadcast", "inputs": ["c0"], "shape": [1, 1, side, side]}


HUGE_CONSTANTS = {
    "broadcast": [broadcast("big", 100_000), {"id": "s", "type": "softmax", "inputs": ["big"]}],
    "terabytes": [broadcast("big", 1_000_000)],
    "joined": doubling(lambda x: {"type": "concatenation", "inputs": [x, x], "axis": "x"}, 33),
    "tiled": doubling(lambda x: {"type": "tile", "inputs": [x], "axis": "x", "tiles": 2}, 33),
    "summed": [
        broadcast("big", 100_000),
        {"id": "sum", "type": "reduce", "inputs": ["big"], "mode": "sum", "axes": ["y", "x"]},
    ],
    "multiplied": [broadcast("big", 50_000), {"id": "p", "type": "gemm", "inputs": ["big", "big"]}],
    "padded": [{"id": "p", "type": "convolution", "inputs": ["c0", "c0"], "pad": 10**6, "stride": 10**6}],
    "many windows": [
        broadcast("c1", 128),
        *doubling(lambda x: {"type": "pooling", "inputs": [x], "mode": "average", "size": 31, "pad": 15}, 40)[
            1:
        ],
    ],
}

MEASURE = """
import json, sys, time
import cldnnc, cldnnc.api.compile, cldnnc.frontends.topology
start = time.process_time()
try:
    cldnnc.compile(json.load(sys.stdin), target="generic").to_bytes()
except cldnnc.CompileError as error:
    assert "limit" in str(error), error
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.process_time() - start, peak)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.parametrize("name", HUGE_CONSTANTS)
def test_huge_constants_are_left_to_the_device_or_refused(name):
    seed = {"id": "c0", "type": "data", "data_type": "f32", "shape": [1, 1, 1, 1], "values": [1]}
    topology = json.dumps({"version": 1, "primitives": [seed, *HUGE_CONSTANTS[name]]})
    done = subprocess.run([sys.executable, "-c", MEASURE], input=topology, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    took, kilobytes = map(float, done.stdout.split())
    assert took < 2
    assert kilobytes < 500_000


def test_a_front_end_cannot_be_made_to_evaluate_without_end():
    net = Net()
    one = net.constant([1.0])
    with pytest.raises(ShapeError, match="too large to evaluate"):
        net.value_of(net.fold("add", (), (10**6, 10**6), lambda point, step: one[0] + step[0] + step[1]))
