"""The forms in which samples may come, and what bad ones are told."""

import logging
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import cldnnc
from cldnnc import CompileError
from tests.calibration.models import calibrated, error_in_numpy, perceptron, samples, weights
from tests.frontends.onnx.models import normal, parse

ROWS = normal(48, 32, seed=1)
MODEL = perceptron()
TWO_INPUTS = parse(
    "g (float[4, 32] x, int64[4] at) => (float[4, 16] y) { a = Gather(x, at) y = MatMul(a, w) }",
    w=weights(32, 16),
)


def saved(path, **arrays):
    if path.suffix == ".npy":
        np.save(path, *arrays.values())
    else:
        np.savez(path, **arrays) if path.suffix == ".npz" else save_file(arrays, path)
    return path


def test_every_form_gives_the_same_model(tmp_path):
    batches = ROWS.reshape(12, 4, 32)
    (folder := tmp_path / "folder").mkdir()
    (folder / "notes.txt").write_text("no sample")
    for number, batch in enumerate(batches):
        saved(folder / f"{number}{('.npz', '.npy', '.safetensors')[number % 3]}", x=batch)

    def refilled():
        array = np.empty((4, 32))
        for array[...] in batches:
            yield {"x": array}

    class DataSet(list):
        shape = (12, 1)

    np.savez(tmp_path / "unnamed.npz", *batches)
    forms = [
        DataSet({"x": batch} for batch in batches),
        tmp_path / "unnamed.npz",
        [{"x": batch} for batch in batches],
        refilled(),
        list(batches),
        ((batch,) for batch in batches),
        {"x": ROWS},
        batches,
        folder,
        str(saved(tmp_path / "rows.npz", x=ROWS)),
        saved(tmp_path / "stack.safetensors", x=batches),
        f"x={saved(tmp_path / 'rows.npy', x=ROWS)}",
    ]
    errors = {error_in_numpy(calibrated(MODEL, form), MODEL, {"x": normal(4, 32)}) for form in forms}
    assert len(errors) == 1
    assert errors.pop() < 0.03


def test_each_input_may_have_a_file(tmp_path):
    arrays = {"x": ROWS, "at": np.arange(48) % 4}
    files = [f"{name}={saved(tmp_path / f'{name}.npy', x=array)}" for name, array in arrays.items()]
    feeds = {"x": normal(4, 32), "at": np.arange(4)}
    np.savez(tmp_path / "unnamed.npz", *arrays.values())
    for form in (files, tmp_path / "unnamed.npz"):
        assert error_in_numpy(calibrated(TWO_INPUTS, form), TWO_INPUTS, feeds) < 0.03


@pytest.mark.parametrize("row", [(1, 32), (32,)])
@pytest.mark.parametrize("batch", ["n", "64"])
def test_single_rows_serve_a_large_batch(batch, row):
    model = perceptron(f"{batch}, 32")
    graph = calibrated(model, samples(*row, count=40), dims={"n": 64} if batch == "n" else None)
    assert error_in_numpy(graph, model, {"x": normal(64, 32, seed=9)}) < 0.04


@pytest.mark.parametrize(("shape", "wrong"), [([32], (31,)), ([32], (33,)), ([3, 4, 4], (4, 4, 4))])
def test_features_are_not_taken_for_rows(shape, wrong):
    text = f"g (float{shape} x) => (y) {{ a = Flatten<axis = 0>(x)  y = MatMul(a, w) }}"
    model = parse(text, w=weights(np.prod(shape), 16))
    assert error_in_numpy(calibrated(model, normal(40, *shape)), model, {"x": normal(*shape)}) < 0.04
    with pytest.raises(CompileError, match="number 1 does not fit: input 'x' has shape"):
        calibrated(model, samples(*wrong))


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        tracemalloc.start()
        calibrated(perceptron("512, 32"), ({"x": normal(512, 32, seed=seed)} for seed in range(count)))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(80)
    assert peak(280) < few + 200 * normal(512, 32).nbytes / 4


def spoilt(value, at=2):
    given = samples(4, 32)
    given[at]["x"][1, 2] = value
    return given


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (None, "int8 needs --calibration"),
        (7, "must be an iterable of samples"),
        ([], "got no calibration samples"),
        ("/no/such.npz", "cannot read '/no/such.npz'"),
        ([{"z": normal(4, 32)}], "number 1 does not fit: unknown input 'z'; missing input 'x'"),
        ([*samples(4, 32), {"x": normal(4, 31)}], r"number 13 does not fit: input 'x' has shape \(4, 31\)"),
        ([{"x": np.full((4, 32), "a")}], "has type <U1"),
        ({"x": ROWS > 0}, "has type bool"),
        ({"x": ROWS.astype(np.float64) * 1e300}, "does not fit the model's float32"),
        ([""], "the path is empty"),
        ([3.0], "number 1 must name its arrays"),
        ({"x": normal(0, 32)}, "does not fit"),
        (spoilt(np.nan), "number 3 has NaN in 'x'"),
        (spoilt(np.inf), "number 3 has an infinity in 'x'"),
        (spoilt(np.inf, at=1), "number 2 has an infinity in 'x'"),
        ({"x": "rows.npy"}, "has type <U8"),
        ([{"x": np.zeros((4, 32))}] * 9, "all zeros"),
    ],
)
def test_bad_samples(calibration, message):
    with pytest.raises(CompileError, match=message):
        calibrated(MODEL, calibration)


def test_bad_files(tmp_path):
    with pytest.raises(CompileError, match=r"has no \.npz"):
        calibrated(MODEL, tmp_path)
    for name in ("a.npz", "a.npy", "a.safetensors"):
        (tmp_path / name).write_bytes(b"no arrays")
        with pytest.raises(CompileError, match=f"--calibration: .*{name}"):
            calibrated(MODEL, tmp_path / name)
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", "no array")
    with pytest.raises(CompileError, match=r"a\.pt' is not a whole \.npz"):
        calibrated(MODEL, tmp_path / "a.pt")
    with pytest.raises(CompileError, match="a type that numpy lacks"):
        calibrated(MODEL, saved(tmp_path / "a.safetensors", x=ROWS.astype(ml_dtypes.float8_e4m3fn)))


def test_an_index_out_of_range():
    with pytest.raises(CompileError, match=r"number 1 does not fit: .*index"):
        calibrated(TWO_INPUTS, [{"x": normal(4, 32), "at": np.arange(4) + 9}])


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "only for --precision int8"), ({"precision": "int8", "weights": "int4"}, "leave out --weights")],
)
def test_options_that_do_not_go_with_it(options, message):
    with pytest.raises(CompileError, match=message):
        cldnnc.compile(MODEL, "generic", calibration=samples(4, 32), **options)


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (samples(4, 32, count=1), "a single sample"),
        (samples(4, 32, count=3), "only 3 samples"),
        (samples(4, 32, count=1) * 10, "all the same"),
    ],
)
def test_poor_samples_are_warned_of(calibration, message, caplog):
    calibrated(MODEL, calibration)
    assert any(message in x.message and x.levelno == logging.WARNING for x in caplog.records)
