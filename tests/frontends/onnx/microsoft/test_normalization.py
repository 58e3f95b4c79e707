import pytest

from tests.frontends.onnx.microsoft.nodes import check_sizes, contrib_node
from tests.frontends.onnx.models import normal

X, GAMMA, BETA, BIAS = normal(2, 3, 8), normal(8), normal(8, seed=1), normal(8, seed=2)


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize("outputs", [1, 4, (0, 3)])
@pytest.mark.parametrize(
    ("operator", "weights"),
    [
        ("SkipLayerNormalization", [GAMMA]),
        ("SkipLayerNormalization", [GAMMA, BETA, BIAS]),
        ("SkipLayerNormalization", [GAMMA, None, BIAS]),
        ("SkipSimplifiedLayerNormalization", [GAMMA]),
        ("SkipSimplifiedLayerNormalization", [GAMMA, BIAS]),
    ],
)
def test_skip_norms(operator, weights, outputs, skip):
    check_sizes(*contrib_node(operator, [X, normal(*skip, seed=3), *weights], (0, 1), outputs, epsilon=1e-3))


@pytest.mark.parametrize(("axis", "shape"), [(-1, (8,)), (1, (3, 8))])
def test_norms_in_onnxs_domain(axis, shape):
    scale = normal(*shape)
    check_sizes(*contrib_node("SimplifiedLayerNormalization", [X, scale], outputs=2, domain="", axis=axis))
    check_sizes(
        *contrib_node("LayerNormalization", [X, scale, scale], outputs=3, domain="", axis=axis, opset=12)
    )
