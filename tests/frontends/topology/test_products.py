import numpy as np
import pytest

from tests.frontends.topology.harness import Stored, assert_close, assert_same, normal


def taps(outputs, inputs, kernel, stride, before, dilation):
    """Each output place, tap and input place that a window connects."""
    for place in np.ndindex(*outputs):
        for tap in np.ndindex(*kernel):
            cell = np.multiply(place, stride) + np.multiply(tap, dilation) - before
            if (cell >= 0).all() and (cell < inputs).all():
                yield place, tap, tuple(cell)


def mixed(features, weights):
    """`[b,i]` through grouped weights `[o,i/groups]`."""
    groups = features.shape[1] // weights.shape[1]
    parts = zip(np.split(features, groups, 1), np.split(weights, groups), strict=True)
    return np.concatenate([part @ matrix.T for part, matrix in parts], 1)


@pytest.mark.parametrize(
    ("shape", "kernel", "keys", "before", "sizes"),
    [
        (
            (2, 4, 7, 8),
            (6, 2, 3, 2),
            {"stride": [2, 1], "pad": [1, 0], "dilation": [1, 2], "groups": 2},
            (1, 0),
            (4, 6),
        ),
        ((1, 3, 5, 5), (6, 1, 3, 3), {"pad": 1, "groups": 3}, 1, (5, 5)),
        ((1, 2, 9), (3, 2, 4), {"stride": 3, "pad": [[2, 1]]}, 2, (3,)),
        ((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), {"pad": [0, 1, 0]}, (0, 1, 0), (3, 5, 3)),
        ((1, 2, 6, 6), (2, 2, 3, 3), {"stride": 2, "pad_after": 1}, 0, (3, 3)),
        ((1, 2, 6, 6), (2, 2, 3, 3), {"pad_before": [2, 0], "pad_after": [0, 1]}, (2, 0), (6, 5)),
        ((1, 2, 6, 6), (2, 2, 3, 3), {"output_size": [2, 6]}, 0, (2, 6)),
    ],
)
def test_convolution(backend, shape, kernel, keys, before, sizes):
    x, weights, bias = normal(*shape), normal(*kernel), normal(kernel[0])
    expected = np.zeros((shape[0], kernel[0], *sizes)) + bias.reshape(-1, *[1] * len(sizes))
    for place, tap, cell in taps(
        sizes, shape[2:], kernel[2:], keys.get("stride", 1), before, keys.get("dilation", 1)
    ):
        expected[:, :, *place] += mixed(x[:, :, *cell], weights[:, :, *tap])
    assert_close(backend("convolution", x, Stored(weights), Stored(bias), **keys), expected)


def test_convolution_with_weights_per_position(backend):
    x, weights = normal(2, 4, 4, 5), normal(6, 2, 2, 3, 3, 2)
    expected = np.zeros((2, 6, 2, 3))
    for place, tap, cell in taps((2, 3), (4, 5), (3, 2), 2, 1, 1):
        expected[:, :, *place] += mixed(x[:, :, *cell], weights[:, :, *place, *tap])
    assert_close(backend("convolution", x, Stored(weights), stride=2, pad=1, groups=2), expected)


@pytest.mark.parametrize(
    ("weight", "expected"), [(np.int8(-100), np.int32(-80_000)), (np.float32(0.25), np.float32(200))]
)
def test_sums_of_bytes_do_not_wrap(backend, weight, expected):
    x, weights = np.full((1, 1, 2, 2), 200, np.uint8), Stored(np.full((1, 1, 2, 2), weight))
    assert_same(backend("convolution", x, weights), np.full((1, 1, 1, 1), expected))
    assert_same(backend("fully_connected", x, weights), np.full((1, 1), expected))


@pytest.mark.parametrize(
    ("shape", "kernel", "keys", "before", "sizes"),
    [
        ((2, 4, 3, 4), (6, 2, 3, 4), {"stride": [2, 3], "pad": [1, 0], "groups": 2}, (1, 0), (5, 13)),
        ((1, 2, 4), (3, 2, 3), {"pad": [[2, 0]]}, 2, (4,)),
        ((1, 2, 2, 3, 2), (2, 2, 1, 2, 3), {"stride": 2}, 0, (3, 6, 5)),
        ((1, 2, 3, 3), (1, 2, 3, 3), {"stride": 2, "pad": 1, "output_size": [1, 1, 6, 9]}, 1, (6, 9)),
        ((1, 2, 3, 3), (1, 2, 2, 2), {"stride": 2, "dilation": 3}, 0, (8, 8)),
    ],
)
def test_deconvolution(backend, shape, kernel, keys, before, sizes):
    x, weights, bias = normal(*shape), normal(*kernel), normal(kernel[0])
    expected = np.zeros((shape[0], kernel[0], *sizes)) + bias.reshape(-1, *[1] * len(sizes))
    for place, tap, cell in taps(
        shape[2:], sizes, kernel[2:], keys.get("stride", 1), before, keys.get("dilation", 1)
    ):
        expected[:, :, *cell] += mixed(x[:, :, *place], weights[:, :, *tap])
    assert_close(backend("deconvolution", x, Stored(weights), Stored(bias), **keys), expected)


def test_fully_connected(backend):
    x, weights, bias = normal(2, 3, 2, 4), normal(5, 24), normal(5)
    assert_close(
        backend("fully_connected", x, Stored(weights), Stored(bias)), x.reshape(2, 24) @ weights.T + bias
    )


@pytest.mark.parametrize("transpose_a", [True, False])
@pytest.mark.parametrize("transpose_b", [True, False])
def test_gemm(backend, transpose_a, transpose_b):
    a, b, c = normal(2, 1, 3, 4), normal(2, 1, 4, 5), normal(2, 1, 3, 5)
    operands = a.mT if transpose_a else a, b.mT if transpose_b else b, c
    result = backend("gemm", *operands, transpose_a=transpose_a, transpose_b=transpose_b, alpha=2, beta=-0.5)
    assert_close(result, 2 * a @ b - c / 2)
