"""Many layers in one launch: the same bits as one launch each, in memory that they may share."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import cldnnrt
from cldnnc.bundle import writer
from cldnnc.bundle.stepwise import stepwise
from cldnnc.frontends.lowering import reductions, views
from cldnnc.ir.dtypes import DType
from cldnnrt import container
from tests.support.gpu import runnable
from tests.support.graphs import check, compiled, plan_of, random_inputs
from tests.support.layers import Net
from tests.support.ranges import check_sizes, inputs_at


def branches():
    net = Net()
    x = net.pool(net.image(1, 16, 40, 40), "max", 3, 1, 1)
    parts = [net.pool(x, "max", 3, 1, 1), net.pool(net.pool(x, "average", 3, 1, 1), "max", 3, 1, 1)]
    return net.done(net.pool(views.concat(net, parts, 1), "average", 2, 2))


def blocks():
    net = Net()
    x = net.bottleneck(net.relu(net.conv(net.image(1, 3, 32, 32), 64, 3, 2)), 64)
    return net.done(net.inception(net.inception(x, 32), 32))


@pytest.fixture(scope="module")
def gpu():
    target = runnable("nvidia-sm80")
    if not target.ptx:
        pytest.skip("needs an NVIDIA GPU")
    return target


def test_branches_run_in_one_launch():
    plan = check(branches(), runnable("nvidia-sm80"))
    assert [launch.template for launch in plan.launches] == ["persistent"]
    assert len(plan.stepwise) == 5


def test_a_launch_ends_where_its_table_is_full():
    plan = check(branches(), replace(runnable("nvidia-sm80"), constant_memory=128))
    assert [launch.parameters.get("kernels") for launch in plan.launches] == [3, None, None]


def test_one_large_tensor_does_not_part_the_small_layers():
    net = Net()
    x = net.pool(net.image(1, 64, 1024, 1024), "max", 32, 32)
    for _ in range(12):
        x = net.relu(net.conv(x, 64, 3))
    plan = plan_of(net.done(x), "nvidia-sm90", precision="f16")
    assert plan.arena_bytes > 256 << 20
    assert plan.launches[-1].parameters["kernels"] >= 12


def test_it_can_be_switched_off_and_needs_a_guarantee_of_progress():
    for plan in (plan_of(blocks(), "nvidia-sm90", persistent=False), plan_of(blocks(), "generic")):
        assert "persistent" not in {launch.template for launch in plan.launches}
        assert not plan.stepwise
    assert len(plan_of(blocks(), "nvidia-sm90", precision="f16").launches) == 1


def test_an_expired_wait_is_an_error_and_the_next_run_is_too():
    graph = branches()
    contents = container.Container(compiled(graph, runnable("nvidia-sm80"))).contents
    # No layer ever reports that it is done.
    programs = [
        replace(
            program,
            source=program.source.replace(") count_after_own(counters + (2", ") (void)(counters + (2"),
        )
        for program in contents.programs
    ]
    with cldnnrt.load(writer.to_bytes(replace(contents, programs=tuple(programs)))) as model:
        for _ in range(2):
            with pytest.raises(cldnnrt.DeviceError, match="gave up waiting"):
                model.run(random_inputs(graph))


def test_same_bits_as_one_launch_each_in_every_run(gpu):
    graph = blocks()
    check(graph, gpu, precision="f16")
    bundle = compiled(graph, gpu, precision="f16")
    separate = writer.to_bytes(stepwise(container.Container(bundle).contents))
    with cldnnrt.load(bundle) as joined, cldnnrt.load(separate) as oracle:
        for seed in range(300):
            inputs = random_inputs(graph, seed)
            np.testing.assert_array_equal(joined.run(inputs)["y0"], oracle.run(inputs)["y0"])


RUN_OFTEN = """
import sys, time, numpy as np, cldnnrt
model, image = cldnnrt.load(sys.argv[1]), np.random.default_rng(0).random((1, 3, 32, 32), np.float32)
first, end = model.run({"x": image})["y0"], time.monotonic() + 5
while time.monotonic() < end:
    assert (model.run({"x": image})["y0"] == first).all()
"""


def test_two_processes_at_once(gpu, tmp_path):
    path = tmp_path / "model.pkg"
    path.write_bytes(compiled(blocks(), gpu, precision="f16"))
    cldnnrt.load(path).warmup()
    processes = [subprocess.Popen([sys.executable, "-c", RUN_OFTEN, path]) for _ in range(2)]
    assert [process.wait(120) for process in processes] == [0, 0]


def test_sizes_from_the_inputs_and_from_data():
    net = Net()
    x = net.image(1, 16, net.sizing.range("h", 1, 40, 9), net.sizing.range("w", 1, 40, 9))
    pooled = net.pool(net.pool(x, "max", 3, 1, 1), "average", 3, 1, 1)
    wanted = net.image(1, name="wanted", dtype=DType.i32)
    rows = net.sizing.length(wanted[0] * 700, 2100)
    spread = net.compute((rows, 5), DType.f32, lambda at: pooled[0, at[1], 0, 0] * (at[0] % 3))
    graph = net.done(pooled, reductions.softmax(net, spread, [1]))
    runs = [
        inputs_at(graph, sizes) | {"wanted": np.array([count], np.int32)}
        for sizes, count in (((40, 40), 3), ((7, 13), 1), ((1, 1), 0))
    ]
    plan = check_sizes(graph, runnable("nvidia-sm80"), runs)
    assert [launch.template for launch in plan.launches] == ["persistent"]
