"""Sums that outgrow their type, flat rows and infinities."""

import numpy as np
import pytest

from tests.frontends.topology.harness import Stored, assert_close, assert_same, normal


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("reduce", {"mode": "mean", "axes": ["y", "x"]}),
        ("pooling", {"mode": "average", "global_pooling": True}),
    ],
)
def test_the_mean_of_twelve_million_bytes(backend, kind, keys):
    assert backend(kind, np.full((1, 1, 3000, 4000), 201, np.uint8), **keys).ravel().tolist() == [201]


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
@pytest.mark.parametrize("mode", ["average_no_padding", "average"])
def test_an_average_of_integers_is_exact(backend, dtype, mode):
    high = np.iinfo(dtype).max
    row = np.random.default_rng(0).integers(high // 2, high, 9, dtype)
    windows = [row[max(at - 1, 0) : at + 2].tolist() for at in range(9)]
    means = np.array([sum(cells) // (3 if mode == "average" else len(cells)) for cells in windows], dtype)
    result = backend("pooling", np.array([[row, -row]]), mode=mode, size=3, stride=1, pad=1)
    assert_same(result, np.array([[means, -means]]))


@pytest.mark.parametrize("normalize_variance", [True, False])
def test_mvn_of_flat_maps(backend, normalize_variance):
    noise = normal(24, 32)
    x = np.array([[noise * 0 + 0.1, noise * 0 + 1234.567, 1000 + noise / 1000]], np.float32)
    centred = x - x.mean((2, 3), np.float64, keepdims=True)
    spread = np.sqrt(centred.var((2, 3), keepdims=True) + 1e-10) if normalize_variance else 1
    assert_close(backend("mvn", x, normalize_variance=normalize_variance), centred / spread, 1e-6)


def test_a_deconvolution_keeps_an_infinity_to_its_window(backend):
    x, expected = np.zeros((1, 1, 4, 4), np.float32), np.zeros((1, 1, 9, 9), np.float32)
    x[0, 0, 1, 2] = expected[0, 0, 2:5, 4:7] = np.inf
    assert_same(backend("deconvolution", x, Stored(np.ones((1, 1, 3, 3), np.float32)), stride=2), expected)
