"""Products of many rows with weights in blocks, which no kernel of a GPU may decode into memory."""

from dataclasses import replace

import numpy as np
import pytest

from cldnnc.frontends.lowering import blocks, linear, views
from cldnnc.ir.blocks import BlockWeights
from cldnnc.ir.dtypes import DType
from tests.support.blocks import in_blocks, seeded_blocks
from tests.support.gpu import pinned, runnable, slow_without_a_gpu
from tests.support.graphs import check, plan_of
from tests.support.layers import Net
from tests.support.ranges import check_sizes

SEEDS = [
    pytest.param(0, marks=slow_without_a_gpu),
    *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3)),
]
KINDS = [("nvidia-sm80", "mma"), ("nvidia-sm90", "wgmma")]


def taking(graph, target, instruction, seed=0, **options):
    return pinned(graph, target, "tensor_blocks", seed, lambda x: x["instruction"] == instruction, **options)


def templates(plan):
    return [launch.template for launch in plan.steps]


@pytest.mark.parametrize(("target", "instruction"), KINDS)
def test_a_product_with_edges(target, instruction):
    net, target = Net(), runnable(target)
    graph = net.done(in_blocks(net, net.image(21, 200), 70, has_zeros=True, scale_type=np.float16))
    plan = check(graph, target, **taking(graph, target, instruction, precision="f16", persistent=False))
    assert "tensor_blocks" in templates(plan)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("target", "instruction", "precision"),
    [*((*kind, precision) for kind in KINDS for precision in ("f16", "bf16")), (*KINDS[0], "tf32")],
)
def test_every_form(target, instruction, precision, seed):
    net, target, types = Net(seed), runnable(target), (np.float16, np.float32, np.float16, DType.bf16.numpy)
    cases = [(2, 48, 33, 1200, 33), (4, 16, 70, 700, 300), (8, 32, 17, 1101, 50), (4, 256, 130, 600, 132)]
    outputs = []
    for number, (bits, block, rows, depth, columns) in enumerate(cases):
        x, turn = net.image(rows, depth, name=f"x{number}"), number + seed
        form = {"bits": bits, "block": block, "has_zeros": turn % 3 > 0, "scale_type": types[turn % 4]}
        outputs.append(net.relu(net.add(in_blocks(net, x, columns, **form), net.weights(columns))))
    graph = net.done(*outputs)
    plan = check(
        graph, target, **taking(graph, target, instruction, seed, precision=precision, persistent=False)
    )
    assert templates(plan).count("tensor_blocks") == len(cases)


@pytest.mark.parametrize("seed", SEEDS)
def test_zero_points_between_the_codes(seed):
    net, target = Net(seed), runnable("nvidia-sm80")
    codes, zeros = net.rng.integers(0, 16, (40, 3, 32), np.uint8), net.rng.uniform(5, 10, (40, 3))
    weights = BlockWeights.packing(
        "w", codes, np.full((40, 3), 0.01, np.float16), zeros.astype(np.float16), 4
    )
    graph = net.done(linear.block_matmul(net, net.image(9, 96), weights, 40))
    check(graph, target, **taking(graph, target, "mma", seed, precision="f16", persistent=False))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(("target", "instruction"), KINDS)
def test_a_chain_with_ranges(target, instruction, persistent, seed):
    net, target = Net(seed), runnable(target)
    if persistent and not target.ptx:  # stand-ins take longer than a work-group waits for another
        target = replace(target, compute_units=1)
    x = net.image(net.sizing.range("b", 1, 2, 1), net.sizing.range("n", 0, 70, 30), 96)
    inner = net.relu(in_blocks(net, x, 320, scale_type=np.float16))
    graph = net.done(net.add(x, in_blocks(net, inner, 96, bits=8)))
    options = taking(graph, target, instruction, seed, precision="f16", persistent=persistent)
    plan = check_sizes(graph, target, [(2, 70), (1, 9), (2, 0)], **options)
    assert templates(plan).count("tensor_blocks") == 2
    assert (len(plan.launches) == 1) == persistent


def test_a_product_without_tensor_cores():
    net, target = Net(), runnable("generic")
    graph = net.done(in_blocks(net, net.image(70, 96), 50))
    assert "fma_tiles" in templates(check(graph, target, **pinned(graph, target, "fma_tiles")))


def test_weights_beyond_f16_stay_in_f32():
    net = Net()
    codes = net.rng.integers(0, 16, (64, 2, 32), np.uint8)
    weights = BlockWeights.packing("w", codes, np.full((64, 2), 1e4, np.float32), None, 4)
    graph = net.done(linear.block_matmul(net, net.image(200, 64), weights, 64))
    assert "tensor_blocks" not in templates(plan_of(graph, "nvidia-sm90", precision="f16"))


def as_they_are(net, rows):
    return in_blocks(net, net.image(rows, 1024), 1024)


def on_the_left(net, rows):
    matrix = blocks.decode(net, seeded_blocks(net.rng, 1024, 1024)[0], (1024, 1024), 1, DType.f32)
    return linear.matmul(net, matrix, net.image(1024, rows))


def as_two_matrices(net, rows):
    """A view that no kernel for blocks recognises."""
    matrix = blocks.decode(net, seeded_blocks(net.rng, 1024, 1024)[0], (1024, 1024), 0, DType.f32)
    return linear.matmul(net, net.image(2, rows, 512), views.reshape(net, matrix, (2, 512, 1024)))


@pytest.mark.parametrize("layer", [as_they_are, on_the_left, as_two_matrices])
@pytest.mark.parametrize("rows", [8, 40])
@pytest.mark.parametrize(
    ("target", "precision"),
    [("generic", "native"), ("generic", "f16"), ("nvidia-sm80", "tf32"), ("nvidia-sm90", "f16")],
)
def test_no_memory_holds_the_decoded_weights(target, precision, rows, layer):
    net = Net()
    plan = plan_of(blocks.read_blocks_directly(net.done(layer(net, rows))), target, precision=precision)
    assert all(block.size < 2 << 20 for block in plan.blocks if not block.name.endswith("#partial"))
