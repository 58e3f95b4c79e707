import itertools
import math

import numpy as np
import pytest

from tests.frontends.topology.harness import Stored, assert_close, assert_same, floats, normal, sigmoid


def overlap(first, second, pixel):
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]) + pixel
    if (sides <= 0).any():
        return 0
    return sides.prod() / (sum((box[2:] - box[:2] + pixel).prod() for box in (first, second)) - sides.prod())


def survivors(scored, threshold, eta=1.0, pixel=0):
    kept = []
    for score, box in scored:
        if all(overlap(box, other, pixel) <= threshold for _, other in kept):
            kept.append((score, box))
            threshold *= eta if threshold > 0.5 else 1
    return kept


def best_first(scored):
    return sorted(scored, key=lambda item: -item[0])


def filled(rows, count, width):
    return rows + [[-1] + [0] * (width - 1)] * (count - len(rows))


def test_prior_box(backend):
    keys = {"image_size": [100, 200], "min_sizes": 20, "max_sizes": 80, "aspect_ratios": [4, 1, 0.25, 4]}
    result = backend("prior_box", normal(1, 1, 1, 2), **keys, variance=[0.1, 0.1, 0.2, 0.2])
    corners = [
        [(x - width / 2) / 200, (50 - height / 2) / 100, (x + width / 2) / 200, (50 + height / 2) / 100]
        for x in (50, 150)
        for width, height in [(20, 20), (40, 40), (40, 10), (10, 40)]
    ]
    assert_close(result, np.reshape([corners, [[0.1, 0.1, 0.2, 0.2]] * 8], (1, 2, 32, 1)))


def test_prior_box_with_steps_clipping_and_ratios_for_one_size(backend):
    keys = {"min_sizes": [2, 8], "aspect_ratios": 4, "flip": False, "scale_all_sizes": False, "clip": True}
    result = backend("prior_box", normal(1, 1, 1, 1), image_size=10, step=[8, 12], offset=0.25, **keys)
    assert_close(result[0, :, :, 0], [[0.2, 0.1, 0.4, 0.3, 0, 0, 0.7, 0.6, 0.1, 0.15, 0.5, 0.25], [0.1] * 12])


def decoded(prior, offsets, code_type):
    size = prior[2:] - prior[:2]
    if code_type == "center_size":
        centre, reach = (prior[:2] + prior[2:]) / 2 + offsets[:2] * size, np.exp(offsets[2:]) * size / 2
        return np.concatenate([centre - reach, centre + reach])
    return prior + offsets * (np.tile(size, 2) if code_type == "corner_size" else 1)


@pytest.mark.parametrize(
    "keys",
    [
        {"code_type": "center_size", "keep_top_k": 12, "top_k": 20, "confidence_threshold": 0.3},
        {"code_type": "corner", "keep_top_k": 200, "confidence_threshold": 0.8, "decrease_label_id": True},
        {"code_type": "corner_size", "keep_top_k": 30, "share_location": False,
         "background_label_id": -1, "clip": True},
        {"code_type": "center_size", "keep_top_k": 50, "nms_threshold": 0.7, "eta": 0.8,
         "background_label_id": 2},
        {"code_type": "corner_size", "keep_top_k": 9, "variance_encoded_in_target": True},
        {"code_type": "center_size", "keep_top_k": 9, "prior_is_normalized": False, "input_size": [100, 200],
         "prior_info_size": 5, "prior_coordinates_offset": 1},
    ],
)  # fmt: skip
def test_detection_output(backend, keys):
    random, images, count, classes = np.random.default_rng(1), 2, 30, 4
    near = random.uniform(0, 0.4, (count, 2))
    anchors, variance = np.hstack([near, near + random.uniform(0.3, 0.6, (count, 2))]), [0.1, 0.1, 0.2, 0.2]
    location = normal(images, count, 1 if keys.get("share_location", True) else classes, 4) / 4
    confidence = floats(random.random((images, count, classes)).round(2))
    rows = []
    for image in range(images):
        found = []
        for label in set(range(classes)) - {keys.get("background_label_id", 0)}:
            offsets = location[image, :, label % location.shape[2]]
            offsets = offsets if keys.get("variance_encoded_in_target") else offsets * variance
            boxes = np.array(
                [decoded(*pair, keys["code_type"]) for pair in zip(anchors, offsets, strict=True)]
            )
            scored = zip(
                confidence[image, :, label], boxes.clip(0, 1) if keys.get("clip") else boxes, strict=True
            )
            scored = best_first(item for item in scored if item[0] > keys.get("confidence_threshold", -1))
            kept = survivors(scored[: keys.get("top_k")], keys.get("nms_threshold", 0.3), keys.get("eta", 1))
            found += [(score, label - keys.get("decrease_label_id", 0), box) for score, box in kept]
        found = sorted(best_first(found)[: keys["keep_top_k"]], key=lambda item: item[1])
        rows += [[image, label, score, *box] for score, label, box in found]
    priors = np.stack([anchors * ([200, 100, 200, 100] if "input_size" in keys else 1), [variance] * count])
    priors = np.pad(priors, [(0, 0), (0, 0), (keys.get("prior_coordinates_offset", 0), 0)])
    operands = (
        location.reshape(images, -1),
        confidence.reshape(images, -1),
        Stored(priors.reshape(1, 2, -1, 1)),
    )
    result = backend("detection_output", *operands, num_classes=classes, **keys)
    assert_close(result, [[filled(rows, images * keys["keep_top_k"], 7)]])


def test_detection_output_sort(backend):
    heads = [[1, 1, 0.5], [0, 2, 0.9], [-1, 0, 1], [0, 1, 0.2], [0, 1, 0.4]]
    rows = [[*head, number, 0, 1, 1] for number, head in enumerate(heads)]
    result = backend("detection_output_sort", floats([[rows]]), num_images=2, num_classes=3, keep_top_k=2)
    assert_same(result, floats([[filled([rows[4], rows[1], rows[0]], 4, 7)]]))


# The anchors of ratios 0.5 and 2 at scales 1 and 2 for a base of 16, worked out by hand.
CAFFE_ANCHORS = [[-3.5, 2, 18.5, 13], [-15, -4, 30, 19], [2.5, -3, 12.5, 18], [-3, -14, 18, 29]]
WIDE, NARROW = 8 * math.sqrt(2), 4 * math.sqrt(2)
CENTRED_ANCHORS = [
    np.multiply([-x, -y, x, y], scale) for x, y in [(WIDE, NARROW), (NARROW, WIDE)] for scale in (1, 2)
]
TENSORFLOW = {
    "coordinates_offset": 0, "box_coordinate_scale": 2, "box_size_scale": 3, "swap_xy": True,
    "initial_clip": True, "round_ratios": False, "shift_anchors": True,
}  # fmt: skip


@pytest.mark.parametrize(
    ("keys", "anchors", "info", "most"),
    [
        ({}, CAFFE_ANCHORS, [60, 75, 1.5], 8),
        ({}, CAFFE_ANCHORS, [60, 75, 1, 2], 100),
        (TENSORFLOW, CENTRED_ANCHORS, [60, 75], 20),
    ],
)
def test_proposal(backend, keys, anchors, info, most):
    scores, deltas = normal(2, 8, 4, 5), normal(2, 16, 4, 5) / 3
    pixel, order = keys.get("coordinates_offset", 1), slice(None, None, -1 if keys.get("swap_xy") else 1)
    far, least = np.tile([75, 60][order], 2), 8 * np.array(info[:1:-1] or 1)
    divisors = np.repeat([keys.get("box_coordinate_scale", 1), keys.get("box_size_scale", 1)], 2)
    rows = []
    for image in range(2):
        scored = []
        for y, x, number in np.ndindex(4, 5, 4):
            anchor = anchors[number] + 16 * np.tile([x, y][order], 2)
            anchor = anchor.clip(0, far) if keys.get("initial_clip") else anchor
            offsets = deltas[image, 4 * number : 4 * number + 4, y, x] / divisors
            box = decoded(anchor + np.array([0, 0, pixel, pixel]), offsets, "center_size").clip(
                0, far - pixel
            )
            if (box[2:] - box[:2] + pixel >= least).all():
                scored.append((scores[image, 4 + number, y, x], box))
        kept = survivors(best_first(scored)[:50], 0.4, pixel=pixel)[:most]
        rows += filled([[image, *box] for _, box in kept], most, 5)
    keys = {
        "ratios": [0.5, 2],
        "scales": [1, 2],
        "min_bbox_size": 8,
        "iou_threshold": 0.4,
        "pre_nms_topn": 50,
        **keys,
    }
    result = backend("proposal", scores, deltas, floats([info]), post_nms_topn=most, **keys)
    assert_close(result, np.reshape(rows, (-1, 5, 1, 1)), tolerance=1e-4)


def cldnn_proposals(boxes, scores, least, threshold):
    """Whole sizes, small boxes at the score 0, and no overlap unless corners cross."""
    large = (np.floor(boxes[:, 2:] - boxes[:, :2] + 1) >= least).all(1)
    kept = []
    for box in boxes[np.argsort(-scores * large, kind="stable")]:
        crossed = [other for other in kept if (box[:2] < other[2:]).all() and (other[:2] < box[2:]).all()]
        shared = [np.prod(np.minimum(box, o)[2:] - np.maximum(box, o)[:2] + 1) for o in crossed]
        areas = [np.prod(box[2:] - box[:2] + 1) + np.prod(o[2:] - o[:2] + 1) for o in crossed]
        if all(both / (total - both) <= threshold for both, total in zip(shared, areas, strict=True)):
            kept.append(box)
    return kept


@pytest.mark.parametrize(
    ("info", "least"),
    [([40.5, 50.9, 2.7, 1.2, 0.7, 9], [11, 19]), ([40, 50, 1.9], [8, 8]), ([40, 50, 1.4, 2.1], [16, 11])],
)
def test_cldnns_proposal(backend, info, least):
    """The image is smaller than the grid, so many boxes are clipped to lines on its border."""
    scores, deltas = abs(normal(1, 8, 4, 5)), normal(1, 16, 4, 5) / 3
    boxes = [
        decoded(
            CAFFE_ANCHORS[number] + 16 * np.array([x, y, x, y]) + [0, 0, 1, 1],
            deltas[0, 4 * number : 4 * number + 4, y, x],
            "center_size",
        ).clip(0, [49, 39, 49, 39])
        for y, x, number in np.ndindex(4, 5, 4)
    ]
    kept = cldnn_proposals(np.array(boxes), scores[0, 4:].transpose(1, 2, 0).ravel(), least, 0.4)
    keys = {"small_boxes": "zero_score", "truncate_sizes": True, "touching_overlaps": False}
    sizes = {"ratios": [0.5, 2], "scales": [1, 2], "min_bbox_size": 8, "post_nms_topn": 80}
    result = backend("proposal", scores, deltas, floats([info]), iou_threshold=0.4, **sizes, **keys)
    assert_close(result[:, :, 0, 0], filled([[0, *box] for box in kept], 80, 5), tolerance=1e-4)


def test_six_values_of_image_info_multiply_their_scales(backend):
    scores, deltas = normal(1, 18, 4, 5), normal(1, 36, 4, 5) / 3
    six, four, plain = (
        backend("proposal", scores, deltas, floats([60, 75, *scales]), scales=[1, 2, 3])
        for scales in ([1.5, 0.5, 1.25, 9], [0.75, 1.875], [])
    )
    assert_same(six, four)
    assert not np.array_equal(six, plain)


@pytest.mark.parametrize("do_softmax", [True, False])
def test_region_yolo(backend, do_softmax):
    x = normal(2, 16, 2, 3)
    expected = sigmoid(x)
    for first in (0, 8):
        expected[:, first + 2 : first + 4] = x[:, first + 2 : first + 4]
        if do_softmax:
            powers = np.exp(x[:, first + 5 : first + 8])
            expected[:, first + 5 : first + 8] = powers / powers.sum(1, keepdims=True)
    anchors = {"num": 2, "mask_size": 1} if do_softmax else {"num": 9, "mask_size": 2}
    result = backend("region_yolo", x, coords=4, classes=3, do_softmax=do_softmax, **anchors)
    assert_close(result, expected.reshape(2, -1, 1, 1) if do_softmax else expected)


def test_reorg_yolo(backend):
    x, expected = normal(2, 8, 4, 6), np.zeros((2, 8, 4, 6), np.float32)
    view = x.reshape(2, 2, 8, 12)
    for feature, row, column in itertools.product(range(8), range(4), range(6)):
        offset, plane = divmod(feature, 2)
        expected[:, feature, row, column] = view[:, plane, 2 * row + offset // 2, 2 * column + offset % 2]
    assert_same(backend("reorg_yolo", x, stride=2), expected.reshape(2, 32, 2, 3))
