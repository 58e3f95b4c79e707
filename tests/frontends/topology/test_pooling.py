import math

import numpy as np
import pytest

from tests.frontends.topology.harness import (
    assert_close,
    assert_same,
    entry,
    floats,
    normal,
    supplied,
    topology,
)


@pytest.mark.parametrize("mode", ["average", "max", "average_no_padding"])
@pytest.mark.parametrize(
    ("extents", "size", "stride", "pads", "rounding", "sizes"),
    [
        ((6, 7), 3, 2, [[1, 1], [0, 0]], "ceil", (4, 3)),
        ((6, 7), 3, 2, [[1, 1], [0, 0]], "floor", (3, 3)),
        ((5,), 2, 2, [[1, 1]], "ceil", (3,)),
        ((4, 4), 1, 2, [[0, 0], [0, 0]], "ceil", (2, 2)),
        ((3, 4, 5), 2, 2, [[0, 1], [1, 0], [0, 0]], "ceil", (2, 3, 3)),
    ],
)
def test_pooling(backend, mode, extents, size, stride, pads, rounding, sizes):
    x = normal(2, 3, *extents) - 2
    expected = np.zeros((2, 3, *sizes))
    for place in np.ndindex(*sizes):
        starts = [at * stride - before for at, (before, _) in zip(place, pads, strict=True)]
        cells = x[:, :, *(slice(max(start, 0), start + size) for start in starts)].reshape(2, 3, -1)
        padded = math.prod(
            min(size, n + pad[1] - start) for start, n, pad in zip(starts, extents, pads, strict=True)
        )
        pooled = {
            "max": cells.max(-1),
            "average": cells.sum(-1) / padded,
            "average_no_padding": cells.mean(-1),
        }
        expected[:, :, *place] = pooled[mode]
    assert_close(
        backend("pooling", x, mode=mode, size=size, stride=stride, pad=pads, rounding=rounding), expected
    )


def test_pooling_defaults_to_ceil_and_can_be_global_or_forced(backend):
    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    assert_close(backend("pooling", x, mode="max", size=3, stride=2), [[[[10, 11], [14, 15]]]])
    assert_close(backend("pooling", x, mode="average", global_pooling=True), [[[[7.5]]]])
    assert_close(backend("pooling", x, mode="max", size=2, output_size=[1, 4]), [[[[5, 6, 7, 7]]]])


def test_argmax_is_the_first_maximum_in_the_whole_input(backend):
    x = floats([[[[1, 5, 5], [5, 0, 7]], [[-3, -2, -9], [-1, -1, -9]]]])
    results = backend("pooling", x, mode="max_with_argmax", size=2, stride=2, pad=[0, [1, 0]])
    assert_same(results["subject"], floats([[[[5, 7]], [[-1, -1]]]]))
    assert_same(results["subject:argmax"], floats([[[[3, 5]], [[9, 10]]]]))


@pytest.mark.parametrize(("size", "extent"), [(2, 6), (3, 5)])
def test_max_unpooling_puts_maxima_back(backend, size, extent):
    x = normal(2, 2, extent, extent)
    source = topology(
        supplied("x", x),
        entry("pool", "pooling", "x", mode="max_with_argmax", size=size, stride=2),
        entry("back", "max_unpooling", "pool", "pool:argmax", size=size, stride=2),
    )
    expected = np.zeros_like(x)
    for b, f, row, column in np.ndindex(2, 2, extent // 2, extent // 2):
        window = np.s_[b, f, 2 * row : 2 * row + size, 2 * column : 2 * column + size]
        expected[window][x[window] == x[window].max()] = x[window].max()
    assert_same(backend.load(source).run({"x": x})["back"], expected)


def test_max_unpooling_skips_positions_out_of_range(backend):
    result = backend("max_unpooling", floats([[[[1, 2, 3]]]]), floats([[[[2, -1, 4]]]]), output_size=2)
    assert_same(result, floats([[[[0, 0], [1, 0]]]]))


@pytest.mark.parametrize(("size", "stride", "sizes"), [(3, 2, (6, 7)), (2, 2, (6, 8)), (2, 3, (9, 10))])
def test_average_unpooling(backend, size, stride, sizes):
    x, expected = normal(1, 2, 3, 4), np.zeros((1, 2, *sizes))
    for row, column in np.ndindex(3, 4):
        window = expected[:, :, row * stride : row * stride + size, column * stride : column * stride + size]
        window += x[:, :, row, column, None, None] / window[0, 0].size
    assert_close(backend("average_unpooling", x, size=size, stride=stride, output_size=sizes), expected)


def test_nearest_upsampling(backend):
    x = normal(1, 2, 2, 3)
    assert_same(backend("upsampling", x, scale=3), x.repeat(3, 2).repeat(3, 3))


@pytest.mark.parametrize(
    ("scale", "kernel"),
    [
        (2, [0.25, 0.75, 0.75, 0.25]),
        (1, [1]),
        (3, np.array([1, 2, 3, 2, 1]) / 3),
        (4, np.array([1, 3, 5, 7, 7, 5, 3, 1]) / 8),
    ],
)
def test_bilinear_upsampling_is_a_deconvolution(backend, scale, kernel):
    x, size, pad = normal(1, 2, 3, 2), len(kernel), math.ceil((scale - 1) / 2)
    full = np.zeros((1, 2, 2 * scale + size, scale + size))
    for row, column in np.ndindex(3, 2):
        window = full[:, :, row * scale : row * scale + size, column * scale : column * scale + size]
        window += x[:, :, row, column, None, None] * np.outer(kernel, kernel)
    expected = full[:, :, pad : pad + 3 * scale, pad : pad + 2 * scale]
    assert_close(backend("upsampling", x, scale=scale, mode="bilinear"), expected)
