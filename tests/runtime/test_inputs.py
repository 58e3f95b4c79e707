from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import cldnnrt
from cldnnc.bundle import debug
from cldnnrt import InputError
from cldnnrt.format import DTYPES
from tests.runtime import bundles

SQUARES = bundles.WEIGHTS**2


def echo(value, data_type="f32", shape=None):
    shape = np.shape(value) if shape is None else shape
    plan = bundles.identity_plan(shape, data_type, int(np.prod(shape)) * DTYPES[data_type].itemsize)
    with cldnnrt.load(bundles.pack(plan)) as model:
        return model.run({"x": value})["y"]


class Tensor:
    def __array__(self, dtype=None, copy=None):
        return np.ones((2, 3), np.float32)


GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize(
    ("value", "data_type"),
    [
        (np.asfortranarray(GRID), "f32"),
        (GRID[::-2, 1::2], "f32"),
        (np.broadcast_to(GRID[0], (3, 6)), "f32"),
        (GRID.astype(">f4"), "f32"),
        (GRID.astype(np.float64) / 7, "f16"),
        (GRID.tolist(), "f32"),
        (Tensor(), "f32"),
        (np.array([0, 255], np.uint8), "f32"),
        ([np.inf, np.nan], "f16"),
        ([0, 255], "u8"),
        ([0, 1], "bool"),
        (np.array([2**63 - 1], np.uint64), "i64"),
        (2.5, "f32"),
        ([], "i32"),
    ],
)
def test_arrays_are_converted(value, data_type):
    expected = np.asarray(value).astype(DTYPES[data_type])
    np.testing.assert_array_equal(echo(value, data_type), expected, strict=True)


@pytest.mark.parametrize(
    ("value", "data_type", "message"),
    [
        ([1.0], "i32", "has type float64, but the model takes int32"),
        ([1j], "f32", "complex128"),
        (["1"], "f32", "has type"),
        ([True], "f32", "has type bool"),
        ([256], "u8", "holds 256"),
        ([-1], "u64", "holds -1"),
        (np.array([2**63], np.uint64), "i64", "does not fit"),
        ([2], "bool", "holds 2"),
        ([2**24 + 1], "f32", "does not fit"),
        ([1e5], "f16", "does not fit"),
        ([[1], [2, 3]], "f32", "cannot be read"),
    ],
)
def test_lossy_conversions_are_refused(value, data_type, message):
    with pytest.raises(InputError, match=message):
        echo(value, data_type, (1,))


@pytest.mark.parametrize(
    ("shape", "hint"),
    [((1, 4, 5, 3), "channels-last"), ((4, 5, 3), "channels-last"), ((3, 4, 5), "batch axis"), ((60,), "")],
)
def test_a_wrong_shape_says_what_was_expected(shape, hint):
    with pytest.raises(InputError, match=rf"(?s)\(1, 3, 4, 5\).*{hint}"):
        echo(np.zeros(shape), shape=(1, 3, 4, 5))


def test_wrong_names():
    with cldnnrt.load(bundles.pack(bundles.square_plan())) as model:
        with pytest.raises(InputError, match="unknown input 'X'; missing input 'x'"):
            model.run({"X": GRID})
        with pytest.raises(InputError, match="a dict with the keys"):
            model.run(GRID)


def test_the_plan_is_chosen_by_shape():
    with cldnnrt.load(bundles.pack(bundles.square_plan(1), bundles.square_plan(3))) as model:
        assert [inputs["x"].shape for inputs, _ in model.signatures] == [(1, 4), (3, 4)]
        for rows in (GRID[:3, :4], GRID[:1, :4]):
            np.testing.assert_array_equal(model.run({"x": rows})["y"], rows * SQUARES)
        with pytest.raises(InputError, match=r"(?s)\(2, 4\).*\(1, 4\).*\(3, 4\)"):
            model.run({"x": GRID[:2, :4]})


def test_short_inputs_are_padded_to_the_next_plan_and_outputs_trimmed():
    plans = [bundles.square_plan(batch, padded=True) for batch in (5, 1, 3)]
    plans = [replace(plan, inputs={"x": replace(plan.inputs["x"], pad_value=-1)}) for plan in plans]
    with cldnnrt.load(bundles.pack(*plans)) as model:
        np.testing.assert_array_equal(model.run({"x": GRID[:2, :4]})["y"], GRID[:2, :4] * SQUARES)
        assert debug.current_plan(model).dims == {"batch": 3}
        assert np.frombuffer(debug.read_block(model, 0), np.float32)[8:].tolist() == [-1] * 4
        for shape in ((6, 4), (2, 3)):
            with pytest.raises(InputError, match="shorter along 'batch'"):
                model.run({"x": np.zeros(shape)})


def test_inputs_must_agree_on_a_padded_dimension():
    plan = bundles.square_plan(3, padded=True)
    plan = replace(plan, inputs=plan.inputs | {"mask": replace(plan.inputs["x"], block=1)})
    with cldnnrt.load(bundles.pack(plan)) as model, pytest.raises(InputError, match="same amount"):
        model.run({"x": np.zeros((2, 4)), "mask": np.zeros((3, 4))})


def test_an_output_is_trimmed_to_its_computed_length():
    with cldnnrt.load(bundles.pack(bundles.positives_plan())) as model:
        assert model.run({"x": [1, -1, 2, 0]})["y"].tolist() == [1, 2]
        assert model.run({"x": [0, 0, 0, 0]})["y"].shape == (0,)


def test_device_arrays_in_and_out():
    with cldnnrt.load(bundles.pack(bundles.square_plan())) as model:
        rows = cl_array.to_device(cl.CommandQueue(model.queue.context), GRID[:, :4].copy())
        results = cl_array.to_device(model.queue, np.zeros((2, 4), np.float32))
        out = results[1:]
        assert model.run({"x": rows[2:3]}, out={"y": out})["y"] is out
        np.testing.assert_array_equal(results.get(), [np.zeros(4), GRID[2, :4] * SQUARES])


def test_device_arrays_are_in_the_declared_format():
    x = np.array([1, 10, 100, 1000], np.float32)
    with cldnnrt.load(bundles.pack(bundles.reversed_format_plan())) as model:
        logical = model.run({"x": x})["y"]
        assert logical.tolist() == [4, 30, 200, 1000]
        model.run({"x": np.zeros(4)})
        backwards = cl_array.to_device(model.queue, x[::-1].copy())
        np.testing.assert_array_equal(model.run({"x": backwards})["y"], logical)
        out = cl_array.empty(model.queue, model.outputs["y"].device_shape, np.float32)
        model.run({"x": x}, out={"y": out})
        np.testing.assert_array_equal(out.get(), logical[::-1])
        with pytest.raises(cldnnrt.Error, match="execute"):
            model.download()


def test_unusable_device_arrays_are_refused():
    x = np.ones((1, 4), np.float32)
    with cldnnrt.load(bundles.pack(bundles.square_plan())) as model:
        custom_launch = cl.CommandQueue(cl.Context([model.device.handle]))
        with pytest.raises(InputError, match="another context"):
            model.run({"x": cl_array.to_device(custom_launch, x)})
        with pytest.raises(InputError, match="of type float32"):
            model.run({"x": cl_array.to_device(model.queue, x.astype(np.int32))})
        with pytest.raises(InputError, match=r"of shape \(1, 4\)"):
            model.run({"x": x}, out={"y": cl_array.empty(model.queue, 3, np.float32)})
    with cldnnrt.load(bundles.pack(bundles.square_plan()), custom_launch.context) as model:
        np.testing.assert_array_equal(model.run({"x": cl_array.to_device(custom_launch, x)})["y"], [SQUARES])
