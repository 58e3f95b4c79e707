"""Sizes that vary from run to run, in the Python runtime."""

from functools import cache

import numpy as np
import pyopencl.array as cl_array
import pytest

import cldnnc
import cldnnrt
from cldnnrt.format import Range
from tests.frontends.onnx.models import floats, normal, parse
from tests.runtime import bundles
from tests.support.devices import driver_target

MODEL = parse(
    "g (float[n, 2, w] x) => (float[n, 2, w] same, float[n, 2, half] pooled, int64[3, k] at) { same = Relu(x)"
    " pooled = MaxPool<kernel_shape = [2], strides = [2]>(x) g = Greater(x, zero) at = NonZero(g) }",
    zero=floats(0),
)
DIMS = {"n": "0..4", "w": "2..9"}


@cache
def compiled(target, outputs=None):
    return cldnnc.compile(MODEL, target, dims=DIMS, outputs=outputs).to_bytes()


def assert_right(results, x):
    pairs = x[..., : x.shape[2] // 2 * 2].reshape(*x.shape[:2], x.shape[2] // 2, 2)
    expected = {"same": np.maximum(x, 0), "pooled": pairs.max(3), "at": np.array(np.nonzero(x > 0))}
    assert list(results) == list(expected)[: len(results)]
    for name, result in results.items():
        np.testing.assert_array_equal(result, expected[name], strict=True)


@pytest.mark.parametrize("outputs", [None, ("same",)], ids=["found", "given"])
def test_sizes_change_and_repeat(target, outputs):
    with cldnnrt.load(compiled(target, outputs)) as model:
        for seed, (n, w) in enumerate([(4, 9), (1, 3), (1, 3), (1, 3), (3, 2), (0, 5), (0, 5), (2, 3)]):
            x = normal(n, 2, w, seed=seed)
            assert_right(model.run({"x": x}), x)
            if seed == 2:
                model.reset()


def test_an_upload_keeps_its_sizes_whatever_runs_aside(target):
    x = normal(3, 2, 4)
    with cldnnrt.load(compiled(target)) as model:
        model.upload({"x": x})
        model.warmup()
        assert model.self_test()
        model.execute()
        assert model.self_test()
        assert_right(model.download(), x)
        assert_right(model.download(), x)


def test_models_of_one_engine_keep_their_own_sizes():
    with cldnnrt.Engine() as engine:
        first = engine.load(compiled("auto"))
        models = [first, engine.load(compiled("auto")), first.clone()]
        for _ in range(3):
            for n, model in enumerate(models, 1):
                x = normal(n, 2, 2 * n)
                assert_right(model.run({"x": x}), x)


def test_the_ports_show_their_ranges():
    with cldnnrt.load(compiled("auto")) as model:
        assert model.inputs["x"].shape == (4, 2, 9)
        assert model.inputs["x"].ranges == (Range("n", 0, 4, 2), None, Range("w", 2, 9, 5))
        assert model.outputs["pooled"].ranges == (Range("n", 0, 4, 2), None, Range("", 0, 4, 4))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 2, 10), r"Axis 2 of 'x' has size 10, outside the range 2\.\.9"),
        ((1, 2, 1), r"outside the range 2\.\.9"),
        ((1, 3, 4), r"\('n' in 0\.\.4, 2, 'w' in 2\.\.9\)"),
        ((2, 5), "lacks the batch axis"),
        ((1, 5, 2), "looks channels-last"),
    ],
)
def test_a_misfit_gives_the_range(shape, message):
    with cldnnrt.load(compiled("auto")) as model, pytest.raises(cldnnrt.InputError, match=message):
        model.run({"x": normal(*shape)})


def test_inputs_that_share_a_range_must_agree():
    model = parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    loaded = cldnnrt.load(cldnnc.compile(model, dims={"n": "1..5"}).to_bytes())
    with loaded, pytest.raises(cldnnrt.InputError, match="'n' is 2 in 'a', but 3 in 'b'"):
        loaded.run({"a": normal(2), "b": normal(3)})


def test_device_arrays_need_room_only_for_the_actual_size():
    with cldnnrt.load(compiled(driver_target())) as model:
        for x in (normal(3, 2, 5), -np.abs(normal(1, 2, 2))):
            out = {name: cl_array.empty(model.queue, x.shape, x.dtype) for name, x in model.outputs.items()}
            out["same"] = exact = cl_array.empty(model.queue, x.shape, x.dtype)
            results = model.run({"x": cl_array.to_device(model.queue, x)}, out=out)
            assert results["same"] is exact
            assert_right({name: array.get() for name, array in results.items()}, x)
        with pytest.raises(
            cldnnrt.InputError, match=r"'same', of shape \(1, 2, 2\), has no room for \(2, 2, 2\)"
        ):
            model.run({"x": normal(2, 2, 2)}, out=out)


def test_a_result_without_room_leaves_the_state_as_it_was():
    with cldnnrt.load(bundles.pack(bundles.ranged_plan())) as model:
        out = {"y": cl_array.empty(model.queue, (2,), np.float32)}
        with pytest.raises(cldnnrt.InputError, match="no room"):
            model.run({"x": [1, 2, 3]}, out=out)
        assert model.run({"x": [1, 0, 3]}, out=out)["y"].get().tolist() == [1, 3]
        with pytest.raises(cldnnrt.DeviceError, match="computed the shape"):
            model.run({"x": [-7]})


@pytest.mark.parametrize(("most", "waits"), [(4, [1, 1, 1, 1, 1]), (20_000, [2, 1, 2, 1, 2])])
def test_a_driver_is_waited_for_twice_only_when_a_large_result_is_a_surprise(most, waits, monkeypatch):
    runs = [[1, 2, 0], [1, 2, 0], [1, 2, 3], [0, 0, 3], [1, 2]]
    with cldnnrt.load(bundles.pack(bundles.ranged_plan(most))) as model:
        for _ in range(4):  # the first runs are watched more closely
            model.run({"x": [0]})
        model.reset()
        transfers, counts = model._open().transfers, []
        finish = transfers.finish
        monkeypatch.setattr(transfers, "finish", lambda: (counts.append(number), finish()))
        for number, x in enumerate(runs):
            assert model.run({"x": x})["y"].tolist() == [value + number for value in x if value]
    assert np.bincount(counts).tolist() == waits
