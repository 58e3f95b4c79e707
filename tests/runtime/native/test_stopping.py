"""Timeouts, signals and the interpreter's exit, in the middle of a run."""

from contextlib import suppress

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.bundle import writer
from tests.runtime.native import bundles
from tests.runtime.native.bundles import ENDLESS, rounds
from tests.support.commands import data, input_layout, layer, topology

_SIGNAL_IN_RUN = """
def signal_in_run(number):
    def send():
        until(lambda: is_in_run(threading.main_thread()))
        os.kill(os.getpid(), number)

    threading.Thread(target=send).start()
"""


@pytest.mark.parametrize("threads", [1, 2, 9])
@pytest.mark.parametrize("cycles", [10**12, 0])
def test_a_timeout_leaves_the_state_and_a_usable_model(threads, cycles):
    bundle = writer.to_bytes(bundles.native(bundles.counter_plan(cycles)))
    with cldnnrt.load(bundle, threads=threads) as model:
        for total in range(1, 7, 2):
            assert set(model.run(rounds(0))["y"]) == {total}
            assert set(model.run(rounds(0))["y"]) == {total + 1}
            with pytest.raises(cldnnrt.DeviceError, match="timeout expired"):
                model.run(rounds(ENDLESS // (1 if cycles else 20)), timeout=0.02)
            while model._arena.is_overdue():  # a step of unknown length has few and long tickets
                pass


@pytest.mark.parametrize("threads", [1, 4])
def test_the_state_counts_just_the_runs_that_returned(threads):
    primitives = [
        input_layout("x", 512, 512),
        data("w", np.full((512, 512), 1 / 512)),
        layer("first", "fully_connected", "x", "w"),
        layer("second", "fully_connected", "first", "w"),
    ]
    for name, source in (("early", "first"), ("late", "second")):
        primitives += [
            layer(f"{name}.total", "mutable_data", name, shape=[512, 512]),
            layer(name, "eltwise", source, f"{name}.total", mode="sum"),
        ]
    bundle = cldnnc.compile(topology(*primitives, outputs=["early", "late"]), bundles.HOST.name).to_bytes()
    inputs, returned = {"x": np.ones((512, 512), np.float32)}, 0
    with cldnnrt.load(bundle, threads=threads) as model:
        for timeout in np.geomspace(1e-5, 10, 60):
            with suppress(cldnnrt.DeviceError):
                model.run(inputs, timeout=timeout)
                returned += 1
        results = model.run(inputs)
    assert 0 < returned < 60
    assert {*results["early"].flat, *results["late"].flat} == {returned + 1}


@pytest.mark.parametrize("threads", [1, 4])
def test_ctrl_c_leaves_the_state_and_a_usable_model(script, threads):
    script(
        """
        exec(helper)
        model = cldnnrt.load(bundle, threads=threads)
        for total in (1, 2):
            signal_in_run(signal.SIGINT)
            try:
                model.run(rounds(endless))
            except KeyboardInterrupt:
                assert set(model.run(rounds(0))["y"]) == {total}
            else:
                raise AssertionError
        """,
        helper=_SIGNAL_IN_RUN,
        bundle=bundles.counter(),
        endless=ENDLESS,
        threads=threads,
    )


def test_ctrl_c_while_weights_are_packed_stops_the_workers(script):
    script(
        """
        from cldnnrt.native.team import Team

        def interrupted(team, job, microseconds, start=Team.start):
            start(team, job, 0)
            raise KeyboardInterrupt

        engine, inputs, start = cldnnrt.Engine(), {"x": np.ones((1, 64), np.float32)}, Team.start
        before, Team.start = tasks(), interrupted
        try:
            engine.load(bundle, threads=4)
        except KeyboardInterrupt:
            Team.start = start
        gc.collect()
        until(lambda: tasks() == before)
        assert identical(engine.load(bundle).run(inputs), cldnnrt.load(bundle).run(inputs))
        """,
        bundle=bundles.dense(1, 16384, "portable"),
    )


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(
    ("handler", "outcome"),
    [
        ("model.close(), sys.exit('bye')", "bye"),
        ("model.close()", "the model was closed during its run"),
        ("model.run(rounds(0))", "in the middle of a run"),
        ("other.run(rounds(0))", "in the middle of a run"),
    ],
)
def test_a_signals_handler_cannot_pull_the_memory_from_under_a_run(script, handler, outcome, threads):
    printed = script(
        """
        exec(helper)
        engine = cldnnrt.Engine()
        model, other = (engine.load(bundle, threads=threads) for _ in range(2))
        signal.signal(signal.SIGTERM, lambda *_: eval(handler))
        signal_in_run(signal.SIGTERM)
        try:
            model.run(rounds(endless))
        except (SystemExit, cldnnrt.Error) as error:
            print(error)
        assert set(other.run(rounds(0))["y"]) == {1}
        """,
        helper=_SIGNAL_IN_RUN,
        bundle=bundles.counter(),
        endless=ENDLESS,
        handler=handler,
        threads=threads,
    )
    assert outcome in printed


def test_the_process_ends_well_with_models_open_and_running(script):
    script(
        """
        import atexit

        def again_and_again(model):
            while True:
                model.run(rounds(0))

        idle, closed_late = (cldnnrt.load(bundle, threads=4) for _ in range(2))
        idle.run(rounds(0)), closed_late.run(rounds(0))
        atexit.register(lambda: (closed_late.run(rounds(0)), closed_late.close()))
        threading.Thread(target=again_and_again, args=[idle.clone()], daemon=True).start()
        long = threading.Thread(target=idle.clone().run, args=[rounds(endless)], daemon=True)
        long.start()
        until(lambda: is_in_run(long))
        """,
        bundle=bundles.counter(),
        endless=ENDLESS,
    )
