import gc
import os
import pickle
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import current_thread

import numpy as np
import pyopencl as cl
import pytest

import cldnnrt
from cldnnc.bundle import debug, writer
from cldnnrt import DeviceError
from cldnnrt.format import Block
from cldnnrt.opencl.programs import Programs
from tests.runtime import bundles
from tests.support.devices import device_with, driver_device

SQUARE = bundles.pack(bundles.square_plan())
WIDE = bundles.pack(bundles.square_plan(10))
COUNTER = bundles.pack(bundles.counter_plan())
ONES = {"x": np.ones((1, 4), np.float32)}
STEP = {"x": np.ones(4, np.float32)}
SQUARES = [[1, 4, 9, 16]]
needs_proc = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads memory use from /proc")


def test_models_share_the_arena_and_equal_weights():
    with cldnnrt.Engine() as engine:
        small = engine.load(SQUARE)
        assert engine.device_bytes == 48 + 16
        wide = engine.load(WIDE)
        assert engine.device_bytes == 480 + 16
        other = engine.load(bundles.pack(bundles.square_plan(), weights=[2, 2, 2, 2]))
        assert engine.device_bytes == 480 + 32
        assert other.run(ONES)["y"].tolist() == [[4, 4, 4, 4]]
        wide.close()
        other.close()
        assert engine.device_bytes == 48 + 16
        assert small.run(ONES)["y"].tolist() == SQUARES
        assert small.metadata == {"labels": "cat,dog"}
    assert engine.device_bytes == 0
    for use in (lambda: small.run(ONES), lambda: engine.load(SQUARE)):
        with pytest.raises(cldnnrt.Error, match="closed"):
            use()


def test_device_bytes_are_those_allocated_and_runs_allocate_none(monkeypatch):
    sizes, real = [], cl.Buffer
    monkeypatch.setattr(cl, "Buffer", lambda *given: sizes.append(given[2]) or real(*given))
    device = device_with(shares_host_memory=True)
    with cldnnrt.load(bundles.pack(bundles.square_plan(1), bundles.square_plan(2)), device) as model:
        assert sum(sizes) == model.engine.device_bytes == 96 + 16
        model.run(ONES)
        model.run({"x": np.ones((2, 4))})
        assert sum(sizes) == 96 + 16


def test_steps_come_in_order_and_notice_another_model():
    with cldnnrt.Engine() as engine:
        model = engine.load(SQUARE)
        with pytest.raises(cldnnrt.Error, match="upload"):
            model.execute()
        model.upload(ONES)
        with pytest.raises(cldnnrt.Error, match="execute"):
            model.download()
        other = engine.load(WIDE)  # the arena grows under the uploaded input
        model.execute()
        assert model.download()["y"].tolist() == SQUARES
        other.run({"x": np.zeros((10, 4))})
        for step in (model.execute, model.download):
            with pytest.raises(cldnnrt.Error, match="another model"):
                step()


def test_state_belongs_to_one_instance():
    with cldnnrt.Engine() as engine:
        first, second = engine.load(COUNTER), engine.load(COUNTER)
        result = first.run(STEP)["y"]
        assert second.run(STEP)["y"].tolist() == [2, 3, 4, 5]
        first.warmup()
        assert first.run(STEP)["y"].tolist() == [3, 4, 5, 6]
        assert result.tolist() == first.clone().run(STEP)["y"].tolist() == [2, 3, 4, 5]
        first.reset()
        assert first.run(STEP)["y"].tolist() == [2, 3, 4, 5]


def test_a_clone_has_its_own_arena_and_outlives_the_original():
    model = cldnnrt.load(SQUARE)
    with model.clone() as twin:
        assert model.engine.device_bytes == 2 * 48 + 16
        twin.upload(ONES)
        model.run({"x": np.zeros((1, 4))})
        model.close()
        twin.execute()
        assert twin.download()["y"].tolist() == SQUARES
    assert model.engine.device_bytes == 0


def test_an_arena_over_the_largest_allocation_is_split():
    offsets = (0, 1028, 4000)
    blocks = tuple(Block("block", offset, 1024, 0, 2) for offset in offsets)
    data = bundles.pack(bundles.square_plan(64, blocks=blocks, arena_bytes=5024))
    x = np.arange(256, dtype=np.float32).reshape(64, 4)
    with cldnnrt.load(data, device_with(max_allocation=1500)) as model:
        np.testing.assert_array_equal(debug.run_poisoned(model, {"x": x})["y"], x * SQUARES)
        assert model.engine.device_bytes == 16 + sum(1024 + offset % 128 for offset in offsets)


@pytest.mark.parametrize("limit", [{"max_allocation": 100}, {"global_memory": 400}])
def test_too_little_memory_is_refused_and_leaves_the_engine_usable(limit):
    with cldnnrt.Engine(device_with(**limit)) as engine:
        model = engine.load(SQUARE)
        with pytest.raises(DeviceError, match="out of memory"):
            engine.load(WIDE)
        assert engine.device_bytes == 64
        assert model.run(ONES)["y"].tolist() == SQUARES


def test_transfers_through_pinned_memory():
    x = np.arange(1_300_001, dtype=np.float32)
    data = bundles.pack(bundles.identity_plan(x.shape, "f32", x.nbytes))
    with cldnnrt.load(data, device_with(shares_host_memory=False)) as model:
        first, second = model.run({"x": x})["y"], model.run({"x": -x})["y"]
    np.testing.assert_array_equal([first, second], [x, -x])


def test_threads_get_the_serial_results():
    def work(seed):
        model = models[seed % len(models)]
        values = np.random.default_rng(seed).random((1000, 1, 4), np.float32)
        results = [model.run({"x": x})["y"] for x in values]
        return np.array_equal(results, values * bundles.WEIGHTS * bundles.WEIGHTS)

    with cldnnrt.Engine() as engine, ThreadPoolExecutor(8) as pool:
        models = [engine.load(SQUARE), engine.load(SQUARE)]
        models.append(models[0].clone())
        assert all(pool.map(work, range(8)))


def test_a_timeout_raises_and_the_model_recovers():
    with cldnnrt.load(bundles.pack(bundles.spin_plan())) as model:
        model.warmup()
        assert model.run({"x": 2}, timeout=30)["y"] == 1.5
        started = time.monotonic()
        with pytest.raises(DeviceError, match="timeout expired"):
            model.run({"x": 400_000_000}, timeout=0.02)
        with pytest.raises(DeviceError, match="still busy"):
            model.run({"x": 1})
        gave_up = time.monotonic()
        model.queue.finish()
        assert gave_up - started < time.monotonic() - gave_up
        assert model.run({"x": 1})["y"] == 1


def test_a_status_set_by_a_kernel_fails_that_run_only():
    with cldnnrt.load(bundles.pack(bundles.spin_plan())) as model:
        with pytest.raises(DeviceError, match="status 7"):
            model.run({"x": -1})
        model.upload({"x": -1})
        with pytest.raises(DeviceError, match="status 7"):
            model.execute()
            model.download()
        assert model.run({"x": 1})["y"] == 1


def test_a_lost_device_is_a_device_error(monkeypatch):
    def lost(*arguments):
        raise cl.RuntimeError(
            cl._cl._ErrorRecord("clEnqueueNDRangeKernel", cl.status_code.OUT_OF_RESOURCES, "")
        )

    with cldnnrt.load(SQUARE) as model:
        monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lost)
        with pytest.raises(DeviceError, match="was lost"):
            model.run(ONES)


def test_an_interrupted_run_cannot_be_resumed(monkeypatch):
    def interrupt_after(*arguments):
        enqueue(*arguments)
        raise KeyboardInterrupt

    enqueue = cl.enqueue_nd_range_kernel
    with cldnnrt.load(bundles.pack(bundles.spin_plan())) as model:
        model.upload({"x": -1})
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(cl, "enqueue_nd_range_kernel", interrupt_after)
            model.execute()
        with pytest.raises(cldnnrt.Error, match="upload"):
            model.execute()
        assert model.run({"x": 1})["y"] == 1  # the status of the abandoned run is gone


def test_a_clone_can_be_cloned_while_the_original_is_in_use():
    with cldnnrt.load(SQUARE) as model, ThreadPoolExecutor(1) as other:
        twin = model.clone()
        with model._turn():
            assert other.submit(twin.clone).result(timeout=30).run(ONES)["y"].tolist() == SQUARES


FORKING = """
import os, sys, cldnnrt
model = cldnnrt.load("model.pkg")
if os.fork() == 0:
    for use in (lambda: model.run({"x": [[1, 1, 1, 1]]}), lambda: cldnnrt.load("model.pkg"), model.clone):
        try:
            use()
        except cldnnrt.DeviceError as error:
            print(error, flush=True)
    model.close()
    sys.exit()
os.wait()
print(model.run({"x": [[1, 1, 1, 1]]})["y"].tolist())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_use_after_fork_is_an_error(python, tmp_path):
    (tmp_path / "model.pkg").write_bytes(SQUARE)
    printed = python("-c", FORKING).stdout
    assert printed.count("'spawn'") == 3
    assert "[[1.0, 4.0, 9.0, 16.0]]" in printed


def test_a_model_travels_by_path_or_bytes_and_digest(python, tmp_path):
    path = tmp_path / "model.pkg"
    path.write_bytes(SQUARE)
    by_path, by_bytes = (pickle.dumps(cldnnrt.load(source)) for source in (path, SQUARE))
    assert len(by_path) < len(SQUARE) < len(by_bytes)
    (tmp_path / "sent").write_bytes(by_path)
    worker = "import pickle; print(pickle.load(open('sent', 'rb')).run({'x': [[1, 1, 1, 1]]})['y'].sum())"
    assert python("-c", worker).stdout == "30.0\n"
    path.write_bytes(WIDE)
    assert pickle.loads(by_bytes).run(ONES)["y"].tolist() == SQUARES
    with pytest.raises(cldnnrt.BundleError, match="digest"):
        pickle.loads(by_path).run(ONES)


@pytest.mark.parametrize("shares_host_memory", [True, False])
def test_loads_leave_nothing_with_the_driver(monkeypatch, shares_host_memory):
    monkeypatch.setattr(driver_device(), "shares_host_memory", shares_host_memory)
    context = cl.Context([driver_device().handle])
    if driver_device().platform != "Portable Computing Language":
        pytest.skip("needs PoCL, where every object counts as a reference to its context")
    for _ in range(20):
        with cldnnrt.load(SQUARE, context) as model:
            model.run(ONES)
            assert context.reference_count > 1
    del model
    gc.collect()
    deadline = time.monotonic() + 10  # the driver's threads drop finished commands in their own time
    while context.reference_count > 1 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert context.reference_count == 1


@pytest.mark.parametrize("compute_capability", [None, 90])
def test_no_thread_is_made_for_one_load(monkeypatch, compute_capability):
    """NVIDIA's driver never frees what it keeps for a thread. This notices on any device."""
    builders, build = [], Programs._build
    monkeypatch.setattr(Programs, "_build", lambda *given: builders.append(current_thread()) or build(*given))
    cldnnrt.load(SQUARE, device_with(compute_capability=compute_capability)).close()
    assert [builder.is_alive() for builder in builders] == [True]


PEAK = """
import re, cldnnrt
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
cldnnrt.load("small.pkg").warmup()
before = peak()
model = cldnnrt.load("large.pkg")
model.warmup()
print(peak() - before)
"""


@needs_proc
def test_loading_needs_little_more_than_the_weights(python, tmp_path):
    weights = np.ones(25_000_000, np.float32)
    writer.write(bundles.contents(bundles.square_plan(), weights=weights), tmp_path / "large.pkg")
    (tmp_path / "small.pkg").write_bytes(SQUARE)
    assert int(python("-c", PEAK).stdout) < 1.2 * weights.nbytes


def test_debug_tools_see_inside_a_run():
    with cldnnrt.load(SQUARE) as model:
        debug.run_poisoned(model, {"x": np.full((1, 4), np.nan)})
        debug.run_until(model, ONES, 1)
        middle, last = (np.frombuffer(debug.read_block(model, block), np.float32) for block in (1, 2))
        assert middle.tolist() == [1, 2, 3, 4]
        assert np.isnan(last).all()
        assert [0 < seconds < 1 for seconds in debug.launch_times(model, 3)] == [True, True]
    plan = bundles.square_plan()
    with cldnnrt.load(bundles.pack(replace(plan, launches=plan.launches[1:], groups=()))) as model:
        assert np.isnan(debug.run_poisoned(model, ONES)["y"]).all()


@needs_proc
@pytest.mark.usefixtures("on_a_cpu_driver")
def test_a_cpu_reads_the_weights_of_a_read_only_file_in_place(tmp_path):
    def anonymous_bytes():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    path, weights = tmp_path / "model.pkg", np.full(25_000_000, 3, np.float32)
    writer.write(bundles.contents(bundles.square_plan(), weights=weights), path)
    expected = cldnnrt.load(path).run(ONES)["y"]
    path.chmod(0o444)
    before = anonymous_bytes()
    with cldnnrt.load(path) as model:
        assert np.array_equal(model.run(ONES)["y"], expected)
        assert anonymous_bytes() - before < weights.nbytes / 5
        path.chmod(0o644)
        assert np.array_equal(model.run(ONES)["y"], expected)
        path.write_bytes(SQUARE)
        with pytest.raises(cldnnrt.BundleError, match="overwritten"):
            model.run(ONES)
