"""Convolution, pooling and sampling over many geometries, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.frontends.onnx.models import check, floats, ints, normal, one_node

many = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@st.composite
def geometries(draw, dilated=True):
    """The sizes of an image, and window attributes that fit it."""
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, mode = (
        each(1, 3),
        draw(st.sampled_from(["NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"])),
    )
    attributes = {"kernel_shape": kernel, "strides": each(1, 3), "auto_pad": mode}
    if mode == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
        attributes["dilations"] = each(1, 2 if dilated else 1)
    return each(5, 8), attributes


@many
@given(geometries(), st.integers(1, 3))
def test_conv(geometry, groups):
    image, attributes = geometry
    weights = normal(2 * groups, 2, *attributes["kernel_shape"])
    check(
        *one_node(
            "Conv", [normal(2, 2 * groups, *image), weights, normal(2 * groups)], group=groups, **attributes
        )
    )


@many
@given(geometries(), st.integers(1, 2), st.booleans())
def test_conv_transpose(geometry, groups, padded_output):
    image, attributes = geometry
    if padded_output:
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    inputs = [
        normal(2, 2 * groups, *image),
        normal(2 * groups, 3, *attributes["kernel_shape"]),
        normal(3 * groups),
    ]
    check(*one_node("ConvTranspose", inputs, group=groups, **attributes))


@many
@given(geometries(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), st.booleans(), st.booleans())
def test_pooling(geometry, operator, ceil, variant):
    image, attributes = geometry
    if attributes["auto_pad"].startswith("SAME"):
        # With a stride beyond the window, ONNX Runtime pads by a negative amount, which ONNX does not.
        assume(all(np.less_equal(attributes["strides"], attributes["kernel_shape"])))
    elif operator == "AveragePool" and variant and ceil:
        assume(any(attributes.get("pads", [1])))
    option = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[operator]
    attributes[option] = variant + 2 * (option == "p")
    outputs = 2 if operator == "MaxPool" else 1
    check(*one_node(operator, [normal(2, 3, *image)], outputs=outputs, ceil_mode=int(ceil), **attributes))


COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
sizes = st.lists(st.integers(1, 14), min_size=2, max_size=2)
factors = st.lists(st.sampled_from([0.3, 1 / 3, 0.5, 0.7, 1, 1.1, 1.5, 2, 3]), min_size=2, max_size=2)


@settings(many, max_examples=600)
@given(
    st.lists(st.integers(4, 12), min_size=2, max_size=2),
    sizes.map(lambda pair: [None, ints(1, 2, *pair)]) | factors.map(lambda pair: [floats(1, 1, *pair)]),
    st.sampled_from(COORDINATES),
    st.sampled_from([
        *({"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        {"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "antialias": 1, "exclude_outside": 1}, {"mode": "cubic", "antialias": 1},
    ]),
)  # fmt: skip
def test_resize(image, size, coordinates, attributes):
    if size[0] is not None:
        # ONNX Runtime may copy an axis whose size does not change, whatever its scale.
        scales = size[0][2:]
        assume(all((scales == 1) | (np.floor(scales * floats(*image)) != image)))
    inputs = [normal(1, 2, *image), None, *size]
    check(*one_node("Resize", inputs, coordinate_transformation_mode=coordinates, **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_older_opsets(mode):
    x = normal(1, 2, 5, 7)
    check(*one_node("Upsample", [x], opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5]))
    check(*one_node("Upsample", [x, floats(1, 1, 3, 2.5)], opset=9, mode=mode))
    check(*one_node("Resize", [x, floats(1, 1, 0.6, 1.7)], opset=10, mode=mode))
    check(*one_node("Resize", [x, floats(), floats(), ints(1, 2, 9, 4)], opset=11, mode=mode))


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_far_outside_the_image(mode, padding, align):
    inputs = [normal(2, 3, 5, 6), normal(2, 7, 9, 2) * 2]
    check(
        *one_node(
            "GridSample", inputs, (0, 1), opset=20, mode=mode, padding_mode=padding, align_corners=align
        )
    )


REGIONS = floats(
    [1, 2, 17, 13], [-9, -6, 8, 5], [5, 5, 5.2, 5.1], [-90, -70, 150, 130], [40, 40, 60, 60], [3, 3, 3, 3]
)


@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, ratio, coordinates):
    inputs = [normal(2, 3, 8, 10), REGIONS, ints(0, 1, 1, 0, 1, 0)]
    attributes = {
        "output_height": 2,
        "output_width": 3,
        "spatial_scale": 0.5,
        "sampling_ratio": ratio,
        "mode": mode,
    }
    check(*one_node("RoiAlign", inputs, (0, 1, 2), coordinate_transformation_mode=coordinates, **attributes))


def test_max_roi_pool():
    regions = np.hstack([floats(0, 1, 1, 0, 1, 0)[:, None], REGIONS])
    check(
        *one_node(
            "MaxRoiPool", [normal(2, 3, 8, 10), regions], (0, 1), pooled_shape=[2, 4], spatial_scale=0.5
        )
    )


@pytest.mark.parametrize(
    ("operator", "options"),
    [("MaxPool", {}), ("LpPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_with_ceil_mode_the_only_window_may_overhang(operator, options):
    """GoogLeNet's last pooling meets this on small images."""
    geometry = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [0, 1, 0, 0], "ceil_mode": 1}
    check(*one_node(operator, [normal(1, 3, 2, 1)], **geometry, **options))
