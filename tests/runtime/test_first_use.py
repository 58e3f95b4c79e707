"""Each plan tests itself when it is first built, and a target that fails gives way."""

import pickle
import time
from dataclasses import replace

import numpy as np
import pytest

import cldnnrt
from cldnnrt import DeviceError, selftest
from cldnnrt.format import Expected, Golden, Program, State
from tests.runtime import bundles
from tests.support.devices import device_with

RIGHT = bundles.square_plan(golden=bundles.GOLDEN)
WIDE = bundles.square_plan(2, golden=bundles.COMPACT)
FAULTY = bundles.faulty_plan(target="faulty")
ONE, TWO = {"x": np.ones((1, 4))}, {"x": np.ones((2, 4))}
SQUARES = [[1, 4, 9, 16]]


def pack(*plans, **options):
    return bundles.pack(*plans, blobs=bundles.COMPACT_BLOBS, **options)


@pytest.fixture
def tested(monkeypatch):
    """The target and index of each plan whose goldens have run."""
    found, real = [], selftest._failures

    def spy(instance, index, blobs):
        found.append((instance.plans[0].target, index))
        return real(instance, index, blobs)

    monkeypatch.setattr(selftest, "_failures", spy)
    return found


@pytest.mark.parametrize("verify", [None, True])
def test_a_wrong_target_gives_way_and_a_right_one_is_tested_once(tested, verify):
    with pytest.raises(DeviceError, match="wrong answer"):
        cldnnrt.load(pack(FAULTY), verify=verify)
    tested.clear()
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="wrong answer"):
            assert cldnnrt.load(pack(FAULTY, RIGHT), verify=verify).target == "generic"
    assert tested == [("faulty", 0), ("generic", 0), ("faulty", 0)]


def test_a_pass_counts_for_one_bundle_and_driver(tested):
    cldnnrt.load(pack(RIGHT))
    cldnnrt.load(pack(RIGHT), device_with(driver_version="next"))
    assert len(tested) == 2
    with pytest.raises(DeviceError, match="wrong answer"):
        cldnnrt.load(pack(RIGHT, weights=[1, 2, 3, 5]))


def test_the_test_can_be_skipped_also_in_a_worker():
    model = pickle.loads(pickle.dumps(cldnnrt.load(pack(FAULTY), verify=False)))
    assert model.run(ONE)["y"].tolist() == [[1, 2, 3, 4]]


def test_several_plans_are_tested_at_first_use_and_not_again_by_clones(tested, tmp_path, monkeypatch):
    path = tmp_path / "model.pkg"
    path.write_bytes(pack(RIGHT, WIDE))
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(path / "unwritable"))
    model = cldnnrt.load(path)
    path.write_bytes(b"overwritten")
    assert tested == []
    for each in (model, model, model.clone()):
        assert each.run(TWO)["y"].tolist() == SQUARES * 2
    assert tested == [("generic", 1)]
    model.warmup()
    assert tested == [("generic", 1), ("generic", 0)]


@pytest.mark.parametrize("use", [lambda m: m.run(ONE), lambda m: m.upload(ONE), cldnnrt.Model.prepare])
def test_a_wrong_plan_is_never_used(use):
    model = cldnnrt.load(pack(WIDE, bundles.faulty_plan()))
    for _ in range(2):
        with pytest.raises(DeviceError, match="wrong answer"):
            use(model)
    assert model.run(TWO)["y"].tolist() == SQUARES * 2


@pytest.mark.parametrize(
    ("golden", "message"),
    [
        (bundles.COMPACT, r"output 'y' differs in 1 of 2 elements, most at \[1, 2\]: 25.0, expected 9.0"),
        (replace(bundles.COMPACT, outputs={}), r"tensor 'middle' differs .* \[1, 2\]: 5.0, expected 3.0"),
    ],
)
def test_repeated_inputs_sampled_outputs_and_probes(golden, message):
    plan = replace(WIDE, golden=golden)
    assert cldnnrt.load(pack(plan, weights=[99, 2, 3, 99]), verify=True).self_test()
    with pytest.raises(DeviceError, match=message):
        cldnnrt.load(pack(plan, weights=[1, 2, 5, 4]))


def test_a_sampled_output_must_have_its_whole_shape():
    golden = replace(bundles.COMPACT, outputs={"y": replace(bundles.SAMPLED, shape=(4, 2))})
    with pytest.raises(DeviceError, match=r"has shape \(2, 4\), expected \(4, 2\)"):
        cldnnrt.load(pack(replace(WIDE, golden=golden)))


def test_a_timeout_does_not_count_the_test(monkeypatch):
    def take_an_hour(*arguments):
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 3600)
        return real(*arguments)

    clock, real = time.monotonic, selftest._failures
    monkeypatch.setattr(selftest, "_failures", take_an_hour)
    spinning = replace(bundles.spin_plan(), golden=Golden({"x": 1}, {"y": Expected(2, (), 0, 0)}))
    data = bundles.pack(spinning, spinning, blobs=[bundles.blob(2, "i4"), bundles.blob(1.5)])
    assert cldnnrt.load(data, timeout=600).run({"x": 10_000_000})["y"] == 2


@pytest.mark.parametrize("second", [FAULTY, bundles.with_program(replace(RIGHT, target="faulty"), 1)])
def test_a_target_gives_way_in_the_middle_of_the_work_with_its_state(second):
    counter = bundles.counter_plan(golden=Golden({"x": 0}, {"y": Expected(7, (4,), 0, 0)}))
    data = bundles.pack(
        *(replace(counter, target="faulty"), second, counter, RIGHT),
        blobs=(*bundles.COMPACT_BLOBS, bundles.blob([2, 4, 6, 8])),
        programs=(bundles.PROGRAM, Program("nonsense")),
    )
    with cldnnrt.load(data) as model:
        model.run({"x": [10] * 4})
        twin = model.clone()
        assert model.target == "faulty"
        for each, total in ((model, [11, 12, 13, 14]), (twin, [1, 2, 3, 4])):
            with pytest.warns(RuntimeWarning, match="'faulty' failed"):
                assert each.run(ONE)["y"].tolist() == SQUARES
            assert each.target == "generic"
            assert each.run({"x": [0] * 4})["y"].tolist() == total
        twin.close()
    assert model.engine.device_bytes == 0


def test_a_target_with_other_states_does_not_take_over():
    first = bundles.counter_plan(target="faulty")
    other = replace(bundles.counter_plan(), states=(State("total", 32),))
    model = cldnnrt.load(pack(first, FAULTY, other, RIGHT))
    with pytest.warns(RuntimeWarning), pytest.raises(DeviceError, match="cannot take over"):
        model.run(ONE)


def test_a_load_keeps_what_another_model_has_uploaded():
    with cldnnrt.Engine() as engine:
        model = engine.load(bundles.pack(bundles.square_plan()))
        model.upload({"x": np.full((1, 4), 2)})
        engine.load(pack(WIDE))
        model.execute()
        engine.load(pack(RIGHT))
        assert model.download()["y"].tolist() == [[2, 8, 18, 32]]
