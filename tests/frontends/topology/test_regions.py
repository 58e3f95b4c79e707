import math

import numpy as np
import pytest

from tests.frontends.topology.harness import Stored, assert_close, floats, normal


@pytest.mark.parametrize(
    ("extents", "pooled", "groups"),
    [((13, 30), (2, 3), 0), ((27, 8), (1, 1), 0), ((7, 1), (4, 2), 2), ((64, 26), (3, 3), 3)],
)
@pytest.mark.parametrize("mode", ["max", "average"])
def test_roi_pooling(backend, mode, extents, pooled, groups):
    side, random = max(groups, 1), np.random.default_rng(2)
    x, reach = normal(2, 2 * side**2, *extents) - 3, 2 * max(extents)
    near = random.integers(-8, reach, (40, 2))
    rois = np.hstack([random.integers(0, 2, (40, 1)), near, near + random.integers(-2, reach, (40, 2))])
    rois[:3] = [[1, -1, -1, 900, 900], [0, 0, 0, 0, 0], [-1, 0, 0, 5, 5]]
    expected = np.zeros((40, 2, *pooled))
    for number, feature, *place in np.ndindex(*expected.shape):
        batch, *corners = rois[number]
        x0, y0, x1, y1 = (int(math.copysign(math.floor(abs(corner / 2) + 0.5), corner)) for corner in corners)
        window = []
        for at, bins, start, end in zip(place, pooled, (y0, x0), (y1, x1), strict=True):
            length = max(end - start + 1, 1)
            first, last = start + math.floor(at * length / bins), start + math.ceil((at + 1) * length / bins)
            window.append(slice(max(first, 0), max(last, 0)))
        planes = x[batch].reshape(2, side, side, *extents)
        cells = planes[feature, place[0] * side // pooled[0], place[1] * side // pooled[1], *window]
        if cells.size and batch >= 0:
            expected[number, feature, *place] = cells.max() if mode == "max" else cells.mean()
    result = backend(
        "roi_pooling", x, floats(rois), mode=mode, pooled_size=pooled, spatial_scale=0.5, group_size=groups
    )
    assert_close(result, expected)


def resampled(planes, y0, x0, y1, x1, pooled):
    """Bilinear interpolation as a product of tent functions."""
    weights = []
    for near, far, count, extent in zip((y0, x0), (y1, x1), pooled, planes.shape[1:], strict=True):
        places = np.linspace(near, far, count) if count > 1 else np.array([(near + far) / 2])
        tents = np.maximum(1 - abs(places[:, None] * (extent - 1) - np.arange(extent)), 0)
        weights.append(tents * ((places >= 0) & (places <= 1))[:, None])
    return weights[0] @ planes @ weights[1].T


@pytest.mark.parametrize("pooled", [(3, 4), (1, 2)])
def test_bilinear_roi_pooling(backend, pooled):
    x, rois = normal(2, 3, 6, 7), [[1, 0.1, 0.3, 1, 1], [0, -0.4, 0, 0.9, 0.5]]
    expected = [resampled(x[batch], y0, x0, y1, x1, pooled) for batch, x0, y0, x1, y1 in rois]
    assert_close(backend("roi_pooling", x, floats(rois), mode="bilinear", pooled_size=pooled), expected)


@pytest.mark.parametrize(
    ("meta", "pool_size"),
    [([[0, 1, 1, 3, 800, 1000, 3]], Stored([3, 2], np.int32)), ([800, 1000], Stored(np.zeros((1, 1, 3, 2))))],
)
def test_pyramid_roi_align(backend, meta, pool_size):
    maps = [normal(1, 2, side, side + 1) for side in (16, 8, 4, 2)]
    boxes = [
        [0.1, 0.05, 0.1 + side, 0.05 + side] for side in (0, 0.02, 0.085, 0.09, 0.17, 0.18, 0.35, 0.36, 0.9)
    ]
    expected = []
    for y0, x0, y1, x1 in boxes:
        side = math.sqrt((y1 - y0) * (x1 - x0) * 800 * 1000) or 1
        level = min(max(4 + round(math.log2(side / 224)), 2), 5)
        expected.append(resampled(maps[level - 2][0], y0, x0, y1, x1, (3, 2)))
    assert_close(backend("pyramid_roi_align", floats([boxes]), floats(meta), *maps, pool_size), expected)


def test_pyramid_roi_align_extrapolates_from_the_nearest_cells(backend):
    maps, box = [normal(1, 2, 5, 6, seed=level) for level in range(4)], [-0.2, -0.1, 1.2, 1.15]
    # One more cell all around, on the line through the last two.
    grown = np.pad(maps[0][0], [(0, 0), (1, 1), (1, 1)], "reflect", reflect_type="odd")
    expected = resampled(grown, *((np.multiply(box, [4, 5, 4, 5]) + 1) / [6, 7, 6, 7]), (4, 3))
    given = floats([box]), floats([20, 20]), *maps, Stored([4, 3], np.int32)
    assert_close(backend("pyramid_roi_align", *given, outside="extrapolate"), [expected])
