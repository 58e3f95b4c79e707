"""The keys of the operations that have variants. Released tuning files hold them as they stand here."""

import pytest

from cldnnc.backend.kernels.selection import choice_key
from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import lay_out
from cldnnc.backend.targets import TARGETS
from tests.support.layers import Net


def sparse_convolution(net):
    return net.conv(net.relu(net.conv(net.image(1, 8, 9, 9), 16)), 12, (3, 1), 2, groups=2)


@pytest.mark.parametrize(
    ("layer", "key"),
    [
        (sparse_convolution, "Conv (1,12,5,5) (1,16,9,9) (12,8,3,1) (2,2) (1,1) (1,0) 2 f32,f32 sparse"),
        (lambda net: net.dense(net.image(5, 24), 7), "MatMul (5,7) (5,24) (24,7) f32,f32"),
        (lambda net: net.pool(net.image(1, 4, 8, 6), "max", 2, 2), "Reduce (1,4,4,3) (2,2) f32,f32"),
        (
            lambda net: net.attention(net.image(1, 6, 32), 2),
            "Attention (1,2,6,16) (1,2,6,16) (1,2,16,6) (1,2,6,16) (1,2,6,6) False f32,f32",
        ),
    ],
)
def test_keys_stay_as_released(layer, key):
    net = Net()
    laid_out = lay_out(net.done(layer(net)), TARGETS["cpu-avx2"], Options())
    assert f"cpu-avx2 native {key}" in [choice_key(node, laid_out.context) for node in laid_out.nodes]
