"""A native model goes on in a forked process, and in its parent."""

import pytest

from tests.runtime.native import bundles


@pytest.fixture
def mixer():
    inputs, expected = bundles.mixed(0, 8)
    return {"bundle": bundles.mixer(8), "inputs": inputs, "expected": expected}


def test_before_and_after_runs_and_in_a_grandchild(script, mixer):
    script(
        """
        def work(depth):
            if depth:
                in_child(lambda: work(depth - 1))
            for _ in range(3):
                assert identical(model.run(inputs), expected) and identical(twin.run(inputs), expected)
            assert len(tasks()) >= 7  # it has workers of its own
            if depth:
                in_child(lambda: work(depth - 1))

        model = cldnnrt.load(bundle, threads=4)
        twin = model.clone()
        work(2)
        assert identical(model.run(inputs), expected)
        """,
        **mixer,
    )


def test_a_child_may_close_or_drop_the_model(script, mixer):
    script(
        """
        def reload():
            model.close()
            assert identical(cldnnrt.load(bundle, threads=4).run(inputs), expected)

        model = cldnnrt.load(bundle, threads=4)
        model.run(inputs)
        for end in (model.close, reload, lambda: (model.run(inputs), model.close())):
            in_child(end)
        if not os.fork():
            del model, end
            os._exit(0)
        assert os.wait()[1] == 0 and identical(model.run(inputs), expected)
        """,
        **mixer,
    )


def test_a_child_that_collects_a_model_at_once_joins_no_thread_of_the_parent(script, mixer):
    script(
        """
        os.register_at_fork(after_in_child=gc.collect)  # comes before the runtime's own
        from cldnnrt.native import system

        gc.disable()
        model, parent, join = cldnnrt.load(bundle, threads=4), os.getpid(), system.join_thread
        system.join_thread = lambda thread: join(thread) if os.getpid() == parent else os._exit(3)
        model.run(inputs)
        model.me = model
        del model
        in_child(lambda: None)
        """,
        **mixer,
    )


def test_during_the_run_of_another_thread(script):
    script(
        """
        model = cldnnrt.load(bundle, threads=3)
        other = threading.Thread(target=model.run, args=[rounds(endless)], daemon=True)
        other.start()
        until(lambda: is_in_run(other))
        in_child(lambda: (model.run(rounds(1)), model.run(rounds(1)), model.close()))
        """,
        bundle=bundles.spinner(),
        endless=bundles.ENDLESS,
    )


def test_while_other_threads_load_run_and_close(script, mixer):
    script(
        """
        def churn():
            while True:
                with engine.load(bundle, threads=3) as own:
                    assert identical(own.run(inputs), expected)

        def work():
            assert identical(model.run(inputs), expected)
            assert identical(engine.load(bundle, threads=2).run(inputs), expected)

        engine = cldnnrt.Engine()
        model = engine.load(bundle, threads=3)
        work()
        threading.Thread(target=churn, daemon=True).start()
        for _ in range(40):
            in_child(work)
        """,
        **mixer,
    )


def test_each_process_goes_on_from_the_state_at_the_fork(script):
    script(
        """
        def expect(*totals):
            assert [set(model.run(rounds(0))["y"]) for _ in totals] == [{total} for total in totals]

        model = cldnnrt.load(bundle, threads=3)
        expect(1, 2)
        in_child(lambda: expect(3, 4, 5))
        expect(3)
        """,
        bundle=bundles.counter(),
    )


def test_a_child_gets_the_whole_state_of_a_busy_model(script):
    script(
        """
        def busy():
            while True:
                totals.append(model.run(inputs)["y"][0])

        def work():
            (total,) = set(model.run(rounds(0))["y"])
            assert len(totals) + 1 <= total <= len(totals) + 2

        model, totals, inputs = cldnnrt.load(bundle, threads=1), [], rounds(100)
        threading.Thread(target=busy, daemon=True).start()
        for _ in range(20):
            until(lambda before=len(totals): len(totals) > before + 2)
            in_child(work)
        """,
        bundle=bundles.counter(),
    )


def test_in_a_pool(script, mixer):
    script(
        """
        import multiprocessing

        def inherited(_):
            return model.run(inputs)

        model = cldnnrt.load(bundle, threads=3)
        model.run(inputs)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map(inherited, range(6)) + pool.map(model.run, [inputs] * 3)
        assert all(identical(each, expected) for each in results)
        """,
        **mixer,
    )


@pytest.mark.parametrize("target", [bundles.HOST.name, "portable"])
def test_after_opencl_was_opened(script, target):
    script(
        """
        def work():
            assert identical(model.run(inputs), expected)
            for request in ("cpu", ""):
                again = cldnnrt.load(bundle, request)
                assert again.device.is_native and identical(again.run(inputs), expected)

        import warnings
        warnings.filterwarnings("ignore", "(?s).*does not survive a fork")  # of a GPU, where there is one
        inputs = {"x": np.ones((1, 64), np.float32)}
        driven, model = cldnnrt.load(generic, ""), cldnnrt.load(bundle)
        expected = model.run(inputs)
        in_child(work)
        assert np.allclose(driven.run(inputs)["y"], expected["y"], atol=1e-4)
        """,
        bundle=bundles.dense(1, target=target),
        generic=bundles.dense(1, target="generic"),
    )
