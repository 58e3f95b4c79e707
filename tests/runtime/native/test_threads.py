"""A model's threads: how many, how long they live, and that they never show in its results."""

import os
import pickle
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import cldnnrt
from tests.frontends.onnx.models import assert_same, in_onnx_runtime, normal
from tests.runtime.native import bundles
from tests.runtime.native.bundles import assert_identical


def test_any_number_of_threads_gives_the_same_bits():
    model, feeds = bundles.network()
    alone = cldnnrt.load(bundles.compiled_network(), threads=1).run(feeds)
    assert_same(alone, in_onnx_runtime(model, feeds), 1e-4)
    for threads in (2, 3, 5, 7, 16, 64, 1024):
        with cldnnrt.load(bundles.compiled_network(), threads=threads) as loaded:
            for _ in range(3):
                assert_identical(loaded.run(feeds), alone)


@pytest.mark.parametrize("has_unknown_cycles", [False, True])
@pytest.mark.parametrize("threads", [1, 2, 3, 6, 23, 70])
def test_each_group_runs_once_and_after_the_step_before(threads, has_unknown_cycles):
    with cldnnrt.load(bundles.mixer(300, has_unknown_cycles), threads=threads) as model:
        for seed in range(4):
            inputs, expected = bundles.mixed(seed)
            for _ in range(1 if has_unknown_cycles else 5):
                assert_identical(model.run(inputs), expected)


@pytest.mark.parametrize("threads", [2, 9])
def test_a_run_that_is_stopped_anywhere_leaves_nothing_for_the_next(threads):
    inputs, expected = bundles.mixed(0, 40)
    with cldnnrt.load(bundles.mixer(40), threads=threads) as model:
        for timeout in np.geomspace(1e-6, 1e-2, 150):
            with suppress(cldnnrt.DeviceError):
                assert_identical(model.run(inputs, timeout=timeout), expected)
            assert_identical(model.run(inputs), expected)


def test_workers_that_are_just_falling_asleep_miss_no_run():
    inputs, expected = bundles.mixed(0, 8)
    with cldnnrt.load(bundles.mixer(8), threads=6) as model:
        for _ in range(3000):
            assert_identical(model.run(inputs), expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="knows only x86's fenv_t")
def test_the_callers_rounding_and_flushing_neither_count_nor_change(script):
    inputs = {"x": normal(2048, 64) * np.float32(1e-40)}
    expected = cldnnrt.load(bundles.dense(2048), threads=1).run(inputs)
    assert 0 < expected["y"].max() < np.finfo(np.float32).tiny
    script(
        """
        libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(mode)
        mode[7] |= 0xE040  # flush to zero, round toward zero, denormals are zero
        libm.fesetenv(mode)
        for threads in (1, 4):
            assert identical(cldnnrt.load(bundle, threads=threads).run(inputs), expected)
            assert not np.abs(inputs["x"] * np.float32(2)).view(np.uint32).any()
        """,
        bundle=bundles.dense(2048),
        inputs=inputs,
        expected=expected,
    )


@pytest.mark.parametrize("threads", [0, -1, 1025, 2.0, "2"])
def test_an_impossible_number_of_threads_is_refused(threads):
    with pytest.raises(cldnnrt.Error, match="threads must be a whole number from 1 to 1024"):
        cldnnrt.load(bundles.dense(1), threads=threads)


def test_a_small_model_starts_no_thread(script):
    script(
        """
        before, model = tasks(), cldnnrt.load(bundle, threads=16)
        model.run({"x": np.ones((1, 64), np.float32)})
        assert tasks() == before
        """,
        bundle=bundles.dense(1),
    )


def test_threads_end_with_their_model(script):
    script(
        """
        before = tasks()
        for end in ("model.close()", "model.engine.close()", "del model", "model.me = model; del model"):
            model = cldnnrt.load(bundle, threads=5)
            model.run(rounds(0)), model.run(rounds(0))
            assert len(tasks() - before) == 4
            exec(end)
            if "me =" in end:
                gc.collect()
            until(lambda: tasks() == before)
        """,
        bundle=bundles.counter(),
    )


def test_idle_workers_sleep(script):
    script(
        """
        def usage():
            texts = [open(f"/proc/self/task/{each}/stat").read().rpartition(")")[2].split() for each in own]
            return [(fields[0], fields[11], fields[12]) for fields in texts]  # state, user and system time

        before, model = tasks(), cldnnrt.load(bundle, threads=5)
        model.run(rounds(10))
        own = tasks() - before
        until(lambda: all(state == "S" for state, *_ in usage()))
        asleep = usage()
        time.sleep(0.2)
        assert len(own) == 4 and usage() == asleep
        """,
        bundle=bundles.counter(),
    )


def test_by_default_there_is_a_thread_for_each_core_of_the_affinity(script):
    script(
        """
        from cldnnrt.native.cores import usable_cores

        before, model = tasks(), cldnnrt.load(bundle)
        model.run(rounds(0))
        assert len(tasks() - before) == usable_cores() - 1
        os.sched_setaffinity(0, [core])
        before, other = tasks(), cldnnrt.load(bundle)
        other.run(rounds(0))
        assert tasks() == before
        """,
        bundle=bundles.counter(),
        core=min(os.sched_getaffinity(0)),
    )


def test_a_caller_with_the_smallest_stack_runs_whole_tiles(script):
    _, feeds = bundles.network()
    script(
        """
        model, results = cldnnrt.load(bundle, threads=1), []
        threading.stack_size(32 << 10)
        caller = threading.Thread(target=lambda: results.append(model.run(feeds)))
        caller.start(), caller.join()
        assert identical(results[0], model.run(feeds))
        """,
        bundle=bundles.compiled_network(),
        feeds=feeds,
    )


@pytest.mark.parametrize("sharing", ["model", "clones", "engine"])
def test_many_callers_each_get_their_own_result(sharing):
    engine = cldnnrt.Engine()
    first = engine.load(bundles.mixer(8), threads=3)
    another = {"model": lambda: first, "clones": first.clone, "engine": lambda: engine.load(bundles.mixer(8))}

    def call(seed):
        model, (inputs, expected) = another[sharing](), bundles.mixed(seed, 8)
        for _ in range(100):
            assert_identical(model.run(inputs), expected)

    with engine, ThreadPoolExecutor(6) as callers:
        list(callers.map(call, range(12)))


def test_a_pickled_model_keeps_its_threads(script):
    script(
        """
        before, model = tasks(), pickle.loads(pickled)
        assert model.run(rounds(0))["y"][0] == 1 and model.clone().run(rounds(0))["y"][0] == 1
        until(lambda: len(tasks() - before) == 6)
        """,
        pickled=pickle.dumps(cldnnrt.load(bundles.counter(), threads=7)),
    )
