"""Whole networks on the device, against ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.frontends.onnx.models import in_onnx_runtime, lowered, on_device, relative_error
from tests.frontends.onnx.real_models import EXPORTERS, MINILM_INPUTS, NETWORKS, exported, minilm_file

pytestmark = pytest.mark.slow

each_precision = pytest.mark.parametrize(("precision", "tolerance"), [("native", 1e-4), ("f16", 2e-2)])
MINILM_SHAPES = {name: value.shape for name, value in MINILM_INPUTS.items()}
LIGHT = sorted((Path(onnx.__file__).parent / "backend" / "test" / "data" / "light").glob("*.onnx"))


def worst_error(path, feeds, **options):
    results = on_device(path, feeds, **options)
    worst = max(relative_error(results[name], value) for name, value in in_onnx_runtime(path, feeds).items())
    print(f"relative L2 error: {worst:.1e}")
    return worst


@each_precision
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", NETWORKS)
def test_exported_from_pytorch(name, exporter, precision, tolerance):
    assert worst_error(*exported(name, exporter), precision=precision) < tolerance


@each_precision
def test_published_minilm_with_a_padded_mask(precision, tolerance):
    path = minilm_file("onnx/model.onnx")
    assert worst_error(path, MINILM_INPUTS, shapes=MINILM_SHAPES, precision=precision) < tolerance


def test_quantised_minilm():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(minilm_file("tokenizer.json")))
    tokenizer.enable_padding(length=24)
    encoded = tokenizer.encode_batch(
        ["The quick brown fox jumps over the lazy dog.", "Compilers are useful."]
    )
    feeds = {
        "input_ids": np.array([item.ids for item in encoded]),
        "attention_mask": np.array([item.attention_mask for item in encoded]),
        "token_type_ids": np.array([item.type_ids for item in encoded]),
    }
    path = minilm_file("onnx/model_quantized.onnx")
    (ours,), (theirs,) = (
        on_device(path, feeds, shapes=MINILM_SHAPES).values(),
        in_onnx_runtime(path, feeds).values(),
    )
    cosine = np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs)
    print(f"cosine: {cosine:.5f}")
    assert cosine > 0.99


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_light_model(path):
    ((name, image),) = lowered(path).inputs.items()
    feeds = {name: (np.arange(image.size) / image.size).reshape(image.shape).astype(np.float32)}
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    (result,) = on_device(path, feeds).values()
    np.testing.assert_allclose(result, expected, rtol=2e-3, atol=1e-7)


def test_the_minilm_sample_ranks_the_answer_first(tmp_path):
    script = Path(__file__).resolve().parents[3] / "samples" / "minilm" / "rank.py"
    ranking = subprocess.run(
        [sys.executable, script], cwd=tmp_path, check=True, capture_output=True, text=True
    )
    assert "Bamboo" in ranking.stdout.splitlines()[0]
