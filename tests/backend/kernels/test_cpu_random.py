"""Seeded layers of any shape, each run by an offer drawn at random, against the numpy reference."""

import numpy as np
import pytest

from cldnnc.backend.kernels import selection as kernels
from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import lay_out
from cldnnc.backend.targets import find_target
from cldnnc.frontends.lowering import linear, views, windows
from tests.support.graphs import check
from tests.support.layers import Net

pytestmark = pytest.mark.usefixtures("on_a_cpu")

COUNTS = [1, 3, 4, 8, 12, 16, 17, 20, 24, 32, 48, 80]


def convolution(net):
    rng = net.rng
    rank, kind = rng.choice([1, 2, 2, 2, 3]), rng.choice(["dense", "dense", "grouped", "depthwise"])
    channels, features = (int(rng.choice(COUNTS)) for _ in range(2))
    groups = {"dense": 1, "grouped": 3, "depthwise": channels}[kind]
    channels, features = (1, int(rng.integers(1, 3))) if kind == "depthwise" else (channels, features)
    taps = [int(count) for count in rng.integers(1, 4 if rank == 3 else 8, rank)]
    window = [
        windows.Window(
            count, *map(int, (rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 1, 2]), *rng.integers(0, 4, 2)))
        )
        for count in taps
    ]
    extents = [2 * count + int(rng.integers(0, 60 // rank**2)) for count in taps]
    x = net.conv(net.image(int(rng.integers(1, 4)), 3, *extents), channels * groups)
    x = net.relu(x) if rng.random() < 0.5 else x
    y = windows.convolution(
        net, x, net.weights(features * groups, channels, *taps, scale=0.2), window, groups
    )
    return views.concat(net, [net.conv(y, int(rng.choice(COUNTS))), y], 1) if rng.random() < 0.5 else y


def matmul(net):
    rows, depth, columns = (int(net.rng.choice([*COUNTS, 197, 768])) for _ in range(3))
    left, right = ([int(net.rng.choice([1, count])) for count in (2, 3)] for _ in range(2))
    shape = (*right, depth, columns)
    other = net.weights(*shape) if net.rng.random() < 0.5 else net.image(*shape, name="w")
    return net.relu(linear.matmul(net, net.image(*left, rows, depth), other))


def attention(net):
    length, size = int(net.rng.choice([*COUNTS, 197, 520])), int(net.rng.choice(COUNTS))
    return net.attention(net.image(2, length, 2 * size), 2, net.image(2, 1, 1, length, name="mask"))


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 120))]
)
def test_any_offer_is_right(seed):
    net = Net(seed)
    graph = net.done([convolution, convolution, matmul, convolution, convolution, attention][seed % 6](net))
    target = str(net.rng.choice(["cpu-avx2", "cpu-avx512", "cpu-neon"]))
    precision = str(net.rng.choice(["native", "native", "f16"]))
    laid_out, tuning = lay_out(graph, find_target(target), Options(precision)), {}
    for node in laid_out.nodes:
        if offers := [
            offer for offer in kernels.candidates(node, laid_out.context) if np.isfinite(offer.seconds)
        ]:
            offer = offers[net.rng.integers(len(offers))]
            tuning[kernels.choice_key(node, laid_out.context)] = {
                "template": offer.template,
                **offer.parameters,
            }
    check(graph, target, precision=precision, tuning=tuning)
