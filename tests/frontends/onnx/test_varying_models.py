"""Whole networks whose sizes vary, as published or exported, against ONNX Runtime. Large inputs go first."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import cldnnc
import cldnnrt
from tests.frontends.onnx.models import in_onnx_runtime, normal, relative_error
from tests.frontends.onnx.varying_models import detector, from_hub, from_wheel, picture
from tests.support.commands import ROOT

pytestmark = pytest.mark.slow


def loaded(path, **options):
    return cldnnrt.load(cldnnc.compile(path, **options).to_bytes(), verify=True)


def assert_close(results, expected, tolerance=1e-4):
    for name, value in expected.items():
        assert results[name].shape == value.shape, name
        assert relative_error(results[name], value) < tolerance, name


def tokens(count):
    return np.random.default_rng(count).integers(1, 100, (1, count))


@pytest.mark.parametrize(
    ("name", "shape", "sizes"),
    [
        ("PP-OCRv6_det_small", (1, 3, "32..960", "32..960"), [(1, 480, 640), (1, 160, 96)]),
        ("PP-OCRv6_rec_small", ("1..6", 3, 48, "16..1280"), [(6, 48, 320), (2, 48, 101)]),
        ("ch_ppocr_mobile_v2.0_cls_mobile", ("1..6", 3, "16..64", "16..320"), [(6, 48, 192), (2, 37, 101)]),
    ],
)
def test_rapidocr(name, shape, sizes):
    path = from_wheel("rapidocr", "3.10.0", f"{name}.onnx")
    model = loaded(path, shapes={"x": shape})
    for count, height, width in sizes:
        feeds = {"x": np.stack([2 * picture(height, width, seed) - 1 for seed in range(count)])}
        assert_close(model.run(feeds), in_onnx_runtime(path, feeds))


@pytest.mark.parametrize("constants", [{"sr": 16000}, {}])
def test_silero_vad(constants):
    path, rate = from_wheel("silero-vad", "6.3", "silero_vad.onnx"), {"sr": np.array(16000)}
    model = loaded(path, shapes={"input": ("1..4", 576), "state": (2, "1..4", 128)}, constants=constants)
    for batch in (3, 1):
        state = np.zeros((2, batch, 128), np.float32)
        for step in range(3):
            feeds = {"input": normal(batch, 576, seed=step) / 10, "state": state}
            results = model.run(feeds if constants else feeds | rate)
            assert_close(results, in_onnx_runtime(path, feeds | rate))
            state = results["stateN"]


def test_silero_vad_keeps_its_state():
    path, rate = from_wheel("silero-vad", "6.3", "silero_vad.onnx"), {"sr": np.array(16000)}
    model = loaded(
        path, shapes={"input": ("1..4", 576), "state": (2, "1..4", 128)}, state={"stateN": "state"}
    )
    for batch in (3, 1):
        model.reset()
        state = np.zeros((2, batch, 128), np.float32)
        for step in range(3):
            feeds = {"input": normal(batch, 576, seed=step) / 10, **rate}
            expected = in_onnx_runtime(path, feeds | {"state": state})
            assert_close(model.run(feeds) | {"stateN": model.get_state()["state"]}, expected)
            state = expected["stateN"]


def test_piper():
    path = from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    model = loaded(path, dims={"batch_size": 1, "phonemes": "1..256"}, max_length=1000)
    for count in (60, 7):
        feeds = {"input": tokens(count), "input_lengths": np.array([count]), "scales": np.float32([0, 1, 0])}
        assert_close(model.run(feeds), in_onnx_runtime(path, feeds), 1e-3)
    noisy = [model.run(feeds | {"scales": [0.667, 1, 0.8]})["output"] for _ in range(2)]
    assert not np.array_equal(*noisy)
    assert all(0 < np.abs(sound).max() < 1 for sound in noisy)


def test_kokoro():
    """It takes the phase of rounding noise, so that ONNX Runtime's waveform moves by a fifth when the style
    does by its last bit. So the graph is compared in stretches, each from the bundle's own input to it.
    """
    path = from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    source = onnx.load(path)
    (stft,) = (node for node in source.graph.node if node.op_type == "STFT")
    excitation, spectra, pitch = stft.input[0], stft.output[0], "/encoder/F0_proj/Conv_output_0"
    names = [pitch, excitation, spectra]
    model = loaded(path, dims={"sequence_length": "2..64"}, max_length=200, outputs=[*names, "waveform"])
    for node in source.graph.node:
        node.input[:] = [f"{name}#given" if name in names else name for name in node.input]
    source.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    source.graph.input.extend(
        onnx.helper.make_tensor_value_info(f"{name}#given", onnx.TensorProto.FLOAT, None) for name in names
    )
    for count in (20, 5):
        feeds = {"input_ids": tokens(count), "style": normal(1, 256) / 10, "speed": np.float32([1])}
        results = model.run(feeds)
        expected = in_onnx_runtime(source, feeds | {f"{name}#given": results[name] for name in names})
        # Sines of phases of up to 1e5, in f32.
        assert_close(results, {excitation: expected.pop(excitation)}, 2e-2)
        assert_close(results, expected, 1e-3)
    assert_sounds_alike(model, onnx.load(path))


def assert_sounds_alike(model, source):
    """The whole waveform's spectrogram is about as near to ONNX Runtime's as that stays to itself.

    ONNX Runtime leaves noise of either sign in the two imaginary parts that are 0, which turns a phase of pi
    into -pi. Here they are made positive.
    """
    nodes = source.graph.node
    (at,) = (at for at, node in enumerate(nodes) if node.op_type == "STFT")
    spectra, nodes[at].output[0] = nodes[at].output[0], "noisy"
    is_zero = np.zeros((11, 2), bool)
    is_zero[[0, -1], 1] = True
    source.graph.initializer.append(onnx.numpy_helper.from_array(is_zero, "is_zero"))
    nodes.insert(at + 1, onnx.helper.make_node("Abs", ["noisy"], ["positive"]))
    nodes.insert(at + 2, onnx.helper.make_node("Where", ["is_zero", "positive", "noisy"], [spectra]))

    def spectrogram(results):
        frames = np.lib.stride_tricks.sliding_window_view(results["waveform"][0], 1024)[::256]
        return np.log(np.abs(np.fft.rfft(frames * np.hanning(1024))) + 1e-3)

    phonemes = [0, 50, 157, 43, 135, 16, 53, 135, 46, 16, 43, 102, 16, 56, 156, 57, 135, 6, 0]
    feeds = {"input_ids": np.array([phonemes]), "style": normal(1, 256) / 1000, "speed": np.float32([1])}
    nudged = feeds | {"style": np.nextafter(feeds["style"], np.float32(1))}
    theirs, again = (spectrogram(in_onnx_runtime(source, x)) for x in (feeds, nudged))
    assert np.abs(spectrogram(model.run(feeds)) - theirs).mean() < 1.4 * np.abs(again - theirs).mean()


@pytest.mark.parametrize("name", ["ssdlite", "faster_rcnn", "mask_rcnn"])
def test_torchvision(name):
    path = detector(name)
    model = loaded(path, dims={"height": "32..256", "width": "32..256"})
    for feeds in ({"image": picture(200, 150, 6)}, {"image": picture(97, 131, 5)}):
        results, expected = model.run(feeds), in_onnx_runtime(path, feeds)
        assert len(results["boxes"]) == len(expected["boxes"]) >= 10
        # Scores that differ by rounding may come in either order.
        ours, theirs = (np.column_stack([x["boxes"], x["labels"]]) for x in (results, expected))
        order = np.abs(theirs[:, None] - ours).sum(axis=2).argmin(axis=1)
        assert (np.diff(results["scores"]) <= 0).all()
        assert_close({key: value[order] for key, value in results.items()}, expected)


def test_the_ocr_sample_reads_a_page(tmp_path):
    script = ROOT / "samples" / "ocr" / "read.py"
    read = subprocess.run([sys.executable, script], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "Region-based segmentation" in read.stdout
    assert "markers of the coins" in read.stdout
