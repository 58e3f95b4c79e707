"""`verify --against` judges the layers where the outputs' tolerances prove nothing, or says so."""

import re
import sys

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from cldnnc.goldens.tolerances import Reference
from cldnnc.tools.comparison import Comparison
from tests.support.commands import cldnnc
from tests.support.transformers import transformer


def errors(report):
    return [float(number) for number in re.findall(r"relative error (\S+)", report)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A quantised model whose outputs magnify one step of rounding, compiled so that it rounds otherwise."""
    folder = tmp_path_factory.mktemp("quantised")
    onnx.save(transformer(layers=3, width=32, masked=False, gain=3), folder / "float.onnx")
    quantize_dynamic(folder / "float.onnx", folder / "model.onnx")
    flags = ("--dim", "b=1", "--dim", "n=32", "--precision", "f16", "--golden", "none")
    cldnnc("compile", folder / "model.onnx", "-o", folder / "model.pkg", *flags)
    return folder


@pytest.fixture(params=["ONNX Runtime", "the reference"])
def oracle(request, monkeypatch):
    if request.param == "the reference":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    return request.param


def test_a_sound_quantised_model_passes_layer_by_layer(folder, oracle):
    report = cldnnc("verify", folder / "model.pkg", "--against", folder / "model.onnx").out
    assert f"passed, matching {oracle}" in report and "layer by layer" in report
    whole, worst_layer = errors(report)
    assert whole > 0.02 > worst_layer


@pytest.mark.parametrize("layer", ["v0", "up2"])
def test_a_wrong_layer_within_the_outputs_tolerance_fails(folder, oracle, layer, tmp_path):
    model = onnx.load(folder / "model.onnx")
    (scale,) = (item for item in model.graph.initializer if item.name == f"{layer}_w_scale")
    scale.CopyFrom(
        onnx.numpy_helper.from_array(np.float32(onnx.numpy_helper.to_array(scale) * 1.03), scale.name)
    )
    onnx.save(model, tmp_path / "other.onnx")
    report = cldnnc("verify", folder / "model.pkg", "--against", tmp_path / "other.onnx", status=1).err
    assert re.search(rf"FAILED against {oracle}\n  first diverging layer: [^:]*'{layer}_", report)
    assert "output 'y' differs" not in report


def test_where_nothing_can_be_shown_it_says_so(tmp_path, oracle):
    for name, factor in (("model", 1e7), ("other", 1e7 + 2)):
        text = f"g (float[64] x) => (float[64] y) <float k = {{{factor}}}> {{ a = Mul(x, k) y = Sin(a) }}"
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')
        onnx.save(model, tmp_path / f"{name}.onnx")
    cldnnc("compile", tmp_path / "model.onnx", "-o", tmp_path / "m.pkg", "--golden", "none")
    report = cldnnc("verify", tmp_path / "m.pkg", "--against", tmp_path / "other.onnx", status=1).err
    assert f"UNPROVEN against {oracle}" in report and errors(report)[0] > 0.3
    assert errors(cldnnc("verify", tmp_path / "m.pkg", "--against", tmp_path / "model.onnx").out)[0] < 1e-5


@pytest.mark.parametrize(
    ("actual", "wanted", "error"),
    [
        ([3.0, 5.0], [3.0, 4.0], 0.2),
        ([3.0, 5.0, -1e9, np.nan, np.inf], [3.0, 4.0, -1e9, np.nan, np.inf], 0.2),
        ([3.0, np.nan], [3.0, 4.0], np.inf),
        ([998, 1, 2, 3], [999, 1, 2, 3], 0.25),
        ([True, False], [True, True], 0.5),
        (np.uint8([3, 3]), np.uint8([3, 4]), 0.2),
    ],
)
def test_the_measure_of_error(actual, wanted, error):
    assert Comparison(np.array(actual), Reference(np.array(wanted), 0, 0)).error == pytest.approx(error)
