"""Activations and products with work fused in. Those that only a GPU build runs are spelled out instead."""

import numpy as np
import pytest

from tests.frontends.onnx.microsoft.nodes import check_sizes, contrib_node
from tests.frontends.onnx.models import in_onnx_runtime, normal, one_node, refusal

X, BIAS, IMAGE = 2 * normal(2, 3, 8), normal(8), normal(2, 4, 5, 6)


def result(made):
    return in_onnx_runtime(*made)["out0"]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("TransposeMatMul", [X, normal(5, 8)], {"transB": 1, "alpha": 2.0}),
        ("FusedMatMul", [X, normal(2, 3, 4)], {"transA": 1}),
        ("FusedMatMul", [X, BIAS], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [IMAGE, normal(4, 5, 6, 3)], {"transBatchA": 1}),
        ("FusedMatMul", [IMAGE, normal(6, 2, 4, 7)], {"transBatchB": 1}),
        (
            "FusedMatMul",
            [IMAGE, normal(3, 4, 5, 2)],
            {"transBatchA": 1, "transBatchB": 1, "transA": 1, "transB": 1},
        ),
    ],
)
def test_operators(operator, inputs, attributes):
    check_sizes(*contrib_node(operator, inputs, **attributes))


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 1], "auto_pad": "SAME_UPPER"},
        {"activation": "Relu", "pads": [1, 0, 1, 2]},
        {"activation": "Tanh", "dilations": [2, 1]},
        {"activation": "Sigmoid"},
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ],
)
def test_fused_conv(attributes):
    inputs = [IMAGE, normal(6, 2, 3, 3), normal(6)]
    plain = contrib_node("FusedConv", inputs, group=2, **attributes)
    check_sizes(*plain)
    check_sizes(
        *contrib_node("FusedConv", [*inputs, normal(*result(plain).shape)], (0, 3), group=2, **attributes)
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Relu", "alpha": 0.5, "beta": 2.0},
        {"activation": "Softplus"},
        {"activation": "Elu", "activation_alpha": 0.5},
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 2.0},
        {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.3},
    ],
)
def test_fused_gemm(attributes):
    check_sizes(*contrib_node("FusedGemm", [normal(3, 5), normal(8, 5), BIAS], transB=1, **attributes))


def test_an_unknown_activation_is_refused():
    model, _ = contrib_node("FusedConv", [IMAGE, normal(6, 4, 3, 3)], activation="Magic")
    assert "activation='Magic' is not supported" in refusal(model)


def test_operators_of_diffusion_models():
    left, right = np.split(X + BIAS, 2, -1)
    weights, filters = normal(8, 8), normal(6, 4, 3, 2)
    convolved = result(one_node("Conv", [IMAGE, filters], pads=[1, 0, 1, 1])).transpose(0, 2, 3, 1)
    last = [x.transpose(0, 2, 3, 1) for x in (IMAGE, filters)]
    for made, expected in (
        (contrib_node("BiasSplitGelu", [X, BIAS]), left * result(contrib_node("Gelu", [right]))),
        (contrib_node("BiasAdd", [X, BIAS, 2 * X], (0, 2)), 3 * X + BIAS),
        (
            contrib_node("GemmFastGelu", [X, weights, BIAS]),
            result(contrib_node("FastGelu", [X @ weights, BIAS])),
        ),
        (contrib_node("NhwcConv", last, pads=[1, 0, 1, 1]), convolved),
    ):
        check_sizes(*made, {"out0": expected})


@pytest.mark.parametrize("activation", [0, 1])
def test_group_norms(activation):
    gains = [normal(4), normal(4, seed=1)]
    normed = result(one_node("GroupNormalization", [IMAGE, *gains], opset=21, num_groups=2))
    expected = normed / (1 + np.exp(-normed)) if activation else normed
    settings = {"groups": 2, "activation": activation}
    check_sizes(*contrib_node("GroupNorm", [IMAGE, *gains], channels_last=0, **settings), {"out0": expected})
    x, skip, bias = IMAGE.transpose(0, 2, 3, 1), normal(2, 4), normal(4, seed=2)
    inputs = [x - skip[:, None, None] - bias, *gains, skip, bias]
    made = contrib_node("SkipGroupNorm", inputs, (0, 3), 2, **settings)
    check_sizes(*made, {"out0": expected.transpose(0, 2, 3, 1), "out1": x})
