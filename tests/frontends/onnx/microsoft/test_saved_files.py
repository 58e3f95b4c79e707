"""Files as ONNX Runtime's optimisers and quantisers save them."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from tests.frontends.onnx.models import in_numpy, in_onnx_runtime, normal, on_device, parse, relative_error
from tests.frontends.onnx.real_models import MINILM_INPUTS, minilm_file

LEVELS = onnxruntime.GraphOptimizationLevel
IMAGE = {"x": normal(2, 4, 8, 8)}
NETWORK = """
network (float[2, 4, 8, 8] x) => (float[2, 8] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w, b)  r = Relu(a)
    c = Conv<pads = [1, 1, 1, 1]>(r, w2)  l = LeakyRelu<alpha = 0.1>(c)  sum = Add(l, x)
    gate = Sigmoid(sum)  swish = Mul(sum, gate)  both = Concat<axis = 1>(swish, r)
    p = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(both)  g = GlobalAveragePool(p)  f = Flatten(g)
    h = Gemm(f, m, bias)  t = Relu(h)  n = MatMul(t, m2)  scaled = Mul(n, half)  z = Add(scaled, f)
    y = Softmax(z)
}"""


def saved(source, path, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return path


def own_operators(path):
    return {node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"}


@pytest.fixture
def network(tmp_path):
    weights = {"w": normal(4, 4, 3, 3) / 5, "b": normal(4), "m": normal(8, 8) / 3, "bias": normal(8)}
    model = parse(
        NETWORK, **weights, w2=normal(4, 4, 3, 3, seed=1) / 5, m2=normal(8, 8, seed=1), half=np.float32(0.5)
    )
    del model.opset_import[1]
    onnx.save(model, path := tmp_path / "network.onnx")
    return path


def test_the_extended_level(network, tmp_path):
    path = saved(network, tmp_path / "saved.onnx", LEVELS.ORT_ENABLE_EXTENDED)
    assert {"FusedConv", "FusedGemm", "QuickGelu"} <= own_operators(path)
    assert relative_error(on_device(path, IMAGE)["y"], in_onnx_runtime(network, IMAGE)["y"]) < 1e-5


@pytest.mark.parametrize("form", ["QOperator", "QDQ", "dynamic"])
def test_quantisers(form, network, tmp_path):
    path, samples = tmp_path / "quantised.onnx", iter([IMAGE])
    if form == "dynamic":
        quantization.quantize_dynamic(network, path, op_types_to_quantize=["MatMul"], reduce_range=True)
    else:
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        settings = {
            "activation_type": quantization.QuantType.QUInt8,
            "per_channel": True,
            "reduce_range": True,
        }
        quantization.quantize_static(network, path, reader, quantization.QuantFormat[form], **settings)
    path = saved(path, tmp_path / "saved.onnx", LEVELS.ORT_ENABLE_EXTENDED)
    assert own_operators(path) & {"QGemm", "DynamicQuantizeMatMul"}
    assert relative_error(in_numpy(path, IMAGE)["y"], in_onnx_runtime(path, IMAGE)["y"]) < 2e-2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "wanted", "tolerance"),
    [
        ("extended", "BiasGelu", 1e-4),
        ("bert", "EmbedLayerNormalization", 1e-4),
        ("bert with separate products", "MultiHeadAttention", 1e-4),
        ("bert in f16", "Attention", 2e-2),
        ("bert quantised", "QAttention", 5e-2),  # one value on another step moves all that follows
    ],
)
def test_minilm(form, wanted, tolerance, tmp_path):
    from onnxruntime.transformers import fusion_options, optimizer

    source, path = minilm_file("onnx/model.onnx"), tmp_path / "saved.onnx"
    if form == "extended":
        saved(source, path, LEVELS.ORT_ENABLE_EXTENDED)
    else:
        options = fusion_options.FusionOptions("bert")
        options.use_multi_head_attention = "separate" in form
        model = optimizer.optimize_model(str(source), "bert", 12, 384, options, opt_level=0)
        if "f16" in form:
            model.convert_float_to_float16()
        model.save_model_to_file(str(path))
    if "quantised" in form:
        extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(path, path, reduce_range=True, extra_options=extra)
    assert wanted in own_operators(path)
    results = on_device(path, MINILM_INPUTS, dims={"batch_size": "1..4", "sequence_length": "1..64"})
    for name, value in in_onnx_runtime(path, MINILM_INPUTS).items():
        print(f"relative L2 error: {(error := relative_error(results[name], value)):.1e}")
        assert error < tolerance
