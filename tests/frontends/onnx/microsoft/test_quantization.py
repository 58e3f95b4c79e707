"""The QLinear and the dynamically quantised operators against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

from tests.frontends.onnx.microsoft.nodes import check_sizes, contrib_node
from tests.frontends.onnx.models import normal


def codes(dtype, *shape, seed=0, bits=8):
    """Weights take 7 bits, since ONNX Runtime's sums of full ones saturate on some processors."""
    low = -(1 << bits - 1) if dtype is np.int8 else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + (1 << bits), shape).astype(dtype)


def grid(dtype, scale, zero=0):
    return [
        np.float32(scale),
        np.asarray(np.broadcast_to(zero, np.shape(scale)) + 128 * (dtype is np.uint8), dtype),
    ]


@pytest.fixture(params=[np.uint8, np.int8])
def dtype(request):
    return request.param


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.23}),
        ("GlobalAveragePool", {}),
        ("GlobalAveragePool", {"channels_last": 1}),
        ("AveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": 1}),
        ("AveragePool", {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "channels_last": 1}),
    ],
)
def test_unary(dtype, operator, attributes):
    inputs = [codes(dtype, 2, 5, 6, 7), *grid(dtype, 0.031, 5), *grid(dtype, 0.0137, -20)]
    check_sizes(*contrib_node(f"QLinear{operator}", inputs, **attributes))


@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (12, 1)])
def test_softmax(dtype, opset, axis):
    inputs = [codes(dtype, 2, 5, 6), *grid(dtype, 0.031, 5), *grid(dtype, 1 / 256, -128)]
    model, feeds = contrib_node("QLinearSoftmax", inputs, axis=axis)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    check_sizes(model, feeds)


def test_several_operands(dtype):
    a, b = (
        [codes(dtype, 4, 9), *grid(dtype, 0.031, 5)],
        [codes(dtype, 4, 9, seed=1), *grid(dtype, 0.0173, -9)],
    )
    row, result = [b[0][0], *b[1:]], grid(dtype, 0.0411, 3)
    check_sizes(*contrib_node("QLinearAdd", [*a, *row, *result], (0, 3)))
    check_sizes(*contrib_node("QLinearAdd", [*a, *b, result[0]], (0, 3)))
    check_sizes(*contrib_node("QLinearMul", [*a, *b, *result], (0, 3)))
    check_sizes(*contrib_node("QLinearConcat", [*result, *a, *b], (2, 5), axis=1))
    check_sizes(*contrib_node("QLinearWhere", [normal(4, 9) > 0, *a, *row, *result], (0, 1)))


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.int16])
def test_the_domains_own_quantize_and_dequantize(kind):
    x, per_axis = normal(3, 4, 5), grid(kind, [0.011, 0.02, 0.03, 0.04], 3)
    check_sizes(*contrib_node("QuantizeLinear", [x, *grid(kind, 0.02, 3)]))
    check_sizes(*contrib_node("QuantizeLinear", [x, *per_axis], axis=1))
    check_sizes(*contrib_node("DequantizeLinear", [codes(kind, 3, 4, 5), *per_axis], axis=1))


SCALES = [0.004, np.linspace(0.002, 0.006, 24)]


@pytest.mark.parametrize("scale", SCALES)
def test_gemm(dtype, scale):
    a, b = [codes(dtype, 5, 8), *grid(dtype, 0.02, 4)], [codes(np.int8, 24, 8, bits=7), *grid(np.int8, scale)]
    bias = codes(np.int32, 24) * 9
    check_sizes(*contrib_node("QGemm", [*a, *b, bias], transB=1, alpha=0.7))
    check_sizes(*contrib_node("QGemm", [a[0].T, *a[1:], *b, None, *grid(dtype, 0.03, 2)], transA=1, transB=1))


@pytest.mark.parametrize("scale", SCALES)
def test_dynamic_products(dtype, scale):
    weights, (scale, zero), bias = codes(dtype, 8, 24, bits=7), grid(dtype, scale, -3), normal(24)
    x, (x_scale, x_zero) = codes(np.uint8, 2, 3, 8), grid(np.uint8, 0.01, 4)
    check_sizes(*contrib_node("DynamicQuantizeMatMul", [normal(2, 3, 8), weights, scale, zero, bias]))
    check_sizes(*contrib_node("DynamicQuantizeMatMul", [normal(2, 3, 8), weights, scale]))
    check_sizes(
        *contrib_node("MatMulIntegerToFloat", [x, weights, x_scale, scale, x_zero, zero, bias], (0, 2, 4))
    )
    inputs = [x, weights, bias, x_scale, scale, np.int32([5, 4]), x_zero, zero, normal(2, 2, 2, 2, 4)]
    check_sizes(*contrib_node("QAttention", inputs, (0, 5, 8), 2, num_heads=2, unidirectional=1))


def test_embeddings(dtype):
    ids = [np.int32([[3, 0, 7], [1, 10, 2]]), np.int32([[0, 0, 1], [0, 1, 1]])]
    tables = [codes(dtype, *shape, seed=at) for at, shape in enumerate([(11, 8), (6, 8), (2, 8), (8,), (8,)])]
    scales, zeros = zip(*(grid(dtype, 0.01 * at, at) for at in range(1, 6)), strict=True)
    inputs = [*ids, *tables, np.int32([[1, 1, 1], [1, 1, 0]]), *scales, *zeros]
    check_sizes(*contrib_node("QEmbedLayerNormalization", inputs, (0, 1, 7), 2))


@pytest.mark.parametrize(("direction", "sides"), [("forward", 1), ("bidirectional", 2)])
@pytest.mark.parametrize("columns", [(), (24,)])
def test_lstm(dtype, direction, sides, columns):
    weights = [codes(dtype, sides, rows, 24, bits=7) for rows in (5, 6)]
    zero = -64 if dtype is np.uint8 else 0
    grids = [grid(dtype, 0.004 + abs(normal(sides, *columns, seed=seed)) / 300, zero) for seed in (1, 2)]
    states = [normal(sides, 2, 6, seed=seed) for seed in (1, 2)]
    inputs = [
        normal(4, 2, 5),
        *weights,
        normal(sides, 48),
        None,
        *states,
        normal(sides, 18),
        *grids[0],
        *grids[1],
    ]
    check_sizes(
        *contrib_node("DynamicQuantizeLSTM", inputs, (0, 5, 6), 3, hidden_size=6, direction=direction)
    )
