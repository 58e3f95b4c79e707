"""Operators and shape arithmetic at every size of a range, against ONNX Runtime."""

import re
from itertools import product

import numpy as np
import pytest

import cldnnrt
from cldnnc.frontends.lowering.integers import rounded_quotient
from cldnnc.frontends.source import Range
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.index import axes
from cldnnc.reference.expressions import Grid
from tests.frontends import ranged
from tests.frontends.onnx.models import (
    assert_same,
    floats,
    in_onnx_runtime,
    ints,
    lowered,
    normal,
    parse,
    refusal,
)

DIMS = {"h": Range(4, 17, 8), "w": Range(5, 9, 8)}
SIZES = [(17, 9), *zip(range(4, 17), [5, 6, 7, 8] * 4, strict=False)]  # the largest leaves stale values
WEIGHTS = {
    "w3": normal(4, 2, 3, 3),
    "t3": normal(2, 3, 3, 4),
    "up": floats(1, 1, 2, 3),
    "odd": floats(1, 1, 0.7, 2.6),
    "to": ints(1, 2, 7, 12),
    "big": ints(1, 2, 19, 12),  # ONNX Runtime ignores the region on an axis that keeps its size
    "roi": floats(0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1),
    "boxes": floats([0, 0, 30, 30], [1.5, 2, 4, 3.5]),
    "images": ints(0, 0),
    "grid": normal(1, 3, 4, 2),
    "q8": np.arange(36, dtype=np.uint8).reshape(2, 2, 3, 3),
    "step": np.float32(0.125),
    "z8": np.uint8(100),
    **{f"i{number}".replace("-", "m"): ints(number) for number in (-1, 0, 1, 2, 3, 4)},
}


def image_model(nodes):
    used = {name: WEIGHTS[name] for name in re.findall(r"\w+", nodes) if name in WEIGHTS}
    return parse(f"g (float[1, 2, h, w] x) => (y) {{ {nodes} }}", 19, **used)


def check_everywhere(nodes, target=None):
    model = image_model(nodes)
    if target:
        ours = ranged.on_device(model, dims={name: str(span) for name, span in DIMS.items()}, target=target)
    else:
        ours = ranged.in_numpy(lowered(model, dims=DIMS))
    for size in SIZES:
        feeds = {"x": normal(1, 2, *size)}
        assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))


COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
RESIZES = [
    f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinates}">(x, {wanted})'
    for mode, coordinates, wanted in product(
        ["nearest", "linear"], COORDINATES, ['"", up', '"", odd', '"", "", to']
    )
]
OPERATORS = [
    'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", "", to)',
    'y = Resize<mode = "cubic", exclude_outside = 1>(x, "", odd)',
    'y = Resize<mode = "linear", antialias = 1>(x, "", "", to)',
    'y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, "", big)',
    's = Shape<start = 2>(x)  t = Add(s, i3)  y = Resize<axes = [2, 3], nearest_mode = "ceil">(x, "", "", t)',
    'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w3)',
    'y = Conv<auto_pad = "SAME_LOWER", strides = [4, 2]>(x, w3)',
    'q = QuantizeLinear(x, step, z8)  y = ConvInteger<auto_pad = "SAME_UPPER", strides = [2, 2]>(q, q8, z8)',
    "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 1, 2], output_padding = [1, 0]>(x, t3)",
    'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, t3)',
    'y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [2, 3]>(x)',
    "m, y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1, storage_order = 1>(x)",
    'y = AveragePool<auto_pad = "SAME_LOWER", kernel_shape = [3, 3], strides = [2, 2]>(x)',
    'y = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [3, 4], strides = [3, 2], '
    "count_include_pad = 1>(x)",
    "y = RoiAlign<output_height = 2, output_width = 3>(x, boxes, images)",
    "y = RoiAlign<output_height = 2, output_width = 3, sampling_ratio = 2>(x, boxes, images)",
    'y = GridSample<padding_mode = "border">(x, grid)',
    'y = GridSample<padding_mode = "reflection", align_corners = 1>(x, grid)',
    'y = Einsum<equation = "bchw,bdhv->cwdv">(x, x)',
    "c = Constant<value_int = 2>()  y = CumSum<exclusive = 1, reverse = 1>(x, c)",
    "y = Gather<axis = 2>(x, im1)",
    "s = Shape<start = 3>(x)  k = Sub(s, i2)  v, y = TopK<axis = 3>(x, k)",
]
ARITHMETIC = [
    "h = Shape<start = 2, end = 3>(x)  w = Shape<start = 3>(x)  less = Less(h, w)  most = Where(less, w, h)"
    "  least = Where(less, h, w)  t = Concat<axis = 0>(least, most)  y = ConstantOfShape(t)",
    "s = Shape<start = 3>(x)  t = Concat<axis = 0>(im1, s, i2)  y = Reshape(x, t)",
    "s = Shape<start = 2, end = 3>(x)  half = Div(s, i2)  y = Slice(x, half, s, i2)",
    "s = Shape<start = 2, end = 3>(x)  r = Mod(s, i4)  e = Sub(i4, r)  p = Concat<axis = 0>(i0, e)"
    '  y = Pad<mode = "edge">(x, p, "", i2)',
    "s = Shape(x)  f = Cast<to = 1>(s)  g = Mul(f, odd)  c = Ceil(g)  t = Cast<to = 7>(c)"
    "  y = ConstantOfShape(t)",
    "s = Shape<start = 2>(x)  least = ReduceMin(s)  y = Slice(x, i0, least, i2)",
    "s = Shape<start = 2>(x)  n = ReduceProd(s)  e = Equal(n, im1)  t = Where(e, i1, n)  y = Expand(step, t)",
]


@pytest.mark.parametrize("nodes", RESIZES + OPERATORS + ARITHMETIC)
def test_in_numpy(nodes):
    check_everywhere(nodes)


@pytest.mark.parametrize(
    "nodes",
    [
        pytest.param(nodes, marks=[pytest.mark.slow] * bool(number % 5))
        for number, nodes in enumerate(OPERATORS + ARITHMETIC + RESIZES)
    ],
)
def test_on_the_device(nodes, target):
    check_everywhere(nodes, target)


@pytest.mark.parametrize("nodes", [nodes for nodes in ARITHMETIC if "Ceil" not in nodes])
def test_shape_arithmetic_leaves_no_length_for_a_node_to_work_out(nodes):
    assert not lowered(image_model(nodes), dims=DIMS).lengths


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Unsqueeze(x, i3)  y = Squeeze(a, i0)",
        "s = Shape<start = 2>(x)  t = Concat<axis = 0>(i2, i1, s)  y = Reshape(x, t)",
        'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", up)',
        "y = Gather<axis = 2>(x, i3)",
    ],
)
def test_what_needs_no_size_stays_a_view(nodes):
    assert all(node.is_view for node in lowered(image_model(nodes), dims=DIMS).nodes)


def test_a_transposed_convolution_to_a_stated_shape():
    model = image_model("y = ConvTranspose<strides = [2, 2], output_shape = [9, 12]>(x, t3)")
    ours = ranged.in_numpy(lowered(model, dims=DIMS))
    for size in [(4, 5), (5, 6), (6, 7)]:
        feeds = {"x": normal(1, 2, *size)}
        assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))


def test_features_that_vary_are_checked_by_the_run_and_weights_that_vary_are_refused():
    model = parse("g (float[1, f, 5, 5] x, float[o, 2, 3, 3] k) => (y) { y = Conv(x, k) }")
    assert "weights must be fixed" in refusal(model, dims={"f": 2, "o": Range(1, 4, 4)})
    graph = lowered(model, dims={"f": Range(1, 4, 4), "o": 4})
    with pytest.raises(cldnnrt.InputError, match="take 2 features"):
        ranged.in_numpy(graph).run({"x": normal(1, 3, 5, 5), "k": normal(4, 2, 3, 3)})


def test_a_range_may_start_at_zero(target):
    nodes = "a = MatMul(x, k)  b = Concat<axis = 0>(a, k)  y = Softmax<axis = 0>(b)  z = ReduceSum(x, i0)"
    model = parse(f"g (float[n, 3] x) => (a, y, z) {{ {nodes} }}", k=normal(3, 3), i0=ints(0))
    ours = ranged.on_device(model, dims={"n": "0..6"}, target=target)
    for count in (6, 0, 1):
        feeds = {"x": normal(count, 3)}
        assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))


def test_a_rounded_quotient_is_that_of_ieee_754():
    rng = np.random.default_rng(0)
    whole = rng.integers(1, 5000, (2, 5000)).astype(np.float32)
    pairs = np.concatenate([whole, np.exp2(rng.uniform(-20, 40, (2, 5000))), [[0], [3]]], 1, dtype=np.float32)
    point = axes(pairs.shape[1:])
    operands = (Tensor("", row.shape, DType.f32, row)[point] for row in pairs)
    np.testing.assert_array_equal(Grid(point, {}).full(rounded_quotient(*operands)), pairs[0] / pairs[1])


def test_a_convolution_whose_image_may_be_one_pixel():
    """Patches of 4 by 4 once rounded to no rows at the small end of the range."""
    source = parse(
        "g (float[1, 32, h, w] x) => (y) { t = Tanh(x)  y = Conv<pads = [1, 1, 1, 1]>(t, k) }",
        k=normal(32, 32, 3, 3) / 16,
    )
    model = ranged.on_device(source, dims={"h": "1..1..6", "w": "1..1..6"})
    for feeds in ({"x": normal(1, 32, 3, 2)}, {"x": normal(1, 32, 1, 1)}):
        assert_same(model.run(feeds), in_onnx_runtime(source, feeds))
