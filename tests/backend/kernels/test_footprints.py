"""Every launch fits what its target guarantees, going by the text of its program alone."""

import re

import numpy as np
import pytest

from cldnnc import CompileError
from cldnnc.backend.targets import TARGETS
from cldnnc.frontends.lowering import linear, views
from cldnnc.ir.dtypes import DType
from tests.support.gpu import pinned, runnable
from tests.support.graphs import check, compiled, contents_of
from tests.support.layers import Net
from tests.support.selection import custom

# Work-items, and bytes of local memory, constant memory and arguments. NVIDIA's are what ptxas 13.0 takes.
CPU = (1, 32 << 10, 64 << 10, 1024)
GUARANTEES = {
    "generic": (64, 16 << 10, 64 << 10, 1024),
    "cpu-avx2": CPU,
    "cpu-avx512": CPU,
    "cpu-neon": CPU,
    "nvidia-sm80": (256, 48 << 10, 64 << 10, 4096),
    "nvidia-sm90": (256, 48 << 10, 64 << 10, 4096),
}
SM_90A_LOCAL_BYTES = 227 << 10
SIZES = {"uchar": 1, "int": 4, "uint4": 16}


def local_bytes(body):
    """In the worst order, where each variable may follow a gap."""
    sizes = [(8 * int(count), 8) for count in re.findall(r"\*__local \w+\[(\d+)\]", body)]
    for kind, variables in re.findall(r"^ *__local (\w+) ([^*=;]+);", body, re.MULTILINE):
        for count, alignment in re.findall(
            r"\w+(?:\[(\d+)\])?(?: __attribute__\(\(aligned\((\d+))?", variables
        ):
            sizes.append((SIZES[kind] * int(count or 1), int(alignment or SIZES[kind])))
    gaps = sorted(alignment - 4 for _, alignment in sizes)[1:]
    return sum(size for size, _ in sizes) + sum(gaps)


def constant_bytes(source):
    tables = re.findall(r"__constant (\w+) \w+(?:\[\d*\])+ = (\{.*?\});", source, re.DOTALL)
    assert len(tables) == source.count("__constant ")
    return sum(SIZES[kind] * len(re.findall(r"\d+", values)) for kind, values in tables)


def measured(graph, target, **options):
    """The most local memory of any launch, each of which must fit."""
    contents = contents_of(graph, target, **options)
    (plan,), most = contents.plans, 0
    for launch in (*plan.launches, *plan.stepwise):
        program = contents.programs[launch.program]
        pattern = rf"^void {launch.kernel}\((.*?)\) \{{(.*?)^\}}"
        parameters, body = re.search(pattern, program.source, re.DOTALL | re.MULTILINE).groups()
        group, local, constant, arguments = GUARANTEES[target]
        if target == "nvidia-sm90" and (".target sm_90", ".target sm_90a") in program.substitutions:
            local = SM_90A_LOCAL_BYTES
        assert np.prod(launch.local_size) <= group
        assert local_bytes(body) <= local
        assert constant_bytes(program.source) <= constant
        assert 8 * len(parameters.split(",")) <= arguments
        assert all(
            int(waits) <= group for waits in re.findall(r"inputs.waits && thread < (\d+)", program.source)
        )
        most = max(most, local_bytes(body))
    return most


def embeddings(net, count=100):
    ids = net.image(2, count, dtype=DType.i64)
    rows = [
        views.take(net, net.weights(5, 8), views.narrow(net, ids, 1, range(n, n + 1)), 0)
        for n in range(count)
    ]
    return net.dense(views.reshape(net, views.concat(net, rows, 1), (2, -1)), 8)


def products(net):
    x = net.image(128, 4, 8)
    parts = [
        linear.matmul(net, views.narrow(net, x, 0, range(n, n + 1)), net.weights(8, 8)) for n in range(128)
    ]
    return net.dense(views.concat(net, parts, 2), 8)


def wide_sum(net):
    parts = [net.image(3, 8, name=f"x{number}") for number in range(300)]
    return net.elementwise(lambda *values: sum(values[1:], values[0]), *parts)


def wide_concatenation(net):
    return net.dense(views.concat(net, [net.image(3, 2, name=f"x{number}") for number in range(300)], 1), 8)


def chain(net):
    x = net.image(64, 64)
    for _ in range(200):
        x = net.relu(net.dense(x, 64))
    return x


def convolutions(net):
    return net.inception(net.bottleneck(net.conv(net.image(1, 3, 56, 56), 256, 3), 256), 64)


def large_convolutions(net):
    return net.bottleneck(net.conv(net.image(32, 64, 56, 56), 256, 3), 256)


def encoder(net):
    return net.encoder_layer(net.image(8, 384, 256), 2)


# All processors allow as many arguments, so one stands for them in the quick suite.
UNLIKE_TARGETS = [
    pytest.param(name, marks=pytest.mark.slow) if name in ("cpu-avx512", "cpu-neon") else name
    for name in TARGETS
]


@pytest.mark.parametrize("target", UNLIKE_TARGETS)
@pytest.mark.parametrize("layers", [embeddings, products, wide_sum, wide_concatenation, chain])
def test_very_many_layers_fit(layers, target):
    net = Net()
    measured(net.done(layers(net)), target)


@pytest.mark.parametrize("target", UNLIKE_TARGETS)
@pytest.mark.parametrize("layers", [wide_sum, wide_concatenation])
def test_very_many_operands_fit_unoptimised(layers, target):
    net = Net()
    measured(net.done(layers(net)), target, optimize=False)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["native", "tf32", "f16"])
@pytest.mark.parametrize("layers", [convolutions, large_convolutions, encoder])
def test_large_tiles_fit(layers, precision, target):
    net = Net()
    measured(net.done(layers(net)), target, precision=precision)


@pytest.mark.parametrize("target", ["nvidia-sm80", "nvidia-sm90"])
@pytest.mark.parametrize("template", ["tensor_tiles", "tensor_warps", "fma_tiles"])
@pytest.mark.parametrize("seed", range(3))
def test_tuned_tiles_fit_beside_the_tables(seed, template, target):
    net = Net()
    graph, precision = net.done(convolutions(net)), "native" if template == "fma_tiles" else "tf32"
    assert measured(graph, target, **pinned(graph, TARGETS[target], template, seed, precision=precision))


def test_hopper_keeps_its_large_tiles_in_tf32():
    net = Net()
    assert measured(net.done(large_convolutions(net)), "nvidia-sm90", precision="tf32") > 48 << 10


@pytest.mark.parametrize("layers", [embeddings, products])
def test_layers_that_outgrow_one_table_are_right_on_a_gpu(layers):
    net, target = Net(), runnable("nvidia-sm80")
    if not target.ptx:
        pytest.skip("needs an NVIDIA GPU; PoCL 3 miscompiles persistent kernels with idle work-items")
    assert "persistent" in {launch.template for launch in check(net.done(layers(net)), target).launches}


def test_a_kernel_of_too_many_tensors_is_refused():
    net = Net()
    parts = [net.image(4, name=f"x{number}") for number in range(64)]
    with net.layer("wide"):
        graph = net.done(custom(net, "__kernel void mine() {}", parts, (*range(64), -1)))
    with pytest.raises(
        CompileError, match=r"'wide' needs 65 tensors as arguments, .* generic guarantees only 64"
    ):
        compiled(graph, "generic")
