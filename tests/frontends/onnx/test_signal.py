"""DFT, STFT, windows and mel filters, against numpy and ONNX Runtime."""

import math

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc import reference
from cldnnc.frontends.source import Range
from tests.frontends.onnx.models import (
    check,
    in_numpy,
    in_onnx_runtime,
    lowered,
    normal,
    on_device,
    one_node,
    parse,
    refusal,
    relative_error,
)

# The length is short, smooth or neither.
LENGTHS = [1, 2, 20, 61, 67, 128, 400, 1001, 1009]
KINDS = {
    "real": (1, 0, 0, np.fft.fft),
    "complex": (2, 0, 0, np.fft.fft),
    "inverse": (2, 1, 0, np.fft.ifft),
    "one-sided": (1, 0, 1, np.fft.rfft),
    "to real": (2, 1, 1, np.fft.irfft),
}


def by_numpy(transform, x, length, axis):
    signal = x[..., 0] + 1j * x[..., 1].astype(np.float64) if x.shape[-1] == 2 else np.float64(x[..., 0])
    result = transform(signal, length, axis)
    return np.stack([result.real, result.imag], -1) if np.iscomplexobj(result) else result[..., None]


def assert_close(result, expected, tolerance=2e-6):
    assert result.shape == expected.shape
    assert relative_error(result, expected) < tolerance


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", LENGTHS)
def test_any_length_cut_or_padded(length, kind):
    parts, inverse, onesided, transform = KINDS[kind]
    x = normal(3, 130, 2, parts)
    model, feeds = one_node("DFT", [x, np.int64(length)], opset=17, inverse=inverse, onesided=onesided)
    assert_close(in_numpy(model, feeds)["out0"], by_numpy(transform, x, length, 1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("axis", [None, 0, -3])
def test_axes_and_default_lengths_as_onnx_runtime(axis, kind):
    parts, inverse, onesided, _ = KINDS[kind]
    # Powers of two, since ONNX Runtime loses digits at other lengths.
    inputs = [normal(4, 8, 128, parts), *([] if axis is None else [None, np.int64(axis)])]
    check(*one_node("DFT", inputs, opset=20, inverse=inverse, onesided=onesided), tolerance=2e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (np.float16, 1e-3)])
@pytest.mark.parametrize("length", [12, 96, 97])
def test_other_types(length, dtype, tolerance):
    x = normal(2, length, 2).astype(dtype)
    result = in_numpy(*one_node("DFT", [x], opset=20))["out0"]
    assert result.dtype == dtype
    assert_close(result, by_numpy(np.fft.fft, x, length, 1), tolerance)


@pytest.mark.parametrize("length", [1 << 16, 65_537])
def test_a_long_transform_takes_n_log_n(length):
    model, feeds = one_node("DFT", [normal(1, length, 2)], opset=20)
    graph = lowered(model)
    assert {node.op.name for node in graph.nodes} == {"Map"}
    assert sum(node.output.size * node.weight for node in graph.nodes) < 200 * length * math.log2(length)
    assert_close(reference.run(graph, feeds)["out0"], by_numpy(np.fft.fft, feeds["in0"], length, 1))


@pytest.mark.parametrize("kind", ["one-sided", "to real"])
def test_a_length_that_varies(kind):
    parts, inverse, onesided, transform = KINDS[kind]
    attributes = f"inverse = {inverse}, onesided = {onesided}"
    source = parse(f"g (float[b, n, {parts}] x) => (float[] y) {{ y = DFT<{attributes}>(x) }}", opset=20)
    model = cldnnrt.load(cldnnc.compile(source, dims={"b": "1..3", "n": "2..40"}).to_bytes())
    for shape in ((3, 40), (1, 2), (2, 17)):
        x = normal(*shape, parts)
        assert_close(model.run({"x": x})["y"], by_numpy(transform, x, None, 1))


@pytest.mark.parametrize("length", [20, 120, 67])
def test_on_the_device(target, length):
    model, feeds = one_node("DFT", [normal(9, length, 2)], opset=20, inverse=1)
    assert_close(
        on_device(model, feeds, target=target)["out0"], by_numpy(np.fft.ifft, feeds["in0"], length, 1)
    )


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
@pytest.mark.parametrize(("window", "length"), [(normal(16), None), (None, 100), (normal(71), 71)])
def test_stft(window, length, parts, onesided):
    x, span = normal(2, 200, parts), length or window.size
    frames = np.stack([x[:, start : start + span] for start in range(0, 201 - span, 7)], 1)
    frames = frames if window is None else frames * window[:, None]
    model, feeds = one_node("STFT", [x, np.int64(7), window, length and np.int64(length)], onesided=onesided)
    expected = by_numpy(np.fft.rfft if onesided else np.fft.fft, frames, span, 2)
    assert_close(in_numpy(model, feeds)["out0"], expected)


# As PyTorch exports `angle`.
PHASE = """
g (float[3, n, 1] x) => (float[] phase) {
    spectrum = DFT<onesided = 1>(x)
    re, im = Split<axis = 2, num_outputs = 2>(spectrum)
    slope = Div(im, re)
    angle = Atan(slope)
    above = Greater(im, zero)
    behind = Less(re, zero)
    up = Add(angle, pi)
    down = Sub(angle, pi)
    turned = Where(above, up, down)
    phase = Where(behind, turned, angle)
}"""


@pytest.mark.parametrize("length", [20, 96])
def test_an_exported_phase_is_that_of_numpy_on_the_real_axis(length):
    x = np.stack([normal(length, 1) - 2, normal(length, 1) + 2, np.full((length, 1), -0.5, np.float32)])
    source = parse(PHASE, zero=np.float32(0), pi=np.float32(np.pi))
    phase = on_device(source, {"x": x}, dims={"n": length})["phase"]
    assert np.isfinite(phase).all()
    np.testing.assert_allclose(phase[:2], np.angle(np.fft.rfft(x[:2], axis=1)), atol=1e-4)


MEL = """
g (float[b, n, 1] x) => (float[] mels) {
    window = HannWindow(length)
    spectra = STFT(x, step, window)
    power = ReduceSumSquare<keepdims = 0>(spectra, last)
    filters = MelWeightMatrix(bands, length, rate, low, high)
    mels = MatMul(power, filters)
}"""


def test_a_mel_spectrogram_of_any_duration():
    sizes = {"length": 80, "step": 30, "bands": 8, "rate": 16000, "last": [-1]}
    source = parse(MEL, low=np.float32(20), high=np.float32(7600), **sizes)
    model = cldnnrt.load(cldnnc.compile(source, dims={"b": "1..2", "n": "1..1000"}).to_bytes())
    for shape in ((2, 1000), (1, 80), (2, 333)):
        feeds = {"x": normal(*shape, 1)}
        assert_close(model.run(feeds)["mels"], in_onnx_runtime(source, feeds)["mels"], 1e-4)
    with pytest.raises(cldnnrt.InputError, match="shorter than a frame"):
        model.run({"x": normal(1, 79, 1)})


@pytest.mark.parametrize(
    "settings", [(80, 400, 16000, 0, 8000), (128, 2048, 22050, 20, 9000), (9, 15, 100, 5, 40)]
)
def test_mel_filters(settings):
    inputs = [*map(np.int64, settings[:3]), *map(np.float32, settings[3:])]
    check(*one_node("MelWeightMatrix", inputs, fed=()))


@pytest.mark.parametrize("window", ["Hann", "Hamming", "Blackman"])
def test_a_window_of_a_length_that_varies(window):
    source = parse(f"g (float[n] x) => (float[] y) {{ size = Size(x) y = {window}Window(size) }}")
    feeds = {"x": normal(11)}
    result = in_numpy(source, feeds, dims={"n": Range(2, 50, 9)})
    assert_close(result["y"], in_onnx_runtime(source, feeds)["y"])


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("DFT", [normal(2, 4, 3)], {}, "last axis of 1 (real) or 2"),
        ("DFT", [normal(2, 4, 2)], {"onesided": 1}, "must be real"),
        ("DFT", [normal(2, 4, 2)], {"axis": -1}, "cannot be the last"),
        ("DFT", [normal(2, 4, 2), np.int64(0)], {}, "length under 1"),
        ("DFT", [normal(2, 4, 2), np.int64(1 << 40)], {}, "over the limit"),
        ("STFT", [normal(1, 9, 1), np.int64(0), normal(4)], {}, "frame_step under 1"),
        ("STFT", [normal(1, 9, 1), np.int64(1), normal(10)], {}, "shorter than a frame"),
        ("STFT", [normal(1, 9, 1), np.int64(1), normal(4), np.int64(5)], {}, "the window has 4"),
    ],
)
def test_refusals(operator, inputs, attributes, message):
    assert message in refusal(one_node(operator, inputs, **attributes)[0])
